"""Retells one reply as the protocol's response."""

from typing import Any

from antiphon.agent.responder import CallAdded, ReplyAdded, ReplyUsage
from antiphon.core import events
from antiphon.server.errors import describe
from antiphon.server.protocol import Json, new_id, to_base64
from antiphon.server.protocols.openai.realtime.items import Item, Items
from antiphon.server.protocols.openai.realtime.settings import Label

_STATUS = {
    "completed": ("completed", None),
    "length": ("incomplete", "max_output_tokens"),
    "filtered": ("incomplete", "content_filter"),
    "interrupted": ("cancelled", "turn_detected"),
    "cancelled": ("cancelled", "client_cancelled"),
    "failed": ("failed", None),
}


class Response:
    """Its message is announced with the first word, since a reply that only calls a function has none."""

    def __init__(self, added: ReplyAdded, items: Items | None) -> None:
        """items: None for a response out of band"""
        assert isinstance(added.options.label, Label)
        self.id = new_id("resp")
        self._label, self._stopwatch, self._items = added.options.label, added.stopwatch, items
        self._message = Item(added.entry, added.options.voice is not None, "in_progress")
        self._is_open = self._has_audio = False
        self._text = ""
        self._output: list[Json] = []  # the items that are done
        self._tokens = events.OutputEnded()

    def created(self) -> Json:
        return {"type": "response.created", "response": self._describe("in_progress")}

    def tell(self, event: events.Event) -> list[Json]:
        match event:
            case events.ReplyDelta(text):
                self._text += text
                kind = "output_audio_transcript" if self._message.spoken else "output_text"
                return [*self._open_message(), self._content_event(f"{kind}.delta", delta=text)]
            case events.Audio(samples):
                timings = {} if self._has_audio else {"timings_ms": self._stopwatch.read_ms()}
                self._has_audio, audio = True, to_base64(self._label.format.encode(samples))
                return [*self._open_message(), self._content_event("output_audio.delta", delta=audio, **timings)]
            case CallAdded(entry):
                return [*self._close_message(is_whole=True), *self._call(Item(entry))]
            case ReplyUsage(tokens):
                self._tokens = tokens
            case events.ReplyEnded(status=status):
                return [*self._close_message(is_whole=status == "completed"), self._done(event)]
        return []

    def _open_message(self) -> list[Json]:
        if self._is_open:
            return []
        self._is_open = True
        added = self._add(self._message, self._message.describe() | {"content": []})
        return [*added, self._content_event("content_part.added", part=self._part(""))]

    def _close_message(self, is_whole: bool) -> list[Json]:
        if not self._is_open:
            return []
        message, text, self._is_open = self._message, self._text, False
        message.status = "completed" if is_whole else "incomplete"
        ends = [("output_audio.done", {}), ("output_audio_transcript.done", {"transcript": text})]
        ends = ends if message.spoken else [("output_text.done", {"text": text})]
        return [
            *(self._content_event(kind, **fields) for kind, fields in ends),
            self._content_event("content_part.done", part=self._part(text)),
            *self._finish(message, message.describe(text)),
        ]

    def _call(self, item: Item) -> list[Json]:
        whole = item.describe()
        place = {**self._place(), "item_id": item.id, "call_id": whole["call_id"]}
        kind, arguments = "response.function_call_arguments", whole["arguments"]
        return [
            *self._add(item, whole | {"status": "in_progress", "arguments": ""}),
            {"type": f"{kind}.delta", **place, "delta": arguments},
            {"type": f"{kind}.done", **place, "name": whole["name"], "arguments": arguments},
            *self._finish(item, whole),
        ]

    def _add(self, item: Item, described: Json) -> list[Json]:
        added = {"type": "response.output_item.added", **self._place(), "item": described}
        if self._items is None:
            return [added]
        return [added, self._items.announce("added", self._items.register(item), described)]

    def _finish(self, item: Item, described: Json) -> list[Json]:
        done = {"type": "response.output_item.done", **self._place(), "item": described}
        self._output.append(described)
        return [done] if self._items is None else [done, self._items.announce("done", item, described)]

    def _done(self, ended: events.ReplyEnded) -> Json:
        tokens, (status, reason) = self._tokens, _STATUS[ended.status]
        details = {"type": status, "reason": reason, "error": ended.error and describe(ended.error)}
        usage = {
            "total_tokens": tokens.input_tokens + tokens.output_tokens,
            "input_tokens": tokens.input_tokens,
            "output_tokens": tokens.output_tokens,
            "input_token_details": {
                "text_tokens": tokens.input_tokens,
                "audio_tokens": 0,
                "cached_tokens": tokens.cached_tokens,
            },
            "output_token_details": {"text_tokens": tokens.output_tokens, "audio_tokens": 0},
        }
        done = self._describe(status, usage=usage, status_details=None if status == "completed" else details)
        return {"type": "response.done", "response": done}

    def _place(self) -> Json:
        return {"response_id": self.id, "output_index": len(self._output)}

    def _content_event(self, kind: str, **fields: Any) -> Json:
        return {"type": f"response.{kind}", **self._place(), "item_id": self._message.id, "content_index": 0, **fields}

    def _part(self, text: str) -> Json:
        return {"type": "audio", "transcript": text} if self._message.spoken else {"type": "text", "text": text}

    def _describe(self, status: str, **fields: Any) -> Json:
        return {
            "id": self.id,
            "object": "realtime.response",
            "conversation_id": None if self._items is None else self._items.id,
            "output_modalities": ["audio" if self._message.spoken else "text"],
            "status": status,
            "metadata": self._label.metadata,
            "output": list(self._output),
            **fields,
        }

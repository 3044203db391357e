"""Retells the engine's events as the protocol's."""

from dataclasses import dataclass, field
from typing import Any

from antiphon.agent.cascade import ReplyAdded, ReplyUsage
from antiphon.agent.history import Entry, EntryAdded
from antiphon.audio.pcm import to_pcm16
from antiphon.core import events
from antiphon.server.errors import describe
from antiphon.server.realtime.items import Item, Items
from antiphon.server.realtime.settings import ServerVad, Settings
from antiphon.server.sockets import Json, new_id, to_base64

_TRANSCRIPTION = "conversation.item.input_audio_transcription"
_STATUS = {
    "completed": ("completed", None),
    "length": ("incomplete", "max_output_tokens"),
    "interrupted": ("cancelled", "turn_detected"),
    "cancelled": ("cancelled", "client_cancelled"),
    "failed": ("failed", None),
}


@dataclass
class _Response:
    item: Item
    metadata: dict[str, str] | None
    id: str = field(default_factory=lambda: new_id("resp"))
    tokens: events.OutputEnded = field(default_factory=events.OutputEnded)

    def event(self, kind: str, **fields: Any) -> Json:
        place = {"response_id": self.id, "item_id": self.item.id, "output_index": 0, "content_index": 0}
        return {"type": f"response.{kind}", **place, **fields}

    def item_event(self, stage: str, item: Json) -> Json:
        return {"type": f"response.output_item.{stage}", "response_id": self.id, "output_index": 0, "item": item}

    def part(self, text: str) -> Json:
        return {"type": "audio", "transcript": text} if self.item.spoken else {"type": "text", "text": text}

    def describe(self, status: str, **fields: Any) -> Json:
        modalities = ["audio" if self.item.spoken else "text"]
        common = {"id": self.id, "object": "realtime.response", "output_modalities": modalities}
        return {**common, "status": status, "metadata": self.metadata, "output": [], **fields}


class Narrator:
    def __init__(self, items: Items, settings: Settings) -> None:
        self.settings = settings
        self.response: _Response | None = None
        self.next_metadata: dict[str, str] | None = None
        self._items = items
        self._turn = _new_turn()

    def tell(self, event: events.Event) -> list[Json]:
        if self.response and (told := self._tell_reply(self.response, event)):
            return told
        heard, turn = self.settings.audio.input, self._turn
        transcribing = heard.transcription is not None or self.settings.type == "transcription"
        match event:
            case events.SpeechStarted(at_s) if heard.turn_detection:
                vad = heard.turn_detection
                start_ms = max(
                    0, round(at_s * 1000) - (vad if isinstance(vad, ServerVad) else ServerVad()).prefix_padding_ms
                )
                return [{"type": "input_audio_buffer.speech_started", "audio_start_ms": start_ms, "item_id": turn.id}]
            case events.TurnEnded():
                return self._commit(event)
            case EntryAdded(entry):
                turn.entry = entry
            case events.TextDelta(text) if transcribing:
                return [{"type": f"{_TRANSCRIPTION}.delta", "item_id": turn.id, "content_index": 0, "delta": text}]
            case events.Notice(message):  # several clients hang up on an error event, and none on an empty delta
                place = {"item_id": turn.id, "content_index": 0}
                return [{"type": f"{_TRANSCRIPTION}.delta", **place, "delta": "", "warning": message}]
            case events.Transcript(text):
                self._turn = _new_turn()
                if self.settings.type == "transcription":
                    turn.entry.text = text
                fields = {"transcript": text, "usage": {"type": "duration", "seconds": event.duration_s}}
                completed = {"type": f"{_TRANSCRIPTION}.completed", "item_id": turn.id, "content_index": 0, **fields}
                return [completed] if transcribing else []
            case events.TurnDropped():
                self._turn = _new_turn()
                return [{"type": "input_audio_buffer.cleared"}]
            case ReplyAdded(entry, spoken):
                return self._begin_response(Item(new_id("item"), entry, spoken, "in_progress"))
        return []

    def _commit(self, ended: events.TurnEnded) -> list[Json]:
        turn, items = self._turn, self._items
        items.append(turn)
        stopped = {
            "type": "input_audio_buffer.speech_stopped",
            "audio_end_ms": round(ended.at_s * 1000),
            "item_id": turn.id,
        }
        return [
            *([stopped] if ended.reason == "silence" else []),
            {"type": "input_audio_buffer.committed", "previous_item_id": items.previous_id(turn), "item_id": turn.id},
            items.announce("added", turn),
            items.announce("done", turn),
        ]

    def _begin_response(self, item: Item) -> list[Json]:
        self.response = response = _Response(item, self.next_metadata)
        self.next_metadata = None
        self._items.append(item)
        return [
            {"type": "response.created", "response": response.describe("in_progress")},
            response.item_event("added", item.describe(empty=True)),
            self._items.announce("added", item, empty=True),
            response.event("content_part.added", part=response.part("")),
        ]

    def _tell_reply(self, response: _Response, event: events.Event) -> list[Json]:
        match event:
            case events.ReplyDelta(text):
                kind = "output_audio_transcript" if response.item.spoken else "output_text"
                return [response.event(f"{kind}.delta", delta=text)]
            case events.Audio(samples):
                return [response.event("output_audio.delta", delta=to_base64(to_pcm16(samples)))]
            case ReplyUsage(tokens):
                response.tokens = tokens
            case events.ReplyEnded():
                self.response = None
                return self._end_response(response, event)
        return []

    def _end_response(self, response: _Response, ended: events.ReplyEnded) -> list[Json]:
        item, tokens, (status, reason) = response.item, response.tokens, _STATUS[ended.status]
        item.status = "completed" if status == "completed" else "incomplete"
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
        done = response.describe(
            status, output=[item.describe()], usage=usage, status_details=None if status == "completed" else details
        )
        spoken = [
            response.event("output_audio.done"),
            response.event("output_audio_transcript.done", transcript=ended.text),
        ]
        return [
            *(spoken if item.spoken else [response.event("output_text.done", text=ended.text)]),
            response.event("content_part.done", part=response.part(ended.text)),
            response.item_event("done", item.describe()),
            self._items.announce("done", item),
            {"type": "response.done", "response": done},
        ]


def _new_turn() -> Item:
    return Item(new_id("item"), Entry("user"), spoken=True)

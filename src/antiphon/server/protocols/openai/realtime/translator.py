"""Retells the engine's events as the protocol's."""

from antiphon.agent.history import Entry, EntryAdded
from antiphon.agent.responder import ReplyAdded
from antiphon.core import events
from antiphon.server.protocol import Json
from antiphon.server.protocols.openai.logprobs import logprobs_of
from antiphon.server.protocols.openai.realtime.idle import TimedOut
from antiphon.server.protocols.openai.realtime.items import Item, Items
from antiphon.server.protocols.openai.realtime.response import Response
from antiphon.server.protocols.openai.realtime.settings import ServerVad, Settings

_TRANSCRIPTION = "conversation.item.input_audio_transcription"


class ResponseTranslator:
    """Tells of replies alone. Without `items` they are out of band."""

    def __init__(self, items: Items | None = None) -> None:
        self.response: Response | None = None
        self._response_items = items

    def tell(self, event: events.Event) -> list[Json]:
        if isinstance(event, ReplyAdded):
            self.response = Response(event, self._response_items)
            return [self.response.created()]
        told = self.response.tell(event) if self.response else []
        if isinstance(event, events.ReplyEnded):
            self.response = None
        return told


class EventTranslator(ResponseTranslator):
    def __init__(self, items: Items, settings: Settings) -> None:
        super().__init__(items)
        self.settings = settings
        self._items = items
        self._turn = _new_turn()

    def tell(self, event: events.Event) -> list[Json]:
        heard, turn = self.settings.audio.input, self._turn
        transcribing = heard.transcription is not None or self.settings.type == "transcription"
        match event:
            case events.SpeechStarted(at_s) if heard.turn_detection:
                vad = heard.turn_detection
                start_ms = max(
                    0, round(at_s * 1000) - (vad if isinstance(vad, ServerVad) else ServerVad()).prefix_padding_ms
                )
                return [{"type": "input_audio_buffer.speech_started", "audio_start_ms": start_ms, "item_id": turn.id}]
            case EntryAdded(entry):
                turn.entry = entry
            case events.TurnEnded(at_s, reason):
                stopped = {"type": "input_audio_buffer.speech_stopped", "audio_end_ms": round(at_s * 1000)}
                return [*([stopped | {"item_id": turn.id}] if reason == "silence" else []), *self._commit(turn)]
            case TimedOut(entry, start_s, end_s):
                span = {"audio_start_ms": round(start_s * 1000), "audio_end_ms": round(end_s * 1000)}
                item = Item(entry, spoken=True)
                return [
                    {"type": "input_audio_buffer.timeout_triggered", "item_id": item.id, **span},
                    *self._commit(item),
                ]
            case events.TextDelta(text) if transcribing:
                delta = {"type": f"{_TRANSCRIPTION}.delta", "item_id": turn.id, "content_index": 0, "delta": text}
                return [delta | logprobs_of(event, self.settings.wants_logprobs)]
            case events.Notice(message):  # several clients hang up on an error event, and none on an empty delta
                place = {"item_id": turn.id, "content_index": 0}
                return [{"type": f"{_TRANSCRIPTION}.delta", **place, "delta": "", "warning": message}]
            case events.Transcript(text):
                self._turn = _new_turn()
                if self.settings.type == "transcription":
                    turn.entry.text = text
                return [transcribed(turn.id, 0, event, self.settings)] if transcribing else []
            case events.TurnDropped():
                self._turn = _new_turn()
                return [{"type": "input_audio_buffer.cleared"}]
        return super().tell(event)

    def _commit(self, turn: Item) -> list[Json]:
        items = self._items
        items.register(turn)
        if self.settings.type == "transcription":
            items.history.add(turn.entry)
        # Clients add the transcript to the item when it is completed, so it must not be there already.
        return [
            {"type": "input_audio_buffer.committed", "previous_item_id": items.previous_id(turn), "item_id": turn.id},
            items.announce("added", turn, turn.describe("")),
            items.announce("done", turn, turn.describe("")),
        ]


def transcribed(item_id: str, content_index: int, transcript: events.Transcript, settings: Settings) -> Json:
    fields = {"transcript": transcript.text, "usage": {"type": "duration", "seconds": transcript.duration_s}}
    fields |= logprobs_of(transcript, settings.wants_logprobs)
    return {"type": f"{_TRANSCRIPTION}.completed", "item_id": item_id, "content_index": content_index, **fields}


def _new_turn() -> Item:
    return Item(Entry("user"), spoken=True)

"""A duplex model on a line, retold as Realtime's events. Each stretch of its speech becomes a response."""

from collections.abc import AsyncIterator

from antiphon.agent.history import Entry, History
from antiphon.agent.responder import DEFAULT_INSTRUCTIONS, ReplyAdded, ReplyOptions
from antiphon.agent.stopwatch import Stopwatch
from antiphon.audio.format import AudioFormat
from antiphon.audio.resample import Resampler
from antiphon.core import events
from antiphon.core.inputs import DuplexOptions
from antiphon.core.request_id import request_id
from antiphon.server.calls.batch import Batch
from antiphon.server.errors import RequestError
from antiphon.server.names import duplex_options
from antiphon.server.protocol import Json, new_id, to_base64
from antiphon.server.protocols.openai.realtime.handler import Update
from antiphon.server.protocols.openai.realtime.items import Items
from antiphon.server.protocols.openai.realtime.response import Response
from antiphon.server.protocols.openai.realtime.settings import Label, Settings
from antiphon.sessions import Sessions

_PAUSE_S = 1.5  # without a word, which ends a response


class DuplexHandler:
    def __init__(self, sessions: Sessions, settings: Settings, heard_as: AudioFormat) -> None:
        self.settings, self._sessions, self._id = settings, sessions, request_id.get() or new_id("sess")
        self._items, self._format = Items(History()), settings.audio.output.format.audio
        self._resampler = Resampler(sessions.model("duplex").sample_rate, self._format.sample_rate)
        self._speaking: tuple[Response, Entry] | None = None
        self._wordless_s = 0.0
        self._open(options_for(sessions, settings), heard_as)

    def describe(self, kind: str) -> Json:
        return {"type": kind, "session": {"id": self._id, **self.settings.describe()}}

    async def hear(self, audio: events.Audio) -> None:
        if self._is_ready:  # what came while it read its prompts would delay every answer by its length
            await self._batch.push(audio)

    def entry(self, item_id: str) -> Entry | None:
        return self._items.entry(item_id)

    async def handle(self, event: Json) -> list[Json]:
        if event.get("type") != "session.update":
            raise RequestError("a duplex model takes its own turns, and no text", "unsupported_event", "type")
        settings = self.settings.updated(Update.model_validate(event).session)
        old, new = (options_for(self._sessions, own) for own in (self.settings, settings))
        if (old.prompt, old.voice) != (new.prompt, new.voice):
            if self._items:
                cause = "a duplex model's instructions and voice cannot change once it has spoken"
                raise RequestError(cause, "invalid_state", "session")
            self._session.replace_with(lambda: self._open(new, self._session.intake.format))
        self.settings = settings.played_as(self.settings.audio.output.format)
        return [self.describe("session.updated")]

    async def output(self) -> AsyncIterator[Json]:
        while True:
            session = self._session
            event = await session.next_event()
            if event is None and session is self._session:
                return
            self._is_ready |= isinstance(event, events.Ready)
            if isinstance(event, events.Frame):
                audio = to_base64(self._format.encode(self._resampler.process(event.samples)))
                for message in [{"type": "response.output_audio.delta", "delta": audio}, *self._words(event)]:
                    yield message

    def close(self) -> None:
        self._session.cancel()

    def _open(self, options: DuplexOptions, heard_as: AudioFormat) -> None:
        self._session, self._is_ready = self._sessions.duplex(options, heard_as, cancel_echo=True), False
        self._batch = Batch(self._session)

    def _words(self, frame: events.Frame) -> list[Json]:
        self._wordless_s = 0 if frame.text else self._wordless_s + frame.samples.size / frame.sample_rate
        told = []
        if frame.text and not self._speaking:
            entry = self._items.history.add(Entry("assistant"))
            added = ReplyAdded(entry, ReplyOptions(label=Label(self._format)), Stopwatch())
            self._speaking = Response(added, self._items), entry
            told.append(self._speaking[0].created())
        if self._speaking:
            response, entry = self._speaking
            if frame.text:
                entry.text += frame.text
                told += response.tell(events.ReplyDelta(frame.text))
            elif self._wordless_s > _PAUSE_S:
                told, self._speaking = response.tell(events.ReplyEnded(entry.text, "completed")), None
        return told


def options_for(sessions: Sessions, settings: Settings) -> DuplexOptions:
    instructions = None if settings.instructions == DEFAULT_INSTRUCTIONS else settings.instructions
    return duplex_options(sessions.model("duplex"), instructions, settings.audio.output.voice)

"""One Realtime session: what each of the client's events does."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from typing import Any

from pydantic import BaseModel, Field

from antiphon.agent.cascade import Cascade, CascadeOptions
from antiphon.agent.history import History
from antiphon.agent.responder import OutOfBandReply
from antiphon.audio.format import AudioFormat
from antiphon.core.errors import AntiphonError, BusyError
from antiphon.core.events import Transcript, TurnDropped, TurnEnded
from antiphon.core.inputs import Clear, Flush, TranscribeOptions
from antiphon.core.request_id import request_id
from antiphon.frontend.session import AudioSession
from antiphon.server.errors import RequestError
from antiphon.server.protocol import Json, appended_audio, error_event, from_base64, new_id, unknown_event
from antiphon.server.protocols.openai.realtime.idle import IdleWatch
from antiphon.server.protocols.openai.realtime.items import Items, NewItem, NewMessage, Reference
from antiphon.server.protocols.openai.realtime.settings import Label, ResponseParams, ServerVad, Settings
from antiphon.server.protocols.openai.realtime.translator import EventTranslator, ResponseTranslator, transcribed
from antiphon.sessions import Sessions

_MAX_ASIDES = 4  # responses out of band at once; each takes slots from other callers


class Update(BaseModel):
    session: dict[str, Any]


class _Create(BaseModel):
    item: NewItem = Field(discriminator="type")
    previous_item_id: str | None = None


class _OfItem(BaseModel):
    item_id: str


class _Truncate(_OfItem):
    audio_end_ms: int = Field(ge=0)
    content_index: int = Field(0, ge=0, le=0)


class _Respond(BaseModel):
    response: ResponseParams | None = None


class RealtimeHandler:
    def __init__(self, sessions: Sessions, settings: Settings, options: CascadeOptions, max_items: int) -> None:
        self._sessions, self._id, self._max_items = sessions, request_id.get() or new_id("sess"), max_items
        self._turn_start_s = 0.0
        self._mark_told = asyncio.Event()
        self._asides: dict[OutOfBandReply, ResponseTranslator] = {}
        self._idle = IdleWatch()
        self._owes_cancel = False  # a truncate stopped the reply, and clients send their cancel after it
        self._open(settings, options)
        self._greeting = self.describe("session.created")

    def describe(self, kind: str) -> Json:
        return {"type": kind, "session": {"id": self._id, **self._translator.settings.describe()}}

    def close(self) -> None:
        for session in (self._session, *self._asides):
            session.cancel()

    async def output(self) -> AsyncIterator[Json]:
        """Takes an event only once the last one has been written, so a cancelled reply has nothing left in flight."""
        yield self._greeting
        while True:
            session = self._session
            await session.until(lambda: any(source.peek() for source in (session, *self._asides)))  # noqa: B023
            if not session.peek():
                for message in await self._tell_aside():
                    yield message
                continue
            event = await session.next_event()
            if event is None:
                if session is self._session:
                    return
                continue
            if isinstance(event, TurnEnded):
                self._turn_start_s = event.at_s
            self._idle.note(event, self._heard_s)
            for message in self._translator.tell(event):
                yield message
            if isinstance(event, TurnDropped) or (isinstance(event, TurnEnded) and event.reason == "flush"):
                self._mark_told.set()

    async def handle(self, event: Json) -> list[Json]:
        """The direct answers. Whatever involves a model comes through `output`."""
        try:
            return await self._handle(event)
        except BusyError as error:  # the event needed one more slot; the call has its own
            return [error_event(error, event["event_id"] if isinstance(event.get("event_id"), str) else None)]

    async def _handle(self, event: Json) -> list[Json]:
        match event.get("type"):
            case "input_audio_buffer.append":
                self._prompt_if_idle()
                await self._session.apush(appended_audio(event))
            case "input_audio_buffer.commit":
                if self._heard_s - self._turn_start_s < 0.001:
                    raise RequestError("the input audio buffer is empty", "input_audio_buffer_commit_empty")
                await self._mark(Flush())
            case "input_audio_buffer.clear":
                await self._mark(Clear())
            case "session.update":
                await self._update(self._updated(Update.model_validate(event).session))
                return [self.describe("session.updated")]
            case "response.create":
                await self._respond(_Respond.model_validate(event).response or ResponseParams())
            case "response.cancel":
                self._cancel(event.get("response_id"))
            case "conversation.item.create":
                return await self._create(_Create.model_validate(event))
            case "conversation.item.retrieve" | "conversation.item.delete" | "conversation.item.truncate":
                return [self._edit(event["type"].rpartition(".")[2], event)]
            case other:
                raise unknown_event(other)
        return []

    @property
    def _heard_s(self) -> float:
        return self._session.intake.heard_s

    @property
    def _cascade(self) -> Cascade:
        if not isinstance(self._session, Cascade):
            raise RequestError("a transcription session makes no responses", "unsupported_event", "type")
        return self._session

    async def _tell_aside(self) -> list[Json]:
        for aside, translator in self._asides.items():
            if aside.peek():
                try:
                    if (event := await aside.next_event()) is not None:
                        return translator.tell(event)
                except AntiphonError:
                    pass  # its response has failed with this error already
                del self._asides[aside]
                break
        return []

    def _heard_as(self, settings: Settings) -> AudioFormat:
        return settings.audio.input.format.audio

    def _updated(self, update: Json) -> Settings:
        return self._translator.settings.updated(update)

    def _open(self, settings: Settings, options: CascadeOptions) -> None:
        audio = self._heard_as(settings)
        self._session: AudioSession
        if settings.type == "realtime":
            self._session = self._sessions.converse(options, audio)
            self._items = Items(self._session.history)
        else:
            self._session, self._items = self._sessions.transcribe(options.asr, audio), Items(History())
        self._items.history.max_entries = self._max_items
        self._translator = EventTranslator(self._items, settings)

    async def _update(self, settings: Settings) -> None:
        options = await settings.checked(self._sessions)
        before, session = self._translator.settings, self._session
        if settings.type != before.type:
            if self._heard_s or self._items:
                raise RequestError("the session's type can change only before its first input", param="session.type")
            session.replace_with(lambda: self._open(settings, options))
        elif isinstance(session, Cascade):
            session.configure(options)
        elif options.asr != before.asr():
            session.send(options.asr)
        self._session.switch_to(self._heard_as(settings))
        self._translator.settings = settings

    def _prompt_if_idle(self) -> None:
        vad, cascade = self._translator.settings.audio.input.turn_detection, self._session
        if (
            isinstance(vad, ServerVad)
            and isinstance(cascade, Cascade)
            and (idle := self._idle.check(self._heard_s, vad.idle_timeout_ms))
        ):
            cascade.interject(idle.entry, idle, vad.create_response)

    async def _mark(self, mark: Flush | Clear) -> None:
        """Waits until it has been answered, so that the client's next event finds the item in its place."""
        self._mark_told.clear()
        await self._session.aflush(mark)
        await self._mark_told.wait()
        self._turn_start_s = max(self._turn_start_s, self._heard_s)

    async def _respond(self, params: ResponseParams) -> None:
        cascade, settings = self._cascade, self._updated(params.overrides())
        await self._transcribe(params.input or ())
        label = Label(settings.audio.output.format.audio, params.metadata)
        options = replace(await settings.reply(self._sessions), script=params.script(), label=label)
        if params.conversation == "none":
            await cascade.until(lambda: cascade.is_transcribed)
        if params.input is not None:
            options = replace(options, context=self._items.context(params.input))
        if params.conversation == "none":
            if sum(aside.closed is None for aside in self._asides) >= _MAX_ASIDES:
                raise BusyError(f"{_MAX_ASIDES} responses out of band are in progress; wait for one to end")
            self._asides[OutOfBandReply(cascade, options)] = ResponseTranslator()
        elif not cascade.respond(options, unless_replying=True):
            raise RequestError("a response is in progress already", "conversation_already_has_active_response")

    def _cancel(self, response_id: object) -> None:
        for aside, translator in self._asides.items():
            if translator.response and translator.response.id == response_id:
                return aside.cancel_reply()
        cascade, current = self._cascade, self._translator.response
        was_owed, self._owes_cancel = self._owes_cancel, False
        is_meant = not response_id or (current and response_id == current.id)
        if not (is_meant and cascade.cancel_reply()) and not was_owed:
            raise RequestError("Cancellation failed: no active response found", "response_cancel_not_active")

    async def _transcribe(self, items: Sequence[NewItem | Reference]) -> dict[int, Transcript]:
        """Fills in the text of their recordings. Returns it too, by the part's place in its item."""
        transcripts = {}
        for message in (item for item in items if isinstance(item, NewMessage)):
            for index, part in enumerate(message.content):
                if part.type == "input_audio" and part.audio and not part.transcript:
                    heard = await self._hear(from_base64(part.audio))
                    transcripts[index], part.transcript = heard, heard.text
        return transcripts

    async def _hear(self, recording: bytes) -> Transcript:
        """On a slot of its own."""
        asr, audio = self._translator.settings.asr(), self._translator.settings.audio.input.format.audio
        session = self._sessions.transcribe(
            TranscribeOptions(False, asr.language, asr.prompt, keywords=asr.keywords, model=asr.model), audio
        )
        try:
            await session.apush(recording)
            session.finish()
            while (event := await session.next_event()) is not None:
                if isinstance(event, Transcript):
                    return event
            return Transcript("", None, session.intake.heard_s)
        finally:
            session.cancel()

    async def _create(self, request: _Create) -> list[Json]:
        transcripts = await self._transcribe([request.item])
        item = self._items.create(request.item, request.previous_item_id)
        told = [self._items.announce("added", item), self._items.announce("done", item)]
        settings = self._translator.settings
        return told + [transcribed(item.id, index, heard, settings) for index, heard in transcripts.items()]

    def _edit(self, action: str, event: Json) -> Json:
        item = self._items.find(_OfItem.model_validate(event).item_id, action)
        if action == "retrieve":
            return {"type": "conversation.item.retrieved", "item": item.describe()}
        if action == "delete":
            self._items.delete(item)
            return {"type": "conversation.item.deleted", "item_id": item.id}
        end_ms, length_ms = _Truncate.model_validate(event).audio_end_ms, round(item.entry.audio_s * 1000)
        if item.entry.timeline is None:
            raise RequestError("only the assistant's audio can be truncated", "unsupported_content_type", "item_id")
        if end_ms > length_ms + 1:
            raise RequestError(f"audio_end_ms is past the item's {length_ms} ms of audio", param="audio_end_ms")
        played_s = end_ms / 1000 if end_ms < length_ms - 1 else item.entry.audio_s  # clients round either way
        self._owes_cancel |= self._cascade.played(played_s, item.entry)
        return {"type": "conversation.item.truncated", "item_id": item.id, "content_index": 0, "audio_end_ms": end_ms}

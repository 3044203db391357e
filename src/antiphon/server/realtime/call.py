"""One Realtime session: what each of the client's events does. It knows no socket."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from pydantic import BaseModel, Field

from antiphon.agent.cascade import Cascade
from antiphon.agent.history import History
from antiphon.core.events import TurnDropped, TurnEnded
from antiphon.core.inputs import Clear, Flush
from antiphon.runtime.client import Client
from antiphon.runtime.media import AudioInput
from antiphon.runtime.session import Session
from antiphon.server.errors import RequestError
from antiphon.server.realtime.items import Items, NewItem
from antiphon.server.realtime.narrator import Narrator
from antiphon.server.realtime.settings import SAMPLE_RATE, ResponseParams, Settings
from antiphon.server.service import check_model
from antiphon.server.sockets import Json, from_base64, new_id, unknown_event


class _Update(BaseModel):
    session: dict[str, Any]


class _Append(BaseModel):
    audio: str


class _Create(BaseModel):
    item: NewItem
    previous_item_id: str | None = None


class _OfItem(BaseModel):
    item_id: str


class _Truncate(_OfItem):
    audio_end_ms: int = Field(ge=0)
    content_index: int = Field(0, ge=0, le=0)


class _Respond(BaseModel):
    response: ResponseParams | None = None


class Call:
    def __init__(self, client: Client, settings: Settings) -> None:
        self._client, self._id = client, new_id("sess")
        self._intake = AudioInput(SAMPLE_RATE, client.model("asr").sample_rate)
        self._appended_bytes = 0
        self._turn_start_s = 0.0
        self._mark_told = asyncio.Event()
        self._check_models(settings)
        self._open(settings)
        self._greeting = self.describe("session.created")

    def describe(self, kind: str) -> Json:
        return {"type": kind, "session": {"id": self._id, **self._narrator.settings.describe()}}

    def close(self) -> None:
        self._session.cancel()

    async def output(self) -> AsyncIterator[Json]:
        """Takes an event only once the last one has been written, so a cancelled reply has nothing left in flight."""
        yield self._greeting
        while True:
            session = self._session
            event = await session.next_event()
            if event is None:
                if session is self._session:
                    return
                continue
            if isinstance(event, TurnEnded):
                self._turn_start_s = event.at_s
            for message in self._narrator.tell(event):
                yield message
            if isinstance(event, TurnDropped) or (isinstance(event, TurnEnded) and event.reason == "flush"):
                self._mark_told.set()

    async def handle(self, event: Json) -> list[Json]:
        """The direct answers. Whatever involves a model comes through `output`."""
        match event.get("type"):
            case "input_audio_buffer.append":
                await self._append(_Append.model_validate(event).audio)
            case "input_audio_buffer.commit":
                if self._appended_s - self._turn_start_s < 0.001:
                    raise RequestError("the input audio buffer is empty", "input_audio_buffer_commit_empty")
                await self._mark(Flush())
            case "input_audio_buffer.clear":
                await self._mark(Clear())
            case "session.update":
                self._update(self._narrator.settings.updated(_Update.model_validate(event).session))
                return [self.describe("session.updated")]
            case "response.create":
                self._respond(_Respond.model_validate(event).response or ResponseParams())
            case "response.cancel":
                self._cancel(event.get("response_id"))
            case str(kind) if kind.startswith("conversation.item."):
                with self._session.lock:
                    return self._edit(kind.removeprefix("conversation.item."), event)
            case other:
                raise unknown_event(other)
        return []

    @property
    def _appended_s(self) -> float:
        return self._appended_bytes // 2 / SAMPLE_RATE

    @property
    def _cascade(self) -> Cascade:
        if not isinstance(self._session, Cascade):
            raise RequestError("a transcription session makes no responses", "unsupported_event", "type")
        return self._session

    def _check_models(self, settings: Settings) -> None:
        check_model(settings.model, self._client, "asr", "llm", "tts")
        if settings.audio.input.transcription:
            check_model(settings.audio.input.transcription.model, self._client, "asr")

    def _open(self, settings: Settings) -> None:
        self._session: Session
        if settings.type == "realtime":
            self._session = Cascade(self._client, settings.cascade(self._client), SAMPLE_RATE)
            self._items = Items(self._session.history)
        else:
            self._session, self._items = Session(self._client, [("asr", settings.ears())]), Items(History())
        self._narrator = Narrator(self._items, settings)

    def _update(self, settings: Settings) -> None:
        self._check_models(settings)
        before, session = self._narrator.settings, self._session
        if settings.type != before.type:
            if self._appended_bytes or self._items:
                raise RequestError("the session's type can change only before its first input", param="session.type")
            self._open(settings)
            session.cancel()
        elif isinstance(session, Cascade):
            session.configure(settings.cascade(self._client))
        elif settings.ears() != before.ears():
            session.send(settings.ears())
        self._narrator.settings = settings

    async def _append(self, audio: str) -> None:
        pcm = from_base64(audio)
        self._appended_bytes += len(pcm)
        await self._session.apush(self._intake.items(pcm))

    async def _mark(self, mark: Flush | Clear) -> None:
        """Waits until it has been answered, so that the client's next event finds the item in its place."""
        self._mark_told.clear()
        await self._session.apush([*self._intake.rest(), mark])
        await self._mark_told.wait()
        self._turn_start_s = max(self._turn_start_s, self._appended_s)

    def _respond(self, params: ResponseParams) -> None:
        overrides = params.model_dump(
            include={"instructions", "output_modalities", "max_output_tokens", "audio"}, exclude_none=True
        )
        options = self._narrator.settings.updated(overrides).reply(self._client)
        with self._session.lock:
            if self._cascade.is_replying:
                raise RequestError("a response is in progress already", "conversation_already_has_active_response")
            self._cascade.respond(options)
            self._narrator.next_metadata = params.metadata

    def _cancel(self, response_id: object) -> None:
        current = self._narrator.response
        with self._session.lock:
            if not self._cascade.is_replying or (response_id and (current is None or response_id != current.id)):
                raise RequestError("Cancellation failed: no active response found", "response_cancel_not_active")
            self._cascade.cancel_reply()

    def _edit(self, action: str, event: Json) -> list[Json]:
        if action == "create":
            request = _Create.model_validate(event)
            item = self._items.create(request.item, request.previous_item_id)
            return [self._items.announce("added", item), self._items.announce("done", item)]
        if action not in ("retrieve", "delete", "truncate"):
            raise unknown_event(event["type"])
        item = self._items.find(_OfItem.model_validate(event).item_id, action)
        if action == "retrieve":
            return [{"type": "conversation.item.retrieved", "item": item.describe()}]
        if action == "delete":
            self._items.delete(item)
            return [{"type": "conversation.item.deleted", "item_id": item.id}]
        end_ms, length_ms = _Truncate.model_validate(event).audio_end_ms, round(item.entry.audio_s * 1000)
        if item.entry.role != "assistant" or not item.spoken:
            raise RequestError("only the assistant's audio can be truncated", "unsupported_content_type", "item_id")
        if end_ms > length_ms + 1:
            raise RequestError(f"audio_end_ms is past the item's {length_ms} ms of audio", param="audio_end_ms")
        if item.status == "in_progress":
            self._cascade.cancel_reply()
        item.entry.truncate(end_ms / 1000 if end_ms < length_ms else item.entry.audio_s)
        return [{"type": "conversation.item.truncated", "item_id": item.id, "content_index": 0, "audio_end_ms": end_ms}]

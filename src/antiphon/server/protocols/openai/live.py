"""WebSocket /v1/live/sessions: OpenAI's full-duplex protocol, answered by the duplex model or else the cascade."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from typing import Any, Literal, Self

import numpy as np
from fastapi import APIRouter, WebSocket
from pydantic import BaseModel, Field, model_validator

from antiphon.agent.cascade import Cascade, CascadeOptions
from antiphon.agent.history import Entry
from antiphon.agent.responder import DEFAULT_INSTRUCTIONS, ReplyOptions
from antiphon.audio import g711
from antiphon.audio.pcm import Pcm16Reader, to_pcm16
from antiphon.audio.playout import Playout
from antiphon.audio.resample import Resampler
from antiphon.core import events
from antiphon.core.errors import AntiphonError
from antiphon.core.inputs import DuplexOptions, SpeakOptions, TranscribeOptions, check_prompt
from antiphon.frontend.client import EngineClient
from antiphon.frontend.duplex import DuplexSession
from antiphon.frontend.media import AudioInput, FrameInput
from antiphon.server.errors import RequestError, describe
from antiphon.server.limits import SessionSettings, limits_of
from antiphon.server.protocols.openai.realtime.settings import LAWS
from antiphon.server.service import check_model, client_of, voice_name, with_wire_voice
from antiphon.server.transport import sockets
from antiphon.server.transport.sockets import Json

router = APIRouter()

_TURN_SILENCE_MS = 500
_LEAD_S = 0.2  # the protocol cannot take audio back, so the cascade's is sent only this long before it is due
_NEVER_S = 2**31 - 1  # clients require an expiry


class Format(BaseModel):
    type: Literal["audio/pcm", "audio/pcmu", "audio/pcma"] = "audio/pcm"
    rate: int = 0

    @model_validator(mode="after")
    def _check_rate(self) -> Self:
        rates = (g711.SAMPLE_RATE,) if self.type in LAWS else (24_000, 16_000)
        self.rate = self.rate or rates[0]
        if self.rate not in rates:
            raise ValueError(f"the rate of {self.type} must be {' or '.join(map(str, rates))}")
        return self


class Output(BaseModel):
    voice: str | dict[str, str] | None = None


class Audio(BaseModel):
    format: Format | None = None
    output: Output | None = None


class Text(BaseModel):
    text: str


class Item(BaseModel):
    role: Literal["developer", "user", "assistant"]
    content: list[Text]


class Delegation(BaseModel):
    type: Literal["client"]  # these models never delegate, so only a client that would do the work loses nothing


class Settings(SessionSettings):
    model: str = "gpt-live-1"
    instructions: str | None = None
    audio: Audio | None = None
    input: list[Item] | None = Field(default=None, exclude=True)  # the history has limits of its own
    delegation: Delegation | None = None


class _Start(BaseModel):
    session: Settings


class _Append(BaseModel):
    audio: str


class _Inject(BaseModel):
    content: str


class Conversation:
    """A session that has started."""

    def __init__(self, client: EngineClient, settings: Settings, max_items: int) -> None:
        audio = settings.audio or Audio()
        coding, voice = audio.format or Format(), audio.output.voice if audio.output else None
        check_model(settings.model, client, *client.models)
        self.muted = False
        self._rate, self._law, self._pcm = coding.rate, LAWS.get(coding.type), Pcm16Reader()
        self._heard = self._said = self._transcribed_ms = 0  # samples in; samples out, silences counted
        self._playout = Playout()
        self.session: Cascade | DuplexSession
        if "duplex" in client.models:
            model = client.model("duplex")
            if settings.input:
                raise RequestError(f"{model.name} cannot start from a history", param="session.input")
            # Moshi would say its instructions aloud.
            options = DuplexOptions(
                True, settings.instructions if model.has_role_prompt else None, voice_name(voice, model)
            )
            self._resampler = Resampler(model.sample_rate, coding.rate)
            self._intake: AudioInput = FrameInput(coding.rate, model)
            self.session = DuplexSession(client, options.sampled(None, secrets.randbits(32)))
        else:
            speech = with_wire_voice(SpeakOptions(), client, voice)
            reply = ReplyOptions(settings.instructions or DEFAULT_INSTRUCTIONS, voice=speech)
            history = [
                _entry(item.role, "\n".join(part.text for part in item.content)) for item in settings.input or ()
            ]
            self._resampler = Resampler(coding.rate, coding.rate)
            self._intake = AudioInput(coding.rate, client.model("asr").sample_rate)
            self.session = Cascade(
                client, CascadeOptions(TranscribeOptions(turn_silence_ms=_TURN_SILENCE_MS), reply), coding.rate
            )
            self.session.history.max_entries = max_items
            for entry in history:
                self.session.history.add(entry)
        self._resource = {
            **settings.model_dump(exclude_none=True, include={"model", "instructions"}),
            **{"id": sockets.new_id("live"), "status": "active", "expires_at": _NEVER_S},
            "audio": {"format": coding.model_dump(), "output": {"voice": voice}},
        }

    def describe(self, kind: str, cause: Any, **fields: Any) -> Json:
        return {"type": f"session.{kind}", "session": self._resource, "client_event_id": cause, **fields}

    @property
    def heard_s(self) -> float:
        return self._heard / self._rate

    async def append(self, data: bytes) -> None:
        samples = self._law.decode(data) if self._law else self._pcm.read(data)
        self._heard += samples.size
        await self.session.apush(self._intake.items(np.zeros_like(samples) if self.muted else samples))

    def inject(self, kind: str, text: str) -> None:
        if not isinstance(self.session, Cascade):
            raise RequestError("a duplex model takes no text once the call has started", "unsupported_event", "type")
        with self.session.lock:
            self.session.history.add(_entry("developer", text))
            if kind == "commentary":
                self.session.respond(self.session.options.reply)

    def finish(self) -> None:
        """A duplex model still answers the audio that it was sent; the cascade stops talking."""
        self.session.cancel() if isinstance(self.session, Cascade) else self.session.finish(self._intake.rest())

    async def output(self) -> AsyncIterator[Json]:
        while (event := await self.session.next_event()) is not None:
            if isinstance(event, events.SpeechStarted):
                self._transcribed_ms = round(1000 * event.at_s)
            elif isinstance(event, events.TextDelta):
                start_ms, self._transcribed_ms = self._transcribed_ms, round(1000 * self.heard_s)
                yield _delta("input_transcript", event.text, start_ms, self._transcribed_ms)
            elif isinstance(event, events.Notice):
                yield _delta("input_transcript", "", *[self._transcribed_ms] * 2) | {"warning": event.message}
            elif isinstance(event, events.ReplyStarted):
                self._said = max(self._said, self._heard)
            elif isinstance(event, events.ReplyEnded) and event.error:
                yield _complaint(event.error, None)
            elif isinstance(event, events.Audio):
                samples, start_ms = self._resampler.process(event.samples), 1000 * self._said // self._rate
                self._said += samples.size
                span_ms = start_ms, 1000 * self._said // self._rate
                yield _delta(
                    "output_audio",
                    sockets.to_base64(self._law.encode(samples) if self._law else to_pcm16(samples)),
                    *span_ms,
                )
                if event.text:
                    yield _delta("output_transcript", event.text, *span_ms)
                if not isinstance(event, events.Frame):
                    self._playout.add(samples.size / self._rate, time.monotonic())
                    await asyncio.sleep(self._playout.ahead_s(time.monotonic()) - _LEAD_S)


class Call:
    def __init__(self, connection: WebSocket) -> None:
        self._connection = connection
        client_of(connection)  # a server that is not ready says so at once
        self._started: asyncio.Future[Conversation] = asyncio.get_running_loop().create_future()
        self._conversation: Conversation | None = None
        self._start_id: str | None = None
        self._close_id: str | None = None

    async def handle(self, event: Json) -> list[Json]:
        kind, cause, conversation = event.get("type"), event.get("event_id"), self._conversation
        cause = cause if isinstance(cause, str) else None
        if (kind == "session.start") != (conversation is None):
            raise RequestError("session.start must be the first event, and come once", "invalid_state", "type")
        if conversation is None:
            client, max_items = client_of(self._connection), limits_of(self._connection).history_items
            self._conversation = Conversation(client, _Start.model_validate(event).session, max_items)
            self._start_id = cause
            self._started.set_result(self._conversation)
            await asyncio.sleep(0)  # the writer says that it has started before anything else is answered
            return []
        match kind.split(".") if isinstance(kind, str) else kind:
            case ["session", "input_audio", "append"]:
                await conversation.append(sockets.from_base64(_Append.model_validate(event).audio))
            case ["session", "input_audio", "mute" | "unmute" as action]:
                conversation.muted = action == "mute"
                return [{"type": f"{kind}d", "client_event_id": cause}]
            case ["session", "instructions" | "thinking" | "commentary" as what, "append"]:
                conversation.inject(what, _Inject.model_validate(event).content)
                now_ms = round(1000 * conversation.heard_s)
                return [{"type": f"{kind}ed", "client_event_id": cause, "start_ms": now_ms, "end_ms": now_ms}]
            case ["session", "update"]:
                _Start.model_validate(event)
                return [conversation.describe("updated", cause)]
            case ["session", "close"]:
                self._close_id = cause
                conversation.finish()
            case _:
                raise sockets.unknown_event(kind)
        return []

    async def output(self) -> AsyncIterator[Json]:
        conversation = await self._started
        yield conversation.describe("started", self._start_id)
        async for message in conversation.output():
            yield message
        yield conversation.describe(
            "closed", self._close_id, reason="close_requested", usage={"seconds": conversation.heard_s}
        )

    def close(self) -> None:
        if self._conversation:
            self._conversation.session.cancel()


def _entry(role: Literal["developer", "user", "assistant"], text: str) -> Entry:
    check_prompt("the text", text)
    return Entry("system" if role == "developer" else role, text)


def _delta(kind: str, delta: str, start_ms: int, end_ms: int) -> Json:
    return {"type": f"session.{kind}.delta", "delta": delta, "start_ms": start_ms, "end_ms": end_ms}


def _complaint(error: AntiphonError, event_id: str | None) -> Json:
    return {"type": "error", "client_event_id": event_id, "error": {**describe(error), "client_event_id": event_id}}


@router.websocket("/v1/live/sessions")
async def live(socket: WebSocket) -> None:
    await sockets.serve(socket, lambda: Call(socket), _complaint)

"""WebSocket /v1/live/sessions: OpenAI's full-duplex protocol, answered by a duplex model or the cascade."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from antiphon.agent.cascade import Cascade, CascadeOptions
from antiphon.agent.history import Entry
from antiphon.agent.responder import DEFAULT_INSTRUCTIONS, ReplyOptions
from antiphon.audio import g711
from antiphon.audio.format import AudioFormat
from antiphon.audio.playout import Playout
from antiphon.audio.resample import Resampler
from antiphon.core import events
from antiphon.core.errors import AntiphonError
from antiphon.core.inputs import ChatOptions, SpeakOptions, TranscribeOptions, check_prompt
from antiphon.core.request_id import request_id
from antiphon.frontend.duplex import DuplexSession
from antiphon.server.errors import RequestError, describe
from antiphon.server.limits import SessionSettings
from antiphon.server.names import Voice, check_model, duplex_options, with_voice
from antiphon.server.protocol import Caller, Json, appended_audio, to_base64, unknown_event
from antiphon.server.protocols.openai.realtime.settings import LAWS
from antiphon.sessions import Sessions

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
    voice: Voice = None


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

    @property
    def format(self) -> Format:
        return (self.audio and self.audio.format) or Format()

    @property
    def voice(self) -> Voice:
        return self.audio.output.voice if self.audio and self.audio.output else None

    async def cascade(self, sessions: Sessions) -> CascadeOptions:
        speaker = await with_voice(SpeakOptions(model=self.model), sessions, self.voice)
        reply = ReplyOptions(self.instructions or DEFAULT_INSTRUCTIONS, ChatOptions(model=self.model), speaker)
        return CascadeOptions(TranscribeOptions(turn_silence_ms=_TURN_SILENCE_MS, model=self.model), reply)


class _Start(BaseModel):
    session: Settings


class _Inject(BaseModel):
    content: str


class Conversation:
    """A session that has started."""

    def __init__(self, session: Cascade | DuplexSession, settings: Settings) -> None:
        self.session, self._settings, self._id = session, settings, request_id.get()
        self._format = audio = session.intake.format
        from_hz = audio.sample_rate if isinstance(session, Cascade) else session.channels[0].model.sample_rate
        self._resampler = None if from_hz == audio.sample_rate else Resampler(from_hz, audio.sample_rate)
        self._playout = Playout()
        self._said = self._transcribed_ms = 0  # samples out, silences counted

    @classmethod
    async def start(cls, sessions: Sessions, settings: Settings, max_items: int) -> Self:
        named = check_model(settings.model, sessions)
        audio = AudioFormat(settings.format.rate, LAWS.get(settings.format.type))
        if named.role == "duplex" if named else sessions.client.has("duplex"):
            model = sessions.model("duplex")
            if settings.input:
                raise RequestError(f"{model.name} cannot start from a history", param="session.input")
            return cls(sessions.duplex(duplex_options(model, settings.instructions, settings.voice), audio), settings)
        history = [_entry(item.role, "\n".join(part.text for part in item.content)) for item in settings.input or ()]
        cascade = sessions.converse(await settings.cascade(sessions), audio)
        cascade.history.max_entries = max_items
        for entry in history:
            cascade.history.add(entry)
        return cls(cascade, settings)

    async def update(self, sessions: Sessions, given: Settings) -> None:
        """The cascade's instructions and voice can change. Any other change is refused."""
        old, session = self._settings, self.session
        new = old.model_copy(update={name: getattr(given, name) for name in given.model_fields_set})
        if given.audio:
            new.audio = Audio(
                format=given.audio.format or old.format, output=given.audio.output or Output(voice=old.voice)
            )
        fixed = ["model", "format", "input", *([] if isinstance(session, Cascade) else ["instructions", "voice"])]
        if changed := [name for name in fixed if getattr(new, name) != getattr(old, name)]:
            raise RequestError(f"the {changed[0]} cannot change once this call has started", "invalid_state", "session")
        if isinstance(session, Cascade):
            session.configure(await new.cascade(sessions))
        self._settings = new

    def describe(self, kind: str, cause: Any, **fields: Any) -> Json:
        settings = self._settings
        resource = {
            **settings.model_dump(exclude_none=True, include={"model", "instructions"}),
            **{"id": self._id, "status": "active", "expires_at": _NEVER_S},
            "audio": {"format": settings.format.model_dump(), "output": {"voice": settings.voice}},
        }
        return {"type": f"session.{kind}", "session": resource, "client_event_id": cause, **fields}

    @property
    def heard_s(self) -> float:
        return self.session.intake.heard_s

    def inject(self, kind: str, text: str) -> None:
        if not isinstance(self.session, Cascade):
            raise RequestError("a duplex model takes no text once the call has started", "unsupported_event", "type")
        self.session.history.add(_entry("developer", text))
        if kind == "commentary":
            self.session.respond(self.session.options.reply)

    def finish(self) -> None:
        """A duplex model still answers the audio that it was sent; the cascade stops talking."""
        self.session.cancel() if isinstance(self.session, Cascade) else self.session.finish()

    async def output(self) -> AsyncIterator[Json]:
        rate = self._format.sample_rate
        while (event := await self.session.next_event()) is not None:
            if isinstance(event, events.SpeechStarted):
                self._transcribed_ms = round(1000 * event.at_s)
            elif isinstance(event, events.TextDelta):
                start_ms, self._transcribed_ms = self._transcribed_ms, round(1000 * self.heard_s)
                yield _delta("input_transcript", event.text, start_ms, self._transcribed_ms)
            elif isinstance(event, events.Notice):
                yield _delta("input_transcript", "", *[self._transcribed_ms] * 2) | {"warning": event.message}
            elif isinstance(event, events.ReplyStarted):
                self._said = max(self._said, round(self.heard_s * rate))
            elif isinstance(event, events.ReplyEnded) and event.error:
                yield format_error(event.error, None)
            elif isinstance(event, events.Audio):
                samples = self._resampler.process(event.samples) if self._resampler else event.samples
                start_ms = 1000 * self._said // rate
                self._said += samples.size
                span_ms = start_ms, 1000 * self._said // rate
                yield _delta("output_audio", to_base64(self._format.encode(samples)), *span_ms)
                if event.text:
                    yield _delta("output_transcript", event.text, *span_ms)
                if not isinstance(event, events.Frame):
                    self._playout.add(samples.size / rate, time.monotonic())
                    await asyncio.sleep(self._playout.ahead_s(time.monotonic()) - _LEAD_S)


class LiveHandler:
    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        caller.sessions()  # a server that is not ready says so at once
        self._started: asyncio.Future[Conversation] = asyncio.get_running_loop().create_future()
        self._conversation: Conversation | None = None
        self._start_id: str | None = None
        self._close_id: str | None = None

    async def handle(self, event: Json) -> list[Json]:
        kind, cause, conversation = event.get("type"), event.get("event_id"), self._conversation
        if kind == "session.input_audio.append" and conversation:
            await conversation.session.apush(appended_audio(event))
            return []
        cause = cause if isinstance(cause, str) else None
        if (kind == "session.start") != (conversation is None):
            raise RequestError("session.start must be the first event, and come once", "invalid_state", "type")
        if conversation is None:
            self._sessions, settings = self._caller.sessions(), _Start.model_validate(event).session
            self._conversation = await Conversation.start(self._sessions, settings, self._caller.limits.history_items)
            self._start_id = cause
            self._started.set_result(self._conversation)
            await asyncio.sleep(0)  # the writer says that it has started before anything else is answered
            return []
        match kind.split(".") if isinstance(kind, str) else kind:
            case ["session", "input_audio", "mute" | "unmute" as action]:
                conversation.session.intake.is_muted = action == "mute"
                return [{"type": f"{kind}d", "client_event_id": cause}]
            case ["session", "instructions" | "thinking" | "commentary" as what, "append"]:
                conversation.inject(what, _Inject.model_validate(event).content)
                now_ms = round(1000 * conversation.heard_s)
                return [{"type": f"{kind}ed", "client_event_id": cause, "start_ms": now_ms, "end_ms": now_ms}]
            case ["session", "update"]:
                await conversation.update(self._sessions, _Start.model_validate(event).session)
                return [conversation.describe("updated", cause)]
            case ["session", "close"]:
                self._close_id = cause
                conversation.finish()
            case _:
                raise unknown_event(kind)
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


def format_error(error: AntiphonError, event_id: str | None) -> Json:
    return {"type": "error", "client_event_id": event_id, "error": {**describe(error), "client_event_id": event_id}}


async def start(caller: Caller) -> LiveHandler:
    return LiveHandler(caller)

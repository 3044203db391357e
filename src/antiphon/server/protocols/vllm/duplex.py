"""WebSocket /v1/duplex: vLLM-Omni's duplex dialect."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field, StrictInt

from antiphon.audio.format import AudioFormat
from antiphon.audio.pcm import as_samples, to_pcm16
from antiphon.core.errors import AntiphonError, BusyError
from antiphon.core.events import Event, Frame, OutputEnded, Restarted, Samples
from antiphon.core.request_id import request_id
from antiphon.server.errors import RequestError
from antiphon.server.limits import SessionSettings
from antiphon.server.names import check_model, duplex_options
from antiphon.server.protocol import Caller, Json, error_event, from_base64, new_id, to_base64, unknown_event

_FORMATS = ("pcm16", "pcm_f32le")
_MODE = "append_audio_chunk"
_INCARNATION = 0  # a session's id is made here and never used again


class Settings(SessionSettings):
    model: str | None = None
    input_audio_format: Literal["pcm16", "pcm_f32le"] = "pcm16"
    output_audio_format: Literal["pcm16", "pcm_f32le"] = "pcm16"
    sample_rate_hz: int | None = None  # of the input
    voice: str | None = None
    instructions: str | None = None
    temperature: float | None = None
    seed: int | None = None
    ref_audio: None = None


class _Update(BaseModel):
    session: Settings


class _Append(BaseModel):
    audio: str | None = None
    format: str | None = None
    sample_rate_hz: int | None = None
    mode: str = _MODE
    incarnation: StrictInt = _INCARNATION
    epoch: StrictInt | None = None
    seq: StrictInt | None = Field(None, ge=0)
    final: bool = False


class DuplexHandler:
    def __init__(self, caller: Caller) -> None:
        self._service, self._model = caller.service, caller.sessions().model("duplex")
        self._id = request_id.get()
        self._started = asyncio.Event()
        self._settings = Settings()
        self._last_seq = -1
        self._epoch = 0  # of the input; the output's follows once all before it has been dropped
        self._fence: Json = {
            "session_id": self._id,
            "incarnation": _INCARNATION,
            "epoch": 0,
            "turn_id": 0,
            "response_seq": 0,
        }
        self._response_id: str | None = None

    async def handle(self, event: Json) -> list[Json]:
        kind = event.get("type")
        if kind == "session.update":
            return await self._update(_Update.model_validate(event).session)
        if not self._started.is_set():
            raise RequestError("send session.update first", "invalid_state", "type")
        match kind:
            case "input_audio_buffer.append":
                if not isinstance(payload := event.get("payload", {}), dict):
                    raise RequestError("the payload must be a JSON object", "invalid_payload", "payload")
                await self._append(_Append.model_validate(event | payload))
            case "input_audio_buffer.commit":
                await self._session.aflush()
            case "response.cancel" | "input.cancel":
                self._session.restart()
                self._epoch, self._last_seq = self._epoch + 1, -1
            case "session.close":
                self._session.finish()
            case "session.heartbeat":
                return [{"type": "session.heartbeat_ack", "session_id": self._id}]
            case "playback.ack" | "session.event_ack":
                pass  # the model heard itself as it spoke, and nothing is kept to be sent again
            case _:
                raise unknown_event(kind)
        return []

    async def output(self) -> AsyncIterator[Json]:
        await self._started.wait()
        yield self._describe("session.created")
        while (event := await self._session.next_event()) is not None:
            for message in self._tell(event):
                yield message
        for message in self._end_response("completed"):
            yield message
        yield {"type": "session.closed", "reason": "client_close", **self._fence}

    def close(self) -> None:
        if self._started.is_set():
            self._session.cancel()

    async def _update(self, settings: Settings) -> list[Json]:
        if self._started.is_set():
            if any(getattr(settings, name) != getattr(self._settings, name) for name in settings.model_fields_set):
                raise RequestError("a call's settings cannot change once it has started", "invalid_state", "session")
            return [self._describe("session.updated")]
        model, sessions = self._model, await self._service.running_sessions()
        check_model(settings.model, sessions, "duplex")
        settings.sample_rate_hz = settings.sample_rate_hz or (
            16_000 if settings.input_audio_format == "pcm16" else model.sample_rate
        )
        self._check_rate(settings.input_audio_format, settings.sample_rate_hz, settings.sample_rate_hz)
        # PersonaPlex is greedy here, as in vLLM-Omni.
        temperature = 0 if settings.temperature is None and model.has_role_prompt else settings.temperature
        options = duplex_options(model, settings.instructions, settings.voice, temperature, settings.seed)
        self._session, self._settings = sessions.duplex(options, AudioFormat(settings.sample_rate_hz)), settings
        self._started.set()
        await asyncio.sleep(0)  # the writer says that it has started before anything else is answered
        return []

    async def _append(self, append: _Append) -> None:
        """All or nothing: an append that is refused does not use up its number."""
        if append.incarnation != _INCARNATION or append.epoch not in (None, self._epoch):
            raise RequestError(
                f"the append is stale: the call is in incarnation {_INCARNATION}, epoch {self._epoch}", "stale_fence"
            )
        if append.seq is not None and append.seq <= self._last_seq:
            return
        if append.mode != _MODE:
            raise RequestError(f"the input mode must be {_MODE}, not {append.mode!r}", "unsupported_input_mode", "mode")
        items = [] if append.final and not append.audio else list(self._session.intake.items(self._samples(append)))
        self._last_seq = self._last_seq if append.seq is None else append.seq
        await self._session.apush_items(items)
        if append.final:
            await self._session.aflush()

    def _samples(self, append: _Append) -> Samples:
        coding, rate_hz = append.format or self._settings.input_audio_format, self._settings.sample_rate_hz
        if coding not in _FORMATS:
            raise RequestError(
                f"the format must be {' or '.join(_FORMATS)}, not {coding!r}", "unsupported_format", "format"
            )
        if append.audio is None:
            raise RequestError("the append has no audio", "missing_required_parameter", "audio")
        data = from_base64(append.audio)
        self._check_rate(coding, rate_hz if append.sample_rate_hz is None else append.sample_rate_hz, rate_hz)
        frame = round(self._model.chunk_s * self._model.sample_rate)
        if len(data) % 2 if coding == "pcm16" else len(data) != 4 * frame:
            size = "whole samples" if coding == "pcm16" else f"exactly {frame} samples, {4 * frame} bytes"
            raise RequestError(
                f"a {coding} append holds {size}, not {len(data)} bytes", "invalid_audio_length", "audio"
            )
        return as_samples(np.frombuffer(data, "<i2" if coding == "pcm16" else "<f4"))

    def _check_rate(self, coding: str, rate_hz: int | None, session_hz: int | None) -> None:
        if coding == "pcm_f32le" and rate_hz != self._model.sample_rate:
            cause = f"pcm_f32le must be at {self._model.sample_rate} Hz, not {rate_hz}"
        elif rate_hz != session_hz:
            cause = f"the session takes {session_hz} Hz, not {rate_hz}; set sample_rate_hz in session.update"
        else:
            return
        raise RequestError(cause, "unsupported_sample_rate", "sample_rate_hz")

    def _describe(self, kind: str) -> Json:
        return {
            "type": kind,
            "session": {"id": self._id, **self._settings.model_dump(), "model": self._model.name},
            **self._fence,
        }

    def _tell(self, event: Event) -> list[Json]:
        if isinstance(event, OutputEnded):
            return self._end_response("completed")
        if isinstance(event, Restarted):
            told = self._end_response("cancelled")
            self._fence["epoch"] += 1
            return [*told, {"type": "input.cancelled", **self._fence}]
        if not isinstance(event, Frame):
            return []
        told = []
        if self._response_id is None:
            self._response_id = new_id("resp")
            told += [
                self._response("created", response={"id": self._response_id, "status": "in_progress"}),
                self._response("speak"),
            ]
        coding = self._settings.output_audio_format
        data = to_pcm16(event.samples) if coding == "pcm16" else event.samples.astype("<f4").tobytes()
        told.append(
            self._response("output_audio.delta", delta=to_base64(data), format=coding, sample_rate_hz=event.sample_rate)
        )
        return [*told, self._response("output_audio_transcript.delta", delta=event.text)] if event.text else told

    def _end_response(self, status: str) -> list[Json]:
        if self._response_id is None:
            return []
        done = self._response("done", response={"id": self._response_id, "status": status})
        self._response_id = None
        self._fence["turn_id"] += 1
        return [done]

    def _response(self, kind: str, **fields: Any) -> Json:
        message = {"type": f"response.{kind}", "response_id": self._response_id, **self._fence, **fields}
        self._fence["response_seq"] += 1
        return message


def format_error(error: AntiphonError, event_id: str | None) -> Json:
    event = error_event(error, event_id)
    if isinstance(error, BusyError):
        event["error"]["code"] = "resource_exhausted"
    return event


async def start(caller: Caller) -> DuplexHandler:
    return DuplexHandler(caller)

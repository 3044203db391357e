"""Wyoming, which Home Assistant's voice pipelines speak: transcription and speech over TCP."""

import asyncio
import contextlib
import json
from collections.abc import Awaitable
from dataclasses import replace
from importlib.metadata import version
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from antiphon.audio.format import AudioFormat
from antiphon.audio.pcm import as_samples, to_pcm16
from antiphon.core import events
from antiphon.core.errors import AntiphonError, InputError
from antiphon.core.inputs import Options, SpeakOptions, TranscribeOptions, check_prompt
from antiphon.core.languages import NAMES
from antiphon.core.model import ModelInfo
from antiphon.frontend.session import AudioSession, Session, TimeSlice
from antiphon.frontend.speech import SpeechSession, check_said
from antiphon.server.errors import RequestError, describe, from_validation
from antiphon.server.names import check_model, with_voice
from antiphon.server.protocol import Caller, Json
from antiphon.server.tasks import first_of
from antiphon.sessions import Sessions
from antiphon.sessions.speakers import cloner, with_language

_DEFAULT_VOICE = "default"


class _Header(BaseModel):
    type: str
    data: Json | None = None
    data_length: int | None = Field(None, ge=0)
    payload_length: int | None = Field(None, ge=0)


class _Event(NamedTuple):
    type: str
    data: Json
    payload: bytes


class _Transcribe(BaseModel):
    name: str | None = None
    language: str | None = None
    transcript_names: list[str] | None = None
    transcript_terms: list[str] | None = None


class _Format(BaseModel):
    rate: int
    width: Literal[2, 4]
    channels: int = Field(ge=1, le=64)


class _Voice(BaseModel):
    name: str | None = None
    speaker: str | None = None
    language: str | None = None


class _Speak(BaseModel):
    voice: _Voice | None = None
    text: str = ""


class WyomingConnection:
    """It does one job at a time, and any number of them in turn."""

    def __init__(self, caller: Caller, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._caller, self._limits, self._reader, self._writer = caller, caller.limits, reader, writer
        self._time_slice = TimeSlice()

    async def run(self) -> None:
        with contextlib.suppress(asyncio.IncompleteReadError, OSError):  # the client left, or was idle for too long
            try:
                await self._serve()
            except (AntiphonError, ValidationError) as error:
                told = describe(from_validation(error) if isinstance(error, ValidationError) else error)
                await self._send("error", {"text": told["message"], "code": told["code"]})

    async def _serve(self) -> None:
        """After an error the connection closes, since Home Assistant would go on waiting."""
        asked = _Transcribe()
        while True:
            match await self._receive():
                case "transcribe", data, _:
                    asked = _Transcribe.model_validate(data)
                case ("audio-start" | "audio-chunk", _, _) as first:
                    await self._transcribe(asked, first)
                    asked = _Transcribe()
                case "synthesize", data, _:
                    check_prompt("the text", (request := _Speak.model_validate(data)).text, self._limits.text_chars)
                    await self._speak(request, is_streamed=False)
                case "synthesize-start", data, _:
                    await self._speak(_Speak.model_validate(data), is_streamed=True)
                    await self._send("synthesize-stopped")

    async def _transcribe(self, asked: _Transcribe, first: _Event) -> None:
        sessions, audio = self._caller.sessions(), _Format.model_validate(first.data)
        check_model(asked.name, sessions, "asr")
        keywords = (*(asked.transcript_names or ()), *(asked.transcript_terms or ()))
        options = TranscribeOptions(language=asked.language, keywords=keywords, model=asked.name)
        session = sessions.transcribe(replace(options, live=_is_live(sessions, options)), AudioFormat(audio.rate))
        await self._run_job(session, self._read_audio(session, audio, first), self._write_text(session, asked))

    async def _read_audio(self, session: AudioSession, audio: _Format, event: _Event) -> None:
        data, frame_bytes = b"", audio.width * audio.channels
        while event.type != "audio-stop":
            if event.type == "audio-chunk":
                if _Format.model_validate(audio.model_dump() | event.data) != audio:
                    raise InputError("the audio's format cannot change before audio-stop")
                data += event.payload
                whole = np.frombuffer(data, f"<i{audio.width}", len(data) // frame_bytes * audio.channels)
                data = data[whole.nbytes :]
                await session.apush(as_samples(whole).reshape(-1, audio.channels).mean(axis=1))
            event = await self._receive()

    async def _write_text(self, session: Session, asked: _Transcribe) -> None:
        await self._send("transcript-start", {"language": asked.language})
        text, language = "", asked.language
        while (event := await session.next_event()) is not None:
            if isinstance(event, events.TextDelta):
                text += event.text
                if not self._writer.transport.get_write_buffer_size():  # each replaces the last, so one may be left out
                    await self._send("transcript-chunk", {"text": text.strip()})
            elif isinstance(event, events.Transcript):
                language = event.language or language
        await self._send("transcript", {"text": text.strip(), "language": language})
        await self._send("transcript-stop")

    async def _speak(self, request: _Speak, is_streamed: bool) -> None:
        sessions, voice = self._caller.sessions(), request.voice or _Voice()
        options = await with_voice(SpeakOptions(language=voice.language), sessions, voice.speaker or voice.name)
        options = with_language(options, sessions, request.text)
        session = sessions.speak(replace(options, live=_is_live(sessions, options)))
        await self._run_job(session, self._read_text(session, request.text, is_streamed), self._write_audio(session))

    async def _read_text(self, session: Session, text: str, is_streamed: bool) -> None:
        """A stream also holds a `synthesize` with the whole text, for servers that cannot stream."""
        await session.apush(text)
        while is_streamed and (event := await self._receive()).type != "synthesize-stop":
            if event.type == "synthesize-chunk":
                await session.apush(_Speak.model_validate(event.data).text)

    async def _write_audio(self, session: SpeechSession) -> None:
        audio, has_audio, warnings = {"rate": session.sample_rate, "width": 2, "channels": 1}, False, []
        await self._send("audio-start", audio)
        while (event := await session.next_event()) is not None:
            if isinstance(event, events.Audio) and event.samples.size:
                has_audio = True
                await self._send("audio-chunk", audio, to_pcm16(event.samples))
            elif isinstance(event, events.Notice):
                warnings.append(event.message)
            elif isinstance(event, events.Refused):
                raise event.error
        check_said(has_audio, warnings)
        await self._send("audio-stop")

    async def _run_job(self, session: Session, reading: Awaitable[None], writing: Awaitable[None]) -> None:
        async def read() -> None:
            await reading
            session.finish()
            await asyncio.Future()

        try:
            await first_of(read(), writing)
        finally:
            session.cancel()

    async def _receive(self) -> _Event:
        """Answers `describe` and `ping` on the way."""
        while (event := await self._read_event()).type in ("describe", "ping"):
            if event.type == "ping":
                await self._send("pong", event.data)
            else:
                await self._send("info", await asyncio.to_thread(_info, self._caller.sessions()))
        return event

    async def _read_event(self) -> _Event:
        await self._time_slice.share()
        limits = self._limits
        async with asyncio.timeout(limits.idle_s):
            try:
                header = _Header.model_validate(limits.parse(await self._reader.readuntil()))
            except asyncio.LimitOverrunError:
                raise RequestError("an event's first line is too long; send its data after it", "too_large") from None
            data_bytes, payload_bytes = header.data_length or 0, header.payload_length or 0
            if data_bytes > limits.json_bytes or payload_bytes > limits.message_bytes:
                cause = f"the limits are {limits.json_bytes} bytes of data and {limits.message_bytes} of payload"
                raise RequestError(f"the event is too large: {cause}", "too_large")
            data = await limits.aparse(await self._reader.readexactly(data_bytes)) if data_bytes else {}
            payload = await self._reader.readexactly(payload_bytes)
        self._time_slice.resume()
        return _Event(header.type, (header.data or {}) | data, payload)

    async def _send(self, kind: str, data: Json | None = None, payload: bytes = b"") -> None:
        if self._writer.is_closing():
            raise ConnectionResetError
        body = json.dumps(data or {}).encode()
        header = {"type": kind, "data_length": len(body), "payload_length": len(payload) or None}
        self._writer.write(json.dumps(header).encode() + b"\n" + body + payload)
        await asyncio.wait_for(self._writer.drain(), self._limits.idle_s)


def _is_live(sessions: Sessions, options: Options) -> bool:
    """A model that is too slow for a live call can still work as it does on a file, since Home Assistant waits."""
    return sessions.client.model_for(options).keeps_up or sessions.client.admission.allow_slow


def _info(sessions: Sessions) -> Json:
    info: Json = {"asr": [], "tts": []}
    catalogue = sessions.client.catalogue
    if models := [_artifact(model.name, languages=_languages(model)) for model in catalogue.of("asr")]:
        info["asr"].append(_artifact("antiphon", models=models, supports_transcript_streaming=True))
    if sessions.client.has("tts"):
        spoken = {_DEFAULT_VOICE: sorted(catalogue.languages_spoken() or NAMES)}
        spoken |= {name: [own] if own else _languages(model) for model, name, own in catalogue.voices() if name}
        if (model := cloner(sessions)).clip_rate:
            spoken |= {voice.name: _languages(model) for voice in sessions.voices.all()}
        voices = [_artifact(name, languages=languages) for name, languages in spoken.items()]
        info["tts"].append(_artifact("antiphon", voices=voices, supports_synthesize_streaming=True))
    return info


def _languages(model: ModelInfo) -> list[str]:
    """Home Assistant offers a model only for the languages that it lists."""
    return list(model.languages or NAMES)


def _artifact(name: str, **fields: Any) -> Json:
    about = {"attribution": {"name": "Antiphon", "url": ""}, "installed": True, "version": version("antiphon")}
    return {"name": name, "description": name, **about, **fields}


async def serve(caller: Caller, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    await WyomingConnection(caller, reader, writer).run()

"""POST /v1/audio/speech"""

import base64
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from dataclasses import replace
from typing import Any, Literal

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from antiphon.audio import g711
from antiphon.audio.encode import FORMATS, G711, StreamEncoder, encode
from antiphon.core.events import Audio, Notice, OutputEnded, Samples
from antiphon.core.inputs import SpeakOptions
from antiphon.frontend.catalogue import Catalogue
from antiphon.frontend.speech import SpeechSession, check_said
from antiphon.server.errors import RequestError
from antiphon.server.file_queue import file_queue_of
from antiphon.server.names import Voice, check_model, with_voice
from antiphon.server.protocol import caller_of, to_base64
from antiphon.server.transport.responses import Streamed, begun, server_sent, unless_disconnected, warn
from antiphon.sessions import Sessions
from antiphon.sessions.speakers import cloner, with_clip, with_language
from antiphon.text.spoken import spoken

SAMPLE_RATE = 24_000  # unless asked, whatever the voice's own: `pcm` has no header, and clients assume this

SampleRate = Literal[8000, 16_000, 24_000]
AudioFormat = Literal["mp3", "opus", "aac", "flac", "wav", "pcm", "pcmu", "pcma"]


class Speaker(BaseModel):
    """Who speaks and how, here and on the streamed-text socket."""

    model: str | None = None
    voice: Voice = None
    speed: float = Field(default=1, ge=0.25, le=4)
    instructions: str | None = None
    ref_audio: str | None = None
    ref_text: str | None = None
    seed: int | None = None
    guidance: float = SpeakOptions.guidance
    steps: int = SpeakOptions.steps
    language: str | None = None
    response_format: AudioFormat = "mp3"
    sample_rate: SampleRate | None = None

    @property
    def rate_hz(self) -> int:
        if self.response_format not in G711:
            return self.sample_rate or SAMPLE_RATE
        if self.sample_rate not in (None, g711.SAMPLE_RATE):
            raise RequestError(f"{self.response_format} is always at {g711.SAMPLE_RATE} Hz", param="sample_rate")
        return g711.SAMPLE_RATE

    async def options(self, sessions: Sessions) -> SpeakOptions:
        model = cloner(sessions, self.model)
        check_model(self.model, sessions, "tts")
        options = SpeakOptions(
            speed=self.speed,
            instructions=self.instructions or "",
            seed=self.seed,
            guidance=self.guidance,
            steps=self.steps,
            model=self.model,
            language=self.language,
        )
        if self.ref_audio is not None or self.ref_text is not None:
            options = await run_in_threadpool(lambda: with_clip(options, model, _inline(self.ref_audio), self.ref_text))
        return await with_voice(options, sessions, self.voice)


class Body(Speaker):
    input: str
    stream_format: Literal["audio", "sse"] | None = None
    stream: bool = False  # vLLM-Omni's spelling of stream_format "audio"


class Utterance:
    """One turn of a session. Its warnings and counts are complete once its samples have ended."""

    def __init__(self, session: SpeechSession, is_whole_text: bool = False) -> None:
        self._session, self._is_whole_text = session, is_whole_text
        self.warnings: list[str] = []
        self.ended: OutputEnded | None = None  # stays None if the turn was cancelled

    async def samples(self) -> AsyncIterator[Samples]:
        has_audio = False
        while isinstance(event := await self._session.next_event(), Audio | Notice):
            if isinstance(event, Audio) and event.samples.size:
                has_audio = True
                yield event.samples
            elif isinstance(event, Notice) and event.message not in self.warnings:
                self.warnings.append(event.message)
        if isinstance(event, OutputEnded):
            self.ended = event
            self._session.raise_error()
            if self._is_whole_text:
                check_said(has_audio, self.warnings)

    async def whole(self, format_name: str) -> bytes:
        chunks = [chunk async for chunk in self.samples()]
        return await run_in_threadpool(encode, chunks, format_name, self._session.sample_rate)

    async def streamed(self, format_name: str) -> AsyncIterator[bytes]:
        encoder = StreamEncoder(format_name, self._session.sample_rate)
        async for chunk in self.samples():
            if data := await run_in_threadpool(encoder.encode, chunk):
                yield data
        if self.ended and (data := encoder.encode(final=True)):
            yield data


async def speak(request: Request) -> Response:
    caller = caller_of(request)
    caller.sessions()  # a server that is not ready says so before the body is sent
    limits = caller.limits
    body = Body.model_validate(await limits.aparse(await request.body()))
    if len(body.input) > limits.text_chars:
        raise RequestError(
            f"input has {len(body.input)} characters, and the limit is {limits.text_chars}", param="input"
        )
    sessions = await caller.service.running_sessions()
    options, rate_hz = with_language(await body.options(sessions), sessions, body.input), body.rate_hz
    model = sessions.client.model_for(options)
    if not body.input.strip():
        raise RequestError("there is no text to speak", param="input")
    # These two state their length in the header, so they are streamed only on request.
    is_whole = not body.stream and body.stream_format is None and body.response_format in ("wav", "flac")
    # A model that is slower than real time here still makes files.
    options = replace(options, live=not is_whole and model.keeps_up)
    async with AsyncExitStack() as resources:

        def start(sessions: Sessions) -> SpeechSession:
            session = sessions.speak(options, rate_hz)
            resources.callback(session.cancel)
            return session

        if options.live:
            session = start(sessions)
        else:
            session = await unless_disconnected(request, file_queue_of(request).open(options, start))
        session.finish(session.intake.items(body.input))
        utterance, media_type = Utterance(session, is_whole_text=True), FORMATS[body.response_format].media_type
        if is_whole:
            data = await unless_disconnected(request, utterance.whole(body.response_format))
            return warn(Response(data, media_type=media_type), utterance.warnings)
        stream = await unless_disconnected(request, begun(utterance.streamed(body.response_format)))
        if body.stream_format == "sse":
            stream, media_type = server_sent(_deltas(stream, utterance)), "text/event-stream"
        warnings = [
            *utterance.warnings,
            *await run_in_threadpool(_foreseen, body.input, options, sessions.client.catalogue),
        ]
        return warn(Streamed(stream, media_type, resources.pop_all().aclose), warnings)


def _foreseen(text: str, options: SpeakOptions, catalogue: Catalogue) -> list[str]:
    """The headers of a streamed answer leave before the voice has met most of the text."""
    model, _, language = catalogue.voice_for(options)
    warning = spoken(text, [language] if language else model.languages, catalogue.pronunciations)[1]
    return [warning] if warning else []


def _inline(ref_audio: str | None) -> bytes | None:
    if ref_audio is None:
        return None
    data = ref_audio.partition(";base64,")[2] if ref_audio.startswith("data:") else ref_audio
    try:
        return base64.b64decode("".join(data.split()), validate=True)
    except ValueError:
        cause = "ref_audio must be a recording in base64, or a data: URL of one; the server opens no path or URL"
        raise RequestError(cause, param="ref_audio") from None


async def _deltas(stream: AsyncIterator[bytes], utterance: Utterance) -> AsyncIterator[dict[str, Any]]:
    async for data in stream:
        yield {"type": "speech.audio.delta", "audio": to_base64(data)}
    counts = utterance.ended or OutputEnded()
    usage = {"input_tokens": counts.input_tokens, "output_tokens": counts.output_tokens}
    warning = {"warning": "; ".join(utterance.warnings)} if utterance.warnings else {}
    yield {"type": "speech.audio.done", "usage": {**usage, "total_tokens": sum(usage.values())}, **warning}

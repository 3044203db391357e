"""POST /v1/audio/transcriptions and /v1/audio/translations"""

import asyncio
import contextlib
import zlib
from collections.abc import AsyncIterator
from typing import Any, Literal

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, PlainTextResponse
from pydantic import BaseModel, Field

from antiphon.audio.decode import AudioReader, Bounds
from antiphon.audio.format import AudioFormat
from antiphon.core import languages
from antiphon.core.errors import ModelError
from antiphon.core.events import Notice, Segment, TextDelta, Transcript
from antiphon.core.inputs import MAX_PROMPT_CHARS, TranscribeOptions
from antiphon.core.model import ModelInfo
from antiphon.frontend.client import checked
from antiphon.frontend.session import Session
from antiphon.server.errors import RequestError
from antiphon.server.file_queue import file_queue_of
from antiphon.server.names import check_model
from antiphon.server.protocol import caller_of
from antiphon.server.protocols.openai.logprobs import logprob, logprobs_of
from antiphon.server.transport.forms import form_with_file
from antiphon.server.transport.responses import Streamed, server_sent, unless_disconnected, warn
from antiphon.sessions import Sessions
from antiphon.sessions.files import afeed
from antiphon.text import subtitles

_LISTS = ("timestamp_granularities", "include", "languages", "keywords")


class Fields(BaseModel):
    model: str | None = None
    language: str | None = None
    prompt: str = ""
    temperature: float = Field(0, ge=0, le=1)
    response_format: Literal["json", "text", "srt", "vtt", "verbose_json"] = "json"
    stream: bool = False
    timestamp_granularities: list[Literal["word", "segment"]] = []
    include: list[str] = []
    languages: list[str] = []
    keywords: list[str] = []
    track: int | None = None
    beam_size: int = 1
    vad_threshold: float = Field(TranscribeOptions.vad_threshold, alias="chunking_strategy[threshold]")

    def options(self, model: ModelInfo, translate: bool) -> TranscribeOptions:
        if translate and not model.translates:
            cause = f"{model.name} cannot translate; serve a multilingual Whisper other than turbo, as with --asr"
            raise RequestError(f"{cause} whisper-base", "unsupported_model", "model")
        possible = {languages.language_code(language, model.languages) for language in self.languages}
        language = self.language or (possible.pop() if len(possible) == 1 else None)
        shared = self.model_dump(include={"prompt", "temperature", "keywords", "beam_size", "vad_threshold"})
        return TranscribeOptions(False, language, translate=translate, **shared)


_MAX_CHARS = {field.alias or name: 4096 for name, field in Fields.model_fields.items()}
_MAX_CHARS |= dict.fromkeys(("prompt", "keywords"), MAX_PROMPT_CHARS)


async def transcribe(request: Request) -> Response:
    return await _transcribe(request, translate=False)


async def translate(request: Request) -> Response:
    return await _transcribe(request, translate=True)


async def _transcribe(request: Request, translate: bool) -> Response:
    sessions, limits, queue = caller_of(request).sessions(), caller_of(request).limits, file_queue_of(request)
    model = sessions.model("asr")
    queue.check_room()
    async with contextlib.AsyncExitStack() as resources:
        form, upload = await resources.enter_async_context(form_with_file(request, "file", _MAX_CHARS))
        lists = {name: [*form.getlist(f"{name}[]"), *form.getlist(name)] for name in _LISTS}
        given = {name: value for name, value in form.items() if value != ""}
        fields = Fields.model_validate(given | lists)
        check_model(fields.model, sessions, "asr")
        checked(options := fields.options(model, translate), model)
        bounds = Bounds(limits.audio_s, limits.channels, limits.rate_hz)
        reader = resources.enter_context(await run_in_threadpool(AudioReader, upload.file, bounds, fields.track))

        def start(sessions: Sessions) -> tuple[Session, asyncio.Future[None]]:
            session = sessions.transcribe(options, AudioFormat(reader.sample_rate))
            feeding = asyncio.ensure_future(afeed(reader, session))
            resources.push_async_callback(_stop, session, feeding)
            return session, feeding

        session, feeding = await unless_disconnected(request, queue.open(options, start))
        if fields.stream:
            events = server_sent(_deltas(session, feeding, reader, fields))
            return Streamed(events, "text/event-stream", resources.pop_all().aclose)
        transcript, warnings = await unless_disconnected(request, _final(session, feeding))
        return warn(_formatted(transcript, fields, translate), [*reader.warnings, *warnings])


async def _stop(session: Session, feeding: asyncio.Future[None]) -> None:
    session.cancel()
    await asyncio.gather(feeding, return_exceptions=True)  # a thread may be reading the upload


async def _text_events(
    session: Session, feeding: asyncio.Future[None]
) -> AsyncIterator[TextDelta | Notice | Transcript]:
    while (event := await session.next_event()) is not None:
        if isinstance(event, TextDelta | Notice | Transcript):
            yield event
    await asyncio.shield(feeding)  # raises what was wrong with the file


async def _final(session: Session, feeding: asyncio.Future[None]) -> tuple[Transcript, list[str]]:
    events = [event async for event in _text_events(session, feeding) if not isinstance(event, TextDelta)]
    finals = [event for event in events if isinstance(event, Transcript)]
    if not finals:
        raise ModelError("the transcription ended without a transcript")
    return finals[0], [event.message for event in events if isinstance(event, Notice)]


async def _deltas(
    session: Session, feeding: asyncio.Future[None], reader: AudioReader, fields: Fields
) -> AsyncIterator[dict[str, Any]]:
    async for event in _text_events(session, feeding):
        if isinstance(event, Notice):
            yield {"type": "transcript.text.delta", "delta": "", "warning": event.message}
            continue
        logprobs = logprobs_of(event, "logprobs" in fields.include)
        if isinstance(event, TextDelta):
            yield {"type": "transcript.text.delta", "delta": event.text, **logprobs}
        else:
            warning = {"warning": "; ".join(reader.warnings)} if reader.warnings else {}
            yield {"type": "transcript.text.done", "text": event.text, **logprobs, **warning}


def _formatted(transcript: Transcript, fields: Fields, translated: bool) -> Response:
    body: dict[str, Any] = {"text": transcript.text, "usage": {"type": "duration", "seconds": transcript.duration_s}}
    match fields.response_format:
        case "json":
            body |= logprobs_of(transcript, "logprobs" in fields.include)
        case "text":
            return PlainTextResponse(f"{transcript.text}\n")
        case "srt":
            return PlainTextResponse(subtitles.srt(transcript))
        case "vtt":
            return PlainTextResponse(subtitles.vtt(transcript))
        case "verbose_json":
            language = languages.NAMES.get(transcript.language or "", transcript.language or "unknown")
            segments = [_segment(number, segment) for number, segment in enumerate(transcript.segments)]
            body |= {
                "task": "translate" if translated else "transcribe",
                "language": "english" if translated else language,
                "duration": transcript.duration_s,
                "segments": segments,
            }
            if "word" in fields.timestamp_granularities:
                body["words"] = [{"word": w.text.strip(), "start": w.start_s, "end": w.end_s} for w in transcript.words]
    return JSONResponse(body)


def _segment(number: int, segment: Segment) -> dict[str, Any]:
    tokens = [token for word in segment.words for token in word._trace.tokens]
    total = sum(logprob(word) * len(word._trace.tokens) for word in segment.words)
    spelled, first = segment.text.encode(), segment.words[0]._trace
    return {
        "id": number,
        "seek": int(segment.start_s * 100),
        "start": segment.start_s,
        "end": segment.end_s,
        "text": segment.text,
        "tokens": tokens,
        "temperature": first.temperature,
        "avg_logprob": total / max(1, len(tokens)),
        "compression_ratio": len(spelled) / len(zlib.compress(spelled)),
        "no_speech_prob": first.no_speech_probability,
    }

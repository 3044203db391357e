"""POST /v1/audio/transcriptions and /v1/audio/translations"""

import base64
import contextlib
import itertools
import zlib
from collections.abc import AsyncIterator
from typing import Any, Literal

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, PlainTextResponse
from pydantic import BaseModel, Field

from antiphon.audio.decode import AudioReader, Bounds
from antiphon.core import languages
from antiphon.core.events import Notice, Segment, TextDelta, Transcript
from antiphon.core.inputs import MAX_PROMPT_CHARS, TranscribeOptions
from antiphon.core.model import ModelInfo
from antiphon.frontend.catalogue import checked
from antiphon.server.errors import RequestError
from antiphon.server.file_job import FileJob
from antiphon.server.file_queue import file_queue_of
from antiphon.server.names import check_model
from antiphon.server.protocol import caller_of
from antiphon.server.protocols.openai.logprobs import logprob, logprobs_of
from antiphon.server.transport.forms import form_with_file
from antiphon.server.transport.responses import Streamed, server_sent, unless_disconnected, warn
from antiphon.sessions import Sessions
from antiphon.sessions.diarization import Speakers, reference
from antiphon.text import subtitles, transcripts
from antiphon.text.cues import CueLimits

_MAX_KNOWN = 4  # as at OpenAI
_MAX_REFERENCE_CHARS = 16 << 20  # of all together: 10 s each of 24-bit stereo at 48 kHz, in base64


class Fields(BaseModel):
    model: str | None = None
    language: str | None = None
    prompt: str = ""
    temperature: float = Field(0, ge=0, le=1)
    response_format: Literal["json", "text", "srt", "vtt", "verbose_json", "diarized_json"] = "json"
    stream: bool = False
    timestamp_granularities: list[Literal["word", "segment"]] = []
    include: list[str] = []
    languages: list[str] = []
    keywords: list[str] = []
    track: int | None = None
    beam_size: int = 1
    vad_threshold: float = Field(TranscribeOptions.vad_threshold, alias="chunking_strategy[threshold]")
    speakers: int | Literal["auto"] | None = None
    known_speaker_names: list[str] = Field([], max_length=_MAX_KNOWN)
    known_speaker_references: list[str] = Field([], max_length=_MAX_KNOWN)
    line_chars: int = CueLimits.line_chars
    lines: int = CueLimits.lines
    min_cue_s: float = CueLimits.min_cue_s
    max_cue_s: float = CueLimits.max_cue_s
    chars_per_s: float = CueLimits.chars_per_s

    @property
    def cue_limits(self) -> CueLimits:
        return CueLimits(self.line_chars, self.lines, self.min_cue_s, self.max_cue_s, self.chars_per_s)

    @property
    def has_speakers(self) -> bool:
        is_named = bool(self.known_speaker_names or self.known_speaker_references)
        return self.response_format == "diarized_json" or self.speakers is not None or is_named

    def wanted_speakers(self, bounds: Bounds) -> Speakers:
        names, urls = self.known_speaker_names, self.known_speaker_references
        if not len(set(names)) == len(names) == len(urls):
            cause = "known_speaker_names must all differ, and each needs one of known_speaker_references"
            raise RequestError(cause, param="known_speaker_names")
        known = {name: reference(name, _recording_in(url), bounds) for name, url in zip(names, urls, strict=True)}
        return Speakers(None if isinstance(self.speakers, str) else self.speakers, known)

    def options(self, model: ModelInfo, translate: bool) -> TranscribeOptions:
        if translate and not model.translates:
            cause = f"{model.name} cannot translate; serve a multilingual Whisper other than turbo, as with --asr"
            raise RequestError(f"{cause} whisper-base", "unsupported_model", "model")
        possible = {languages.language_code(language, model.languages) for language in self.languages}
        language = self.language or (possible.pop() if len(possible) == 1 else None)
        shared = self.model_dump(include={"prompt", "temperature", "keywords", "beam_size", "vad_threshold"})
        return TranscribeOptions(False, language, translate=translate, model=self.model, **shared)


_MAX_CHARS = {field.alias or name: 4096 for name, field in Fields.model_fields.items()}
_MAX_CHARS |= dict.fromkeys(("prompt", "keywords"), MAX_PROMPT_CHARS)
_MAX_CHARS["known_speaker_references"] = _MAX_REFERENCE_CHARS
_LISTS = [name for name, field in Fields.model_fields.items() if field.default == []]


def _recording_in(url: str) -> bytes:
    head, _, data = url.partition(";base64,")
    with contextlib.suppress(ValueError):
        if head.startswith("data:"):
            return base64.b64decode(data)
    cause = "each of known_speaker_references must be a data: URL in base64; the server opens no path or URL"
    raise RequestError(cause, param="known_speaker_references")


async def transcribe(request: Request) -> Response:
    return await _transcribe(request, translate=False)


async def translate(request: Request) -> Response:
    return await _transcribe(request, translate=True)


async def _transcribe(request: Request, translate: bool) -> Response:
    sessions, limits, queue = caller_of(request).sessions(), caller_of(request).limits, file_queue_of(request)
    sessions.model("asr")  # a server that cannot transcribe says so before the file is sent
    queue.check_room()
    async with contextlib.AsyncExitStack() as resources:
        form, upload = await resources.enter_async_context(form_with_file(request, "file", _MAX_CHARS))
        lists = {name: [*form.getlist(f"{name}[]"), *form.getlist(name)] for name in _LISTS}
        given = {name: value for name, value in form.items() if value != ""}
        fields = Fields.model_validate(given | lists)
        limits_of_cues = fields.cue_limits
        check_model(fields.model, sessions, "asr")
        model = sessions.client.catalogue.model("asr", fields.model)  # the worker may have died during the upload
        checked(options := fields.options(model, translate), model)
        bounds = Bounds(limits.audio_s, limits.channels, limits.rate_hz)
        reader = resources.enter_context(await run_in_threadpool(AudioReader, upload.file, bounds, fields.track))
        speakers = await run_in_threadpool(fields.wanted_speakers, bounds) if fields.has_speakers else None

        def start(sessions: Sessions) -> FileJob:
            job = FileJob(sessions, options, reader, speakers)
            resources.push_async_callback(job.stop)
            return job

        job = await unless_disconnected(request, queue.open(options, start))
        if fields.stream:
            return Streamed(server_sent(_events(job, fields)), "text/event-stream", resources.pop_all().aclose)
        transcript, warnings = await unless_disconnected(request, job.result())
    return warn(await run_in_threadpool(_formatted, transcript, fields, limits_of_cues, translate), warnings)


async def _events(job: FileJob, fields: Fields) -> AsyncIterator[dict[str, Any]]:
    """The two detailed formats add progress, the words' times, and the whole transcript at the end."""
    is_detailed = fields.response_format in ("verbose_json", "diarized_json")
    has_logprobs = "logprobs" in fields.include
    done_s, numbers = 0.0, itertools.count()

    def delta(said: TextDelta, **more: Any) -> dict[str, Any]:
        nonlocal done_s
        if is_detailed:
            done_s = max([done_s, *(word.end_s for word in said._words)])
            more["words"] = [transcripts.word_fields(word) for word in said._words]
            more["progress"] = {"done_s": done_s, "total_s": job.reader.duration_s}
        logprobs = logprobs_of(said, has_logprobs and bool(said.text))
        return {"type": "transcript.text.delta", "delta": said.text, **logprobs, **more}

    if is_detailed:
        yield delta(TextDelta(""))
    async for event in job.events():
        match event:
            case None if is_detailed:
                yield delta(TextDelta(""))
            case Notice():
                yield delta(TextDelta(""), warning=event.message)
            case TextDelta():
                yield delta(event)
            case Segment():
                segment = _diarized(next(numbers), event)
                yield delta(TextDelta(event.text, event.words), segment_id=segment["id"])
                yield segment
            case Transcript():
                done = {"type": "transcript.text.done", "text": event.text, **logprobs_of(event, has_logprobs)}
                done |= {"transcript": transcripts.document(event)} if is_detailed else {}
                yield done | ({"warning": "; ".join(job.reader.warnings)} if job.reader.warnings else {})


def _formatted(transcript: Transcript, fields: Fields, limits: CueLimits, translated: bool) -> Response:
    body: dict[str, Any] = {"text": transcript.text, "usage": {"type": "duration", "seconds": transcript.duration_s}}
    match fields.response_format:
        case "json":
            body |= logprobs_of(transcript, "logprobs" in fields.include)
        case "text":
            return PlainTextResponse(transcript.to_text())
        case "srt":
            return PlainTextResponse(subtitles.srt(transcript, limits))
        case "vtt":
            return PlainTextResponse(subtitles.vtt(transcript, limits))
        case "diarized_json":
            segments = list(itertools.starmap(_diarized, enumerate(transcript.segments)))
            body |= {"task": "transcribe", "duration": transcript.duration_s, "segments": segments}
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


def _diarized(number: int, segment: Segment) -> dict[str, Any]:
    fields = {"start": segment.start_s, "end": segment.end_s, "speaker": segment.speaker, "text": segment.text.strip()}
    return {"type": "transcript.text.segment", "id": f"seg_{number}", **fields}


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
        **({"speaker": segment.speaker} if segment.speaker else {}),
    }

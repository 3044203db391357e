"""POST /v1/audio/subtitles: writes a transcript that was corrected, as the command line writes one that was not."""

from dataclasses import replace
from typing import Annotated, Literal

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from antiphon.core import events
from antiphon.server.errors import RequestError
from antiphon.text.phrases import pieces_of

MAX_BYTES = 8 << 20  # about eight hours of speech
_MAX_PAIRS = 50_000_000  # of characters, that the alignment of corrections with their words may compare
_MAX_WORD_WIDTH = 42
_MEDIA_TYPES = {"srt": "text/plain", "vtt": "text/vtt", "json": "application/json"}

Seconds = Annotated[float, Field(ge=0, le=1e7)]


class Word(BaseModel):
    text: str
    start_s: Seconds
    end_s: Seconds
    probability: float = Field(default=1, ge=0, le=1)


class Segment(BaseModel):
    text: str = Field(max_length=1 << 15)
    start_s: Seconds
    end_s: Seconds
    words: list[Word] = Field(default=[], max_length=1 << 13, fail_fast=True)
    speaker: str | None = Field(default=None, max_length=256)

    @property
    def heard(self) -> str:
        return "".join(word.text for word in self.words)

    @property
    def is_corrected(self) -> bool:
        return self.text.split() != self.heard.split()

    def event(self, language: str | None) -> events.Segment:
        """Its words are made to say what its text does."""
        words = tuple(events.Word(word.text, word.start_s, word.end_s, word.probability) for word in self.words)
        segment = events.Segment(self.text, self.start_s, self.end_s, words, self.speaker)
        if not self.is_corrected:
            return segment
        pieces = pieces_of([segment], language, "", _MAX_WORD_WIDTH)
        words = tuple(events.Word(piece.text, round(piece.start_s, 3), round(piece.end_s, 3), 1) for piece in pieces)
        if words and self.text[0].isspace():
            words = replace(words[0], text=f" {words[0].text}"), *words[1:]
        return replace(segment, text="".join(word.text for word in words), words=words)


class Transcript(BaseModel):
    """What `antiphon transcribe --format json` prints. Where a segment's text differs from its words, the text wins."""

    version: Literal[1] = 1
    language: str | None = None
    duration_s: Seconds = 0
    segments: list[Segment] = Field(fail_fast=True)


class Body(BaseModel):
    transcript: Transcript
    format: Literal["srt", "vtt", "json"] = "srt"


async def render(request: Request) -> Response:
    return await run_in_threadpool(_render, await request.body())


def _render(data: bytes) -> Response:
    body = Body.model_validate_json(data)
    given = body.transcript.segments
    if sum(len(segment.text) * len(segment.heard) for segment in given if segment.is_corrected) > _MAX_PAIRS:
        cause = "too much was corrected in long segments to align it; split them, or leave out their words"
        raise RequestError(cause, "too_large", "transcript.segments")
    segments = tuple(segment.event(body.transcript.language) for segment in given if segment.text.strip())
    text = "".join(segment.text for segment in segments).strip()
    transcript = events.Transcript(text, body.transcript.language, body.transcript.duration_s, segments)
    write = {"srt": transcript.to_srt, "vtt": transcript.to_vtt, "json": transcript.to_json}[body.format]
    return Response(write(), media_type=_MEDIA_TYPES[body.format])

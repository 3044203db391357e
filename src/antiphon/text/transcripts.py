"""A transcript as a file in each of its formats."""

import json
from itertools import groupby
from typing import Any

from antiphon.core.events import Segment, Transcript, Word
from antiphon.text import subtitles
from antiphon.text.cues import CueLimits

FORMATS = ("text", "json", "srt", "vtt")


def written(transcript: Transcript, format: str, file: str | None = None, **limits: Any) -> str:
    if format == "text":
        return _text(transcript)
    if format == "json":
        return json.dumps(document(transcript, file), ensure_ascii=False) + "\n"
    return (subtitles.srt if format == "srt" else subtitles.vtt)(transcript, CueLimits(**limits))


def document(transcript: Transcript, file: str | None = None) -> dict[str, Any]:
    """Version 1 of the JSON. Fields may be added to it, and none may change."""
    whole = {"text": transcript.text, "language": transcript.language, "duration_s": transcript.duration_s}
    named = {} if file is None else {"file": file}
    return {"version": 1, **named, **whole, "segments": [_segment(segment) for segment in transcript.segments]}


def word_fields(word: Word) -> dict[str, Any]:
    return {"text": word.text, "start_s": word.start_s, "end_s": word.end_s, "probability": word.probability}


def _segment(segment: Segment) -> dict[str, Any]:
    fields = {"text": segment.text, "start_s": segment.start_s, "end_s": segment.end_s}
    speaker = {"speaker": segment.speaker} if segment.speaker else {}
    return {**fields, **speaker, "words": [word_fields(word) for word in segment.words]}


def _text(transcript: Transcript) -> str:
    if not any(segment.speaker for segment in transcript.segments):
        return f"{transcript.text}\n"
    turns = groupby(transcript.segments, lambda segment: f"{segment.speaker}: " if segment.speaker else "")
    return "".join(f"{label}{''.join(segment.text for segment in turn).strip()}\n" for label, turn in turns)

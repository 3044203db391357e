"""Antiphon: a real-time speech engine. The names here are the whole public library; every other module is internal."""

from antiphon.core.errors import AntiphonError, AudioWarning, BusyError, InputError, ModelError
from antiphon.core.events import (
    Audio,
    Event,
    ReplyDelta,
    ReplyEnded,
    ReplyStarted,
    Segment,
    SpeechStarted,
    TextDelta,
    Transcript,
    TurnEnded,
    Word,
)
from antiphon.library.engine import Engine, Reply
from antiphon.library.stream import Stream

__all__ = [
    "AntiphonError",
    "Audio",
    "AudioWarning",
    "BusyError",
    "Engine",
    "Event",
    "InputError",
    "ModelError",
    "Reply",
    "ReplyDelta",
    "ReplyEnded",
    "ReplyStarted",
    "Segment",
    "SpeechStarted",
    "Stream",
    "TextDelta",
    "Transcript",
    "TurnEnded",
    "Word",
]

"""Antiphon: a real-time speech engine. The names here are the whole public library; every other module is internal."""

from antiphon.core.errors import AntiphonError, AudioWarning, BusyError, InputError, ModelError
from antiphon.core.events import (
    Audio,
    Codes,
    Event,
    Frame,
    Notice,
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
from antiphon.core.inputs import Sampling
from antiphon.library.connection import Connection
from antiphon.library.conversation import Conversation, ToolResult
from antiphon.library.engine import Engine
from antiphon.library.stream import DuplexStream, Stream
from antiphon.library.whole import Reply

__all__ = [
    "AntiphonError",
    "Audio",
    "AudioWarning",
    "BusyError",
    "Codes",
    "Connection",
    "Conversation",
    "DuplexStream",
    "Engine",
    "Event",
    "Frame",
    "InputError",
    "ModelError",
    "Notice",
    "Reply",
    "ReplyDelta",
    "ReplyEnded",
    "ReplyStarted",
    "Sampling",
    "Segment",
    "SpeechStarted",
    "Stream",
    "TextDelta",
    "ToolResult",
    "Transcript",
    "TurnEnded",
    "Word",
]

"""What streams put out. Times are seconds of the stream's own input."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from antiphon.core.errors import AntiphonError

Samples = NDArray[np.float32]  # mono, full scale is 1.0


class Event:
    """The base of all events. Later releases add kinds, so skip those you do not know."""


@dataclass(frozen=True)
class SpeechStarted(Event):
    """The person began a turn."""

    at_s: float


@dataclass(frozen=True)
class TurnEnded(Event):
    """The person's turn is over and its `Transcript` follows."""

    at_s: float
    reason: Literal["silence", "flush"]
    _silence_s: float = field(default=0.0, repr=False, compare=False)  # that ended it, where the model tells


@dataclass(frozen=True)
class TextDelta(Event):
    """Committed text. It is never retracted, and a turn's deltas join to exactly its final text."""

    text: str
    _words: tuple["Word", ...] = field(default=(), repr=False, compare=False)  # or parts of words; they join to it


class WordTrace(NamedTuple):
    """How a word was decoded, for OpenAI's verbose_json."""

    tokens: tuple[int, ...] = ()
    temperature: float = 0.0
    no_speech_probability: float = 0.0


@dataclass(frozen=True)
class Word:
    text: str  # with its punctuation, and its leading space if it has one
    start_s: float
    end_s: float
    probability: float
    _trace: WordTrace = field(default=WordTrace(), repr=False, compare=False)


@dataclass(frozen=True)
class Segment:
    """About a sentence, by one speaker."""

    text: str
    start_s: float
    end_s: float
    words: tuple[Word, ...]
    speaker: str | None = None  # where speakers were asked for


@dataclass(frozen=True)
class Transcript(Event):
    """The final text of a turn or a file."""

    text: str
    language: str | None  # None when nothing was said
    duration_s: float
    segments: tuple[Segment, ...] = ()

    @property
    def words(self) -> list[Word]:
        return [word for segment in self.segments for word in segment.words]

    def to_text(self) -> str:
        """One line, or with speakers one for each turn."""
        return self._written("text")

    def to_json(self) -> str:
        return self._written("json")

    def to_srt(self, **limits: float) -> str:
        """The limits are `line_chars`, `lines`, `min_cue_s`, `max_cue_s` and `chars_per_s`."""
        return self._written("srt", limits)

    def to_vtt(self, **limits: float) -> str:
        """The limits are those of `to_srt`."""
        return self._written("vtt", limits)

    def _written(self, format: str, limits: dict[str, float] | None = None) -> str:
        from antiphon.text.transcripts import written  # a layer above, which imports this one

        return written(self, format, None, **limits or {})


@dataclass(frozen=True, eq=False)
class Audio(Event):
    """Speech, and the text that it says."""

    samples: Samples
    sample_rate: int
    text: str = ""

    def save(self, path: str | os.PathLike[str]) -> None:
        """The name chooses the format: .wav, .flac, .mp3, .ogg, .opus, .aac or .pcm."""
        from antiphon.audio.encode import saving  # a layer above, which imports this one

        with saving(Path(path)) as append:
            append(self)


@dataclass(frozen=True, eq=False, kw_only=True)
class Frame(Audio):
    """One step of a duplex model: 80 ms of its audio, and the text that the step added."""

    index: int
    text_token: int


@dataclass(frozen=True, eq=False)
class Codes(Event):
    """A codec's tokens."""

    codes: NDArray[np.int64]  # [frames, codebooks]


@dataclass(frozen=True)
class Notice(Event):
    """Something went wrong and was dealt with. The stream goes on."""

    message: str


@dataclass(frozen=True)
class ReplyStarted(Event):
    """A conversation's reply begins."""


@dataclass(frozen=True)
class ReplyDelta(Event):
    """More of the reply's text. In a spoken reply it comes just before the `Audio` that says it."""

    text: str


ReplyStatus = Literal["completed", "length", "filtered", "interrupted", "cancelled", "failed"]


@dataclass(frozen=True)
class ReplyEnded(Event):
    """Nothing more of this reply follows. `text` is the join of its deltas."""

    text: str
    status: ReplyStatus
    error: AntiphonError | None = None  # why it failed


# The rest pass between Antiphon's own layers, and the library's streams do not show them.


class Internal(Event):
    pass


@dataclass(frozen=True)
class Draft(Internal):
    """The person paused: this is the turn's final text unless they go on."""

    text: str
    words: tuple[Word, ...] = field(default=(), repr=False, compare=False)  # as the model heard them


@dataclass(frozen=True)
class SpeechResumed(Internal):
    """The person went on, so the last `Draft` is void."""


@dataclass(frozen=True)
class SpeechSustained(Internal):
    """With an `eagerness`: the person has talked for longer than a nod takes."""


@dataclass(frozen=True)
class TurnDropped(Internal):
    """The open turn was thrown away on request."""


class CallOrigin(NamedTuple):
    """How a chat endpoint wrote a function call, since it wants the call back in the same way."""

    reply: str = ""  # shared by the calls of one reply
    place: int = 0  # among those
    id: str = ""
    fields: str = "{}"  # JSON: whatever else it had, such as a signature


@dataclass(frozen=True)
class ToolCall(Internal):
    """A chat model wants a function run."""

    id: str
    name: str
    arguments: str  # JSON, as the model wrote it
    origin: CallOrigin | None = None


OutputReason = Literal["stop", "length", "filtered"]


@dataclass(frozen=True)
class OutputEnded(Internal):
    """A model has put out all of one turn."""

    reason: OutputReason = "stop"
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0


@dataclass(frozen=True)
class Ready(Internal):
    """A duplex model has read its prompts and is listening."""


@dataclass(frozen=True)
class Restarted(Internal):
    """Nothing of the epoch before follows."""


@dataclass(frozen=True)
class Refused(Internal):
    """One input was turned down; the stream goes on."""

    error: AntiphonError


@dataclass(frozen=True)
class Closed(Internal):
    """A stream's last event."""

    error: AntiphonError | None = None
    timings_s: dict[str, float] = field(default_factory=dict)

"""What goes into streams: audio, text, messages, marks and settings."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

import numpy as np

from antiphon.core.errors import InputError
from antiphon.core.events import Codes, Samples, ToolCall

MAX_PROMPT_CHARS = 32_768
MAX_STYLE_CHARS = 2048  # of a voice's description, and of what its recording says
MAX_SOLVER_STEPS = 50
MAX_BEAM_SIZE = 8

Eagerness = Literal["low", "medium", "high"]
# Of live text while a person is still talking: on time, when the machine has time to spare, or only at their pauses.
Updates = Literal["due", "spare", "none"]


@dataclass(frozen=True)
class Flush:
    """Ends the turn: everything pushed so far is put out."""


@dataclass(frozen=True)
class Clear:
    """Throws away the audio of the open turn. Turns that have ended are still transcribed."""


@dataclass(frozen=True)
class End:
    """Flushes what is left and closes the stream."""


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    content: str
    call: ToolCall | None = None  # that the assistant makes; the next message is the tool's, with the same call

    @property
    def size(self) -> int:
        """In characters."""
        return len(self.content) + (len(self.call.arguments) if self.call and self.role == "assistant" else 0)


def without_oldest(messages: Sequence[Message], count: int) -> list[Message] | None:
    """Drops about `count` messages, and never instructions or half of a function call. None if nothing can go."""
    turns = [at for at, message in enumerate(messages) if message.role != "system"][1:]
    for role in ("user", "assistant"):
        if starts := [(dropped, at) for dropped, at in enumerate(turns, 1) if messages[at].role == role]:
            start = next((at for dropped, at in starts if dropped >= count), starts[-1][1])
            return [message for at, message in enumerate(messages) if at >= start or message.role == "system"]
    return None


@dataclass(frozen=True)
class Tools:
    """The functions that a chat model may call."""

    functions: tuple[dict[str, Any], ...] = ()  # each has a name, a description and a JSON schema of parameters
    choice: Literal["auto", "none", "required"] = "auto"

    def describe(self) -> list[dict[str, Any]]:
        """As endpoints and chat templates both take them."""
        return [{"type": "function", "function": function} for function in self.functions]


@dataclass(frozen=True)
class Chat:
    """Asks for the next assistant message. The whole history comes each time; the model keeps what it has seen."""

    messages: tuple[Message, ...]
    max_tokens: int = 256
    tools: Tools = Tools()

    def __post_init__(self) -> None:
        if self.max_tokens < 1:
            raise InputError(f"max_tokens must be at least 1, not {self.max_tokens}")


def check_range(name: str, value: float, low: float, high: float) -> None:
    if not isinstance(value, int | float | np.number) or not low <= value <= high:
        raise InputError(f"{name} must be between {low:g} and {high:g}, not {value!r}")


def check_text(name: str, text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InputError(f"{name} is not valid Unicode text: send it as UTF-8") from None


def check_prompt(name: str, text: str, limit: int = MAX_PROMPT_CHARS) -> None:
    check_text(name, text)
    if len(text) > limit:
        raise InputError(f"{name} has {len(text)} characters; the limit is {limit}")


@dataclass(frozen=True)
class TranscribeOptions:
    live: bool = True  # False: a file, with no deadlines and no text before a chunk is complete
    language: str | None = None
    prompt: str = ""
    temperature: float = 0.0
    delay_ms: int | None = None  # how far the text may trail the speech; None: the model's default
    turn_silence_ms: int | None = None  # None: only a flush ends a turn
    vad_threshold: float = 0.5  # 0: everything counts as speech
    patience: float = 2.0  # after an unfinished sentence the silence must be this many times as long
    translate: bool = False  # into English
    keywords: Sequence[str] = ()  # names and terms that may be said, as they are to be written
    beam_size: int = 1  # for a file. At 1, Whisper searches only where it is unsure
    eagerness: Eagerness | None = None  # with one, voice and words end a turn, in place of the silence and the patience
    model: str | None = None  # None, or a name that no model of the role has: the default
    updates: Updates = "due"

    @property
    def detects_turns(self) -> bool:
        return self.turn_silence_ms is not None or self.eagerness is not None

    def __post_init__(self) -> None:
        check_prompt("prompt", self.prompt)
        if isinstance(self.keywords, str) or not all(isinstance(keyword, str) for keyword in self.keywords):
            raise InputError("keywords must be a list of texts")
        check_prompt("keywords", ", ".join(self.keywords))
        if self.beam_size not in range(1, MAX_BEAM_SIZE + 1):
            raise InputError(f"beam_size must be a whole number from 1 to {MAX_BEAM_SIZE}, not {self.beam_size!r}")
        check_range("temperature", self.temperature, 0, 2)
        if self.delay_ms is not None:
            check_range("delay_ms", self.delay_ms, 80, 10_000)
        if self.eagerness not in (None, *get_args(Eagerness)):
            raise InputError(f"eagerness must be low, medium or high, not {self.eagerness!r}")
        check_range("patience", self.patience, 1, 10)
        check_range("the voice detector's threshold", self.vad_threshold, 0, 1)
        if self.turn_silence_ms is not None:
            check_range("the end-of-turn silence in ms", self.turn_silence_ms, 0, 10_000)


@dataclass(frozen=True)
class ChatOptions:
    temperature: float = 0.0
    top_k: int = 50
    seed: int = 0
    model: str | None = None

    def __post_init__(self) -> None:
        check_range("temperature", self.temperature, 0, 2)


@dataclass(frozen=True)
class SpeakOptions:
    live: bool = True  # False: nobody is listening yet, so the work takes what time is left
    voice: str | None = None
    speed: float = 1.0
    # The rest are for a model that clones. Recordings are float32 samples at its `clip_rate`.
    instructions: str = ""  # a description of the voice or its manner
    reference: bytes = field(default=b"", repr=False)  # a recording to take the voice from
    prompt: bytes = field(default=b"", repr=False)  # a recording to go on from
    prompt_text: str = ""  # what that says
    seed: int | None = None  # None: a random one
    guidance: float = 2.0
    steps: int = 10
    model: str | None = None  # None: whichever has the voice
    language: str | None = None  # of the text. It chooses the voice, unless one is named
    pronunciations: str = field(default="", repr=False)  # from `read_pronunciations`; the catalogue fills it in

    def __post_init__(self) -> None:
        check_range("speed", self.speed, 0.25, 4)
        check_range("guidance", self.guidance, 0, 10)
        check_prompt("instructions", self.instructions)
        check_prompt("ref_text", self.prompt_text, MAX_STYLE_CHARS)
        if self.steps not in range(2, MAX_SOLVER_STEPS + 1):
            raise InputError(f"steps must be a whole number from 2 to {MAX_SOLVER_STEPS}, not {self.steps!r}")
        if self.seed is not None and not (isinstance(self.seed, int | np.integer) and -(2**63) <= self.seed < 2**64):
            raise InputError(f"the seed must be a whole number of at most 64 bits, not {self.seed!r}")
        if self.prompt and self.instructions.strip():
            raise InputError(
                "instructions and ref_text exclude each other: the model would read the instructions aloud"
            )


@dataclass(frozen=True)
class Sampling:
    """How tokens are picked. A temperature of 0 is greedy, and a `top_k` of 0 keeps every token."""

    temperature: float
    top_k: int = 0
    seed: int = 0

    def __post_init__(self) -> None:
        check_range("temperature", self.temperature, 0, 2)
        if not isinstance(self.top_k, int) or self.top_k < 0:
            raise InputError(f"top_k must be a whole number, 0 or more, not {self.top_k!r}")


@dataclass(frozen=True)
class DuplexOptions:
    live: bool = True
    prompt: str | None = None  # None: the model's default
    voice: str | None = None  # a preset
    voice_clip: bytes = field(default=b"", repr=False)  # instead of a preset: float32 samples at the model's rate
    text: Sampling = Sampling(0.7, 25)
    audio: Sampling = Sampling(0.8, 250)
    max_steps: int | None = None
    pad_bias: float = 0.0  # multiplies the odds of saying nothing by e to this power
    repetition_penalty: float = 1.0
    repetition_context: int = 64  # how many of the last spoken tokens the penalty covers

    def __post_init__(self) -> None:
        check_prompt("the prompt", self.prompt or "")
        check_range("the padding bias", self.pad_bias, -20, 20)
        check_range("the repetition penalty", self.repetition_penalty, 0.1, 10)
        check_range("the repetition penalty's context", self.repetition_context, 0, 1000)
        if self.max_steps is not None:
            check_range("max_steps", self.max_steps, 1, 1e12)

    def sampled(self, temperature: float | None, seed: int) -> "DuplexOptions":
        """With one seed, and if given one temperature, for both text and audio."""
        text, audio = (
            Sampling(own.temperature if temperature is None else temperature, own.top_k, seed)
            for own in (self.text, self.audio)
        )
        return replace(self, text=text, audio=audio)


@dataclass(frozen=True)
class CodecOptions:
    live: bool = True
    codebooks: int = 8  # to encode with; decoding takes as many as it is given


Options = TranscribeOptions | ChatOptions | SpeakOptions | DuplexOptions | CodecOptions
# Pushing options changes the settings from that point of the input on.
Item = Samples | Codes | str | Chat | Flush | Clear | End | Options

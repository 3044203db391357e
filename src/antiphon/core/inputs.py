"""What goes into streams: audio, text, messages, marks and settings."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from antiphon.core.errors import InputError
from antiphon.core.events import Samples

MAX_PROMPT_CHARS = 32_768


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
    role: Literal["system", "user", "assistant"]
    content: str


@dataclass(frozen=True)
class Chat:
    """Asks for the next assistant message. The whole history comes each time; the model keeps what it has seen."""

    messages: tuple[Message, ...]
    max_tokens: int = 256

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


def check_prompt(name: str, text: str) -> None:
    check_text(name, text)
    if len(text) > MAX_PROMPT_CHARS:
        raise InputError(f"{name} has {len(text)} characters; the limit is {MAX_PROMPT_CHARS}")


@dataclass(frozen=True)
class TranscribeOptions:
    live: bool = True  # False: a file, with no deadlines and no text before a passage is complete
    language: str | None = None
    prompt: str = ""
    temperature: float = 0.0
    delay_ms: int = 800  # live: how much new speech is gathered before the text is brought up to date
    turn_silence_ms: int | None = None  # None: only a flush ends a turn
    vad_threshold: float = 0.5

    def __post_init__(self) -> None:
        check_prompt("prompt", self.prompt)
        check_range("temperature", self.temperature, 0, 2)
        check_range("delay_ms", self.delay_ms, 80, 10_000)
        check_range("the voice detector's threshold", self.vad_threshold, 0, 1)
        if self.turn_silence_ms is not None:
            check_range("the end-of-turn silence in ms", self.turn_silence_ms, 0, 10_000)


@dataclass(frozen=True)
class ChatOptions:
    temperature: float = 0.0
    top_k: int = 50
    seed: int = 0

    def __post_init__(self) -> None:
        check_range("temperature", self.temperature, 0, 2)


@dataclass(frozen=True)
class SpeakOptions:
    live: bool = True  # False: nobody is listening yet, so the work takes what time is left
    voice: str | None = None
    speed: float = 1.0

    def __post_init__(self) -> None:
        check_range("speed", self.speed, 0.25, 4)


Options = TranscribeOptions | ChatOptions | SpeakOptions
# Pushing options changes the settings from that point of the input on.
Item = Samples | str | Chat | Flush | Clear | End | Options

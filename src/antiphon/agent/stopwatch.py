"""Where the time went between the end of the person's speech and the first audio of the reply."""

import time
from collections import deque
from typing import NamedTuple

from antiphon.core.events import TurnEnded

_PACKETS = 4096  # over a minute of the usual 20 ms


class Heard(NamedTuple):
    """On the monotonic clock."""

    speech_ended: float
    turn_ended: float
    transcribed: float


class Arrivals:
    """When each part of the input came."""

    def __init__(self) -> None:
        self._packets: deque[tuple[float, float]] = deque([(0.0, time.monotonic())], _PACKETS)  # its end in the input

    def add(self, duration_s: float) -> None:
        self._packets.append((self._packets[-1][0] + duration_s, time.monotonic()))

    def of_turn(self, turn: TurnEnded, turn_silence_ms: int | None) -> Heard:
        """For a turn that has just been transcribed. One that the client ended counts from its last audio."""
        silence_s = (turn._silence_s or (turn_silence_ms or 0) / 1000) if turn.reason == "silence" else 0
        return Heard(self._of(turn.at_s - silence_s), self._of(turn.at_s), time.monotonic())

    def _of(self, at_s: float) -> float:
        return next((came for end_s, came in self._packets if end_s >= at_s - 1e-3), self._packets[-1][1])


class Stopwatch:
    """Starts when the chat model is asked."""

    def __init__(self) -> None:
        self._origin = self._asked = self._clause_written = self._voiced = time.monotonic()
        self._transcribe_s = 0.0
        self._written: list[tuple[int, float]] = [(0, self._asked)]  # characters so far, and when

    def count_from(self, heard: Heard) -> None:
        """A reply that started before the turn ended had its text from a reading during the silence."""
        self._origin = min(heard.speech_ended, self._asked)
        is_early = self._asked < heard.transcribed
        self._transcribe_s = self._asked - self._origin if is_early else heard.transcribed - heard.turn_ended

    def wrote(self, chars: int) -> None:
        self._written.append((self._written[-1][0] + chars, time.monotonic()))

    def voiced(self, clause_chars: int) -> None:
        """The voice could start once the text had passed the end of its first clause."""
        self._voiced = time.monotonic()
        written = (at for chars, at in self._written if chars >= clause_chars)
        self._clause_written = next(written, self._written[-1][1])

    def read_ms(self) -> dict[str, int]:
        """They sum to the time until now."""
        stages_s = {
            "transcribe": self._transcribe_s,
            "chat": self._clause_written - self._asked,
            "voice": self._voiced - self._clause_written,
        }
        stages_ms = {stage: int(1000 * seconds) for stage, seconds in stages_s.items()}
        return stages_ms | {"wait": int(1000 * (time.monotonic() - self._origin)) - sum(stages_ms.values())}

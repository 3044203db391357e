"""Where the time went between the end of the person's speech and the first audio of the reply."""

import time
from collections import deque
from typing import NamedTuple

from antiphon.core.events import Transcript, TurnEnded
from antiphon.core.inputs import TranscribeOptions

_PACKETS = 4096  # over a minute of the usual 20 ms
_SLACK_S = 0.05  # a word ends no later than the detected speech, give or take a frame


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

    def of_speech_end(self, turn: TurnEnded, transcript: Transcript, options: TranscribeOptions) -> float:
        end_s = transcript.words[-1].end_s if transcript.words else turn.at_s
        if turn.reason == "silence":  # a word's time is often early, so it only tells which silence was waited for
            silence_s = (options.turn_silence_ms or 0) / 1000
            was_patient = end_s <= turn.at_s - silence_s * options.patience + _SLACK_S
            end_s = turn.at_s - silence_s * (options.patience if was_patient else 1)
        return next((at for packet_end_s, at in self._packets if packet_end_s >= end_s), self._packets[-1][1])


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

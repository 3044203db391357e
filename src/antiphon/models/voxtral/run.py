"""One unbroken sequence of the model's positions. A stream starts a new one after each turn, and when it stalls."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from antiphon.core.events import Samples
from antiphon.models.voxtral.config import BLANK, LEFT_PAD, MAX_ROWS, POSITION_SAMPLES, START, WORD, WORD_TAIL
from antiphon.models.voxtral.net import HEARD_SAMPLES, LOOK_AHEAD_SAMPLES, LOOK_BACK_SAMPLES
from antiphon.streaming.asr.vad import FRAME_SAMPLES
from antiphon.streaming.asr.vad_buffer import VadBuffer

OPENING = LEFT_PAD - 1  # positions that hear none of the audio, and so are the same in every run
WAITING_POSITIONS = max(OPENING, 2 * MAX_ROWS - 1)  # of the encoder's output that can wait for the decoder
_DENSE_TOKENS = 8  # after so many without a blank, a guess of one is more likely to waste its row


class Cut(NamedTuple):
    """Where a run's audio ends."""

    sample: int  # of the buffer
    silent_samples: int = 0  # before it, which count towards the silence that flushes the delay


@dataclass
class Run:
    start: int  # the buffer's frame at which its audio begins
    delay: int
    cut: Cut | None = None
    is_open: bool = False  # the slot's caches hold the opening
    encoded: int = OPENING
    decoded: int = 0
    heard: list[Samples] = field(default_factory=list)  # [HEARD_SAMPLES] for each position from `encoded` on
    token: int = BLANK  # the last one chosen
    since_blank: int = 0  # tokens chosen

    @property
    def featured(self) -> int:
        return self.encoded + len(self.heard)

    @cached_property
    def prompt_length(self) -> int:
        return 1 + LEFT_PAD + self.delay

    @property
    def may_guess(self) -> bool:
        """That the next token is no text, which always follows a word marker."""
        return self.decoded >= self.prompt_length and self.token != WORD and self.since_blank < _DENSE_TOKENS

    @property
    def said_to_sample(self) -> int:
        """In the buffer: a word whose token was just chosen ended here."""
        return self.start * FRAME_SAMPLES + (self.decoded - self.prompt_length + 1) * POSITION_SAMPLES

    def positions(self, released_frames: int) -> int:
        """How many can be computed so far. Once there is a cut, that is all of them."""
        if self.cut is None:
            return LEFT_PAD + ((released_frames - self.start) * FRAME_SAMPLES - LOOK_AHEAD_SAMPLES) // POSITION_SAMPLES
        audible = -(-(self.cut.sample - self.start * FRAME_SAMPLES) // POSITION_SAMPLES)
        silent = max(1, self.delay + WORD_TAIL - self.cut.silent_samples // POSITION_SAMPLES)
        return LEFT_PAD + audible + silent - 1 if audible else self.decoded  # the last one lacks its look-ahead

    def next_samples(self, buffer: VadBuffer) -> Samples:
        """For the next position's features: the run's audio, with zeros before and after it."""
        first = self.start * FRAME_SAMPLES + (self.featured - LEFT_PAD) * POSITION_SAMPLES - LOOK_BACK_SAMPLES
        low = max(first, self.start * FRAME_SAMPLES)
        high = min(first + HEARD_SAMPLES, self.cut.sample if self.cut else buffer.sample_count)
        if high - low == HEARD_SAMPLES:
            return buffer.between(low, high)
        samples = np.zeros(HEARD_SAMPLES, np.float32)
        if low < high:
            samples[low - first : high - first] = buffer.between(low, high)
        return samples

    def silent_positions(self, buffer: VadBuffer) -> int:
        """How many of the next choices, up to a step's, are about audio in which nobody speaks."""
        first = max(buffer.first, self.said_to_sample // FRAME_SAMPLES)
        speech = buffer.speech(first, first + MAX_ROWS * POSITION_SAMPLES // FRAME_SAMPLES)
        return speech.index(True) * FRAME_SAMPLES // POSITION_SAMPLES if any(speech) else MAX_ROWS

    def next_tokens(self) -> list[int]:
        """What the decoder is fed next. A step ends where the opening does, so that it can be kept."""
        if self.decoded >= self.prompt_length:
            return [self.token]
        stop = min(OPENING if self.decoded < OPENING else self.prompt_length, self.decoded + MAX_ROWS, self.encoded)
        return [BLANK if position else START for position in range(self.decoded, stop)]

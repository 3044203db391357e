"""One unbroken sequence of the model's positions. A stream starts a new one after each turn, and when it stalls."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from antiphon.core.events import Samples
from antiphon.models.voxtral.config import BLANK, LEFT_PAD, MAX_ROWS, POSITION_SAMPLES, START, WORD_TAIL
from antiphon.models.voxtral.net import HEARD_SAMPLES, LOOK_AHEAD_SAMPLES, LOOK_BACK_SAMPLES
from antiphon.streaming.asr.vad import FRAME_SAMPLES
from antiphon.streaming.asr.vad_buffer import VadBuffer

OPENING = LEFT_PAD - 1  # positions that hear none of the audio, and so are the same in every run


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
    features: Tensor = field(default_factory=lambda: torch.empty(0))  # of the positions from `encoded` on
    audio: Tensor = field(default_factory=lambda: torch.empty(0))  # [positions from `decoded` on, dim]
    token: int = BLANK  # the last one chosen

    @property
    def featured(self) -> int:
        return self.encoded + len(self.features)

    @property
    def prompt_length(self) -> int:
        return 1 + LEFT_PAD + self.delay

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

    def next_samples(self, buffer: VadBuffer, count: int) -> Samples:
        """[count, HEARD_SAMPLES] for the next positions' features: the run's audio, with zeros before and after it."""
        first = self.start * FRAME_SAMPLES + (self.featured - LEFT_PAD) * POSITION_SAMPLES - LOOK_BACK_SAMPLES
        samples = np.zeros(LOOK_BACK_SAMPLES + count * POSITION_SAMPLES + LOOK_AHEAD_SAMPLES, np.float32)
        low = max(first, self.start * FRAME_SAMPLES)
        high = min(first + samples.size, self.cut.sample if self.cut else buffer.sample_count)
        if low < high:
            frames = buffer.samples(low // FRAME_SAMPLES, -(-high // FRAME_SAMPLES))
            samples[low - first : high - first] = frames[low % FRAME_SAMPLES :][: high - low]
        return np.stack([samples[number * POSITION_SAMPLES :][:HEARD_SAMPLES] for number in range(count)])

    def next_tokens(self) -> list[int]:
        """What the decoder is fed next. A step ends where the opening does, so that it can be kept."""
        if self.decoded >= self.prompt_length:
            return [self.token]
        stop = min(OPENING if self.decoded < OPENING else self.prompt_length, self.decoded + MAX_ROWS, self.encoded)
        return [BLANK if position else START for position in range(self.decoded, stop)]

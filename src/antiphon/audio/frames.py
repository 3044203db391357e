"""Cuts audio that arrives in any chunks into frames of one size."""

from collections import deque

import numpy as np

from antiphon.audio.pcm import EMPTY
from antiphon.core.events import Samples


class Framer:
    def __init__(self, frame_samples: int) -> None:
        self._size = frame_samples
        self._partial = EMPTY
        self.frames: deque[tuple[Samples, float]] = deque()  # each with the time at which it became complete

    def push(self, samples: Samples, now: float) -> None:
        joined = np.concatenate([self._partial, samples]) if self._partial.size else samples.copy()
        whole = joined.size - joined.size % self._size
        for first in range(0, whole, self._size):
            self.frames.append((joined[first : first + self._size], now))
        self._partial = joined[whole:]

    def pad(self, now: float) -> None:
        """Completes a partial frame with zeros."""
        self.push(np.zeros(-self._partial.size % self._size, np.float32), now)

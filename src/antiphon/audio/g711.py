"""The telephone network's two 8-bit codings, µ-law and A-law (ITU-T G.711)."""

import numpy as np
from numpy.typing import NDArray

from antiphon.core.events import Samples

SAMPLE_RATE = 8000


class Law:
    def __init__(self, levels: NDArray[np.int64]) -> None:
        """levels: the 16-bit value of each byte"""
        self._levels = (levels / 32768).astype(np.float32)
        self._order = np.argsort(self._levels, kind="stable").astype(np.uint8)
        ascending = self._levels[self._order]
        self._midpoints = (ascending[1:] + ascending[:-1]) / 2

    def decode(self, data: bytes) -> Samples:
        return self._levels[np.frombuffer(data, np.uint8)]

    def encode(self, samples: Samples) -> bytes:
        return self._order[np.searchsorted(self._midpoints, samples, "right")].tobytes()


def _mu_levels() -> NDArray[np.int64]:
    code = np.arange(256) ^ 0xFF
    magnitude = ((code & 15) * 8 + 132 << (code >> 4 & 7)) - 132
    return np.where(code & 128, -magnitude, magnitude)


def _a_levels() -> NDArray[np.int64]:
    code = np.arange(256) ^ 0x55
    exponent, step = code >> 4 & 7, (code & 15) * 16 + 8
    magnitude = np.where(exponent, step + 256 << np.maximum(exponent - 1, 0), step)
    return np.where(code & 128, magnitude, -magnitude)


MU_LAW, A_LAW = Law(_mu_levels()), Law(_a_levels())

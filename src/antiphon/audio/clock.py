"""Keeps decoded audio on its file's own clock, so that times in a transcript are those that a player shows."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Block = tuple[NDArray[np.float32], int]  # [channels, samples], and their rate

_JITTER_S = 0.05  # timestamps are rounded, and recorders write them late
_JUMP_S = 0.1
_MAX_GAP_S = 3600
_MAX_STRETCH = 0.01  # far more than two clocks drift apart, and too little to hear
_SILENCE_S = 0.25  # in one block


class Clock:
    """A late start or a gap becomes silence, and drift is stretched away. If time starts again, audio goes on."""

    def __init__(self, start_s: float, duration_s: float | None) -> None:
        self._zero_s = start_s  # the timestamp at which the audio so far would have begun
        self._end_s = duration_s or np.inf
        self._position_s = 0.0

    def blocks(self, samples: NDArray[np.float32], rate_hz: int, timestamp_s: float | None) -> Iterator[Block]:
        behind_s = 0 if timestamp_s is None else timestamp_s - self._zero_s - self._position_s
        is_gap = behind_s > (_JUMP_S if self._position_s else _JITTER_S)
        if is_gap and behind_s < min(_MAX_GAP_S, self._end_s):
            missing, piece = round(behind_s * rate_hz), round(_SILENCE_S * rate_hz)
            for at in range(0, missing, piece):
                yield np.zeros((len(samples), min(piece, missing - at)), np.float32), rate_hz
            self._position_s += missing / rate_hz
        elif abs(behind_s) > _JUMP_S:  # recordings that were joined, or a timestamp that cannot be true
            self._zero_s += behind_s
        elif abs(behind_s) > _JITTER_S:
            samples = _stretched(samples, 1 + np.sign(behind_s) * _MAX_STRETCH)
        self._position_s += samples.shape[1] / rate_hz
        yield samples, rate_hz


def _stretched(samples: NDArray[np.float32], factor: float) -> NDArray[np.float32]:
    count = samples.shape[1]
    places = np.linspace(0, count - 1, round(count * factor))
    return np.array([np.interp(places, np.arange(count), channel) for channel in samples], np.float32)

"""Tells whether a lane has time to spare for work that could be left out."""

import math

_MEMORY_S = 2.0
_SPARE_BELOW = 0.4  # of the lane's time. The voices' lanes and the front end need the same cores


class Busy:
    """The share of the last few seconds that went on live work. Files do not count, since they give way."""

    def __init__(self) -> None:
        self._share, self._at = 0.0, 0.0

    def add(self, seconds: float, now: float) -> None:
        self._share, self._at = self._share_at(now) + seconds / _MEMORY_S, now

    def has_time(self, now: float) -> bool:
        return self._share_at(now) < _SPARE_BELOW

    def _share_at(self, now: float) -> float:
        return self._share * math.exp(min(0, self._at - now) / _MEMORY_S)

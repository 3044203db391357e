"""Tells a machine that cannot keep up with its live work from one that is catching up after a stall."""

import math

from antiphon.engine.messages import Late

_WINDOW_S = 2.0
_STRAINED_S, _BEHIND_S = 0.5, 1.5
_RECOVERY = 0.02  # seconds of lateness made up in a second
_LEAST_EXCESS = 1e-3  # rounds up to one caller


class Lateness:
    """Watches the floor: the least that the latest stream was late by, over a whole window."""

    def __init__(self) -> None:
        self._started, self._floor_s, self._last_floor_s = -math.inf, 0.0, 0.0

    def note(self, now: float, late_s: float) -> Late | None:
        self._floor_s = min(self._floor_s, max(0, late_s))
        if (elapsed_s := now - self._started) < _WINDOW_S:
            return None
        before_s, floor_s = self._last_floor_s, self._floor_s
        self._started, self._floor_s, self._last_floor_s = now, max(0, late_s), floor_s
        if floor_s <= _STRAINED_S:
            return None
        # Lateness grows at the share of the work for which there is no time.
        growth = (floor_s - before_s) / elapsed_s
        if min(before_s, floor_s) <= _BEHIND_S or growth < -_RECOVERY:
            return Late(floor_s, 0)
        self._floor_s = self._last_floor_s = 0  # those that stay need time to show that they recover
        return Late(floor_s, min(max(growth, _LEAST_EXCESS), 1))

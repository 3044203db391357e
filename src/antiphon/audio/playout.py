"""The one playout clock: when a listener who plays audio as it comes will have run out. It is told the time."""

import math
from dataclasses import dataclass


@dataclass(slots=True)
class Playout:
    runs_dry: float = -math.inf  # on the clock that `now` is read from

    def add(self, seconds: float, now: float = -math.inf) -> None:
        """Audio that comes after a gap starts playing at `now`. Without it, the gap counts as time that was lost."""
        self.runs_dry = max(self.runs_dry, now) + seconds

    def stop(self, now: float) -> None:
        """What has not been played by now never will be."""
        self.runs_dry = min(self.runs_dry, now)

    def ahead_s(self, now: float) -> float:
        return max(0, self.runs_dry - now)

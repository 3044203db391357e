"""Reads a file's next passages beside the current one, so that a decoder step's weights serve them all.

Where a passage begins can depend on the words of the one before, so these are guesses. One is used only if exactly that
reading is then asked for, which leaves the text as it would have been.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple
from weakref import WeakValueDictionary

from antiphon.models.whisper.chunks import Request
from antiphon.models.whisper.decoding import Reading

MOST_AHEAD = 3


class Guess(NamedTuple):
    tape_origin: int
    request: Request
    language: str | None  # heard last before it


class Spares:
    """Slots of the caches that belong to no stream. One is free again once nothing holds its reading."""

    def __init__(self, slots: range) -> None:
        self._slots, self.users = slots, WeakValueDictionary[int, Reading]()

    def free(self) -> list[int]:
        return [slot for slot in self._slots if slot not in self.users]


class Ahead:
    """One stream's guesses. They use spare slots, and the stream's own while its current reading has another."""

    def __init__(self, slot: int, spares: Spares) -> None:
        self._slot, self._spares = slot, spares
        self.readings: dict[Guess, Reading] = {}

    def has_room(self, current: Reading) -> bool:
        return bool(self.readings or self._free(current))

    def plan(self, guesses: Sequence[Guess], current: Reading, begin: Callable[[Guess, int], Reading]) -> None:
        self.readings = {guess: self.readings[guess] for guess in guesses if guess in self.readings}
        for guess, slot in zip([own for own in guesses if own not in self.readings], self._free(current), strict=False):
            self.readings[guess] = self._begin(guess, slot, begin)

    def take(self, wanted: Guess, begin: Callable[[Guess, int], Reading]) -> Reading:
        """For a stream that has no current reading."""
        if wanted in self.readings:
            return self.readings.pop(wanted)
        if free := self._free(None):
            return self._begin(wanted, free[0], begin)
        self.readings = {guess: reading for guess, reading in self.readings.items() if reading.slot != self._slot}
        return self._begin(wanted, self._slot, begin)

    def _free(self, current: Reading | None) -> list[int]:
        uses_own = any(reading and reading.slot == self._slot for reading in (current, *self.readings.values()))
        return self._spares.free() if uses_own else [self._slot, *self._spares.free()]

    def _begin(self, guess: Guess, slot: int, begin: Callable[[Guess, int], Reading]) -> Reading:
        reading = begin(guess, slot)
        if slot != self._slot:
            self._spares.users[slot] = reading
        return reading

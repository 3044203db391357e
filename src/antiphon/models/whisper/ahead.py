"""Reads a file's next chunks beside the current one, so that a decoder step's weights serve them all.

Where a chunk begins can depend on the words of the one before, so these are guesses. One is used only if exactly that
decoding is then asked for, which leaves the text as it would have been.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple
from weakref import WeakValueDictionary

from antiphon.models.whisper.chunks import Chunker, Request
from antiphon.models.whisper.decoding import Decoding
from antiphon.models.whisper.language import Language

MOST_AHEAD = 7
_SLOTS_PER_DEFERRED = 3  # each one that is deferred makes the decoder's batch smaller


class Guess(NamedTuple):
    buffer_origin: int
    request: Request
    language: Language  # of the call before it


class Spares:
    """Slots of the caches that belong to no stream. One is free again once nothing holds its decoding."""

    def __init__(self, slots: range, has_background: bool) -> None:
        self._slots, self.users = slots, WeakValueDictionary[int, Decoding]()
        self.most_deferred = len(slots) // _SLOTS_PER_DEFERRED if has_background else 0

    def free(self) -> list[int]:
        return [slot for slot in self._slots if slot not in self.users]


class Ahead:
    """One stream's guesses. They use spare slots, and the stream's own while its current decoding has another."""

    def __init__(self, slot: int, spares: Spares) -> None:
        self._slot, self._spares = slot, spares
        self.decodings: dict[Guess, Decoding] = {}
        self._foreseen: list[Chunker] = []
        self._most_deferred = 0

    @property
    def deferred(self) -> list[Decoding]:
        """The last few are left for the background to encode, while the others are decoded."""
        if not self._most_deferred:
            return []
        unencoded = [own for own in self.decodings.values() if not own.encoded and own.slot != self._slot]
        return unencoded[-self._most_deferred :]

    def clear(self) -> None:
        self.decodings, self._foreseen = {}, []

    def foresee(self, chunker: Chunker, then_flush: bool) -> list[Request]:
        """Those that will follow its current request. If that was foreseen too, only the new audio is gone through."""
        places = [(own.buffer.origin_samples, own.request) for own in self._foreseen]
        place = chunker.buffer.origin_samples, chunker.request
        self._foreseen = later = self._foreseen[places.index(place) + 1 :] if place in places else []
        while len(later) < MOST_AHEAD and (ghost := [chunker, *later][-1].foresee(chunker.buffer, then_flush)):
            later.append(ghost)
        return [own.request for own in later if own.request]

    def has_room(self, current: Decoding) -> bool:
        return bool(self.decodings or self._free(current))

    def plan(self, guesses: Sequence[Guess], current: Decoding, begin: Callable[[Guess, int], Decoding]) -> None:
        self.decodings = {guess: self.decodings[guess] for guess in guesses if guess in self.decodings}
        for guess, slot in zip(
            [own for own in guesses if own not in self.decodings], self._free(current), strict=False
        ):
            self.decodings[guess] = self._begin(guess, slot, begin)
        # With slots to spare the file is near its end, and one batch of all that is left takes the fewest steps.
        self._most_deferred = 0 if self._free(current) else self._spares.most_deferred

    def take(self, wanted: Guess, begin: Callable[[Guess, int], Decoding]) -> Decoding:
        """For a stream that has no current decoding."""
        if wanted in self.decodings:
            return self.decodings.pop(wanted)
        if free := self._free(None):
            return self._begin(wanted, free[0], begin)
        self.decodings = {guess: decoding for guess, decoding in self.decodings.items() if decoding.slot != self._slot}
        return self._begin(wanted, self._slot, begin)

    def _free(self, current: Decoding | None) -> list[int]:
        uses_own = any(decoding and decoding.slot == self._slot for decoding in (current, *self.decodings.values()))
        return self._spares.free() if uses_own else [self._slot, *self._spares.free()]

    def _begin(self, guess: Guess, slot: int, begin: Callable[[Guess, int], Decoding]) -> Decoding:
        decoding = begin(guess, slot)
        if slot != self._slot:
            self._spares.users[slot] = decoding
        return decoding

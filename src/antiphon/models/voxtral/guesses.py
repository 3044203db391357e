"""What a decoder pass guesses of the tokens after the one that it is fed.

Text cannot be guessed, but between two words there are only blanks and then a marker. So the guesses are a tree: a row
of blanks, and beside each of the first few a word marker in its place.
"""

from typing import NamedTuple, Self

from antiphon.kernels.rows import Span
from antiphon.models.voxtral.config import BLANK, WORD

_FIRST_BLANKS = 2  # are likelier to save a pass than any marker is


class Guesses(NamedTuple):
    blanks: int = 0
    markers: int = 0  # the first follows no blank, the second one, and so on

    @classmethod
    def best(cls, rows: int, positions: int) -> Self:
        """For speech, in at most so many rows and over at most so many positions."""
        blanks = min(positions, rows, max(_FIRST_BLANKS, rows // 2))
        return cls(blanks, min(positions, rows - blanks))

    @property
    def tokens(self) -> list[int]:
        return [BLANK] * self.blanks + [WORD] * self.markers

    def spans(self, fed: Span) -> list[Span]:
        """A span for each makes its arithmetic that of a pass of its own, to the bit.

        The markers' keys are kept behind the blanks'.
        """
        blanks = [Span(fed.slot, 1, fed.end + 1 + n, fed.sinks) for n in range(self.blanks)]
        return blanks + [Span(fed.slot, 1, fed.end + 1 + n, fed.sinks, self.blanks) for n in range(self.markers)]

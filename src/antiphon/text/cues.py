"""Cuts a transcript into the cues of subtitles, and times them."""

import functools
import math
from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby, pairwise

from antiphon.core.errors import InputError
from antiphon.core.events import Transcript
from antiphon.core.inputs import check_range
from antiphon.text.phrases import Piece, pieces_of

_PAUSE_S = 1.5  # no cue stays up through a longer one
_EARLY_S = 0.5  # by which a cue may come before its speech, to be readable
_BRIEFEST_S = 0.02
# Costs, on the scale of `Piece.break_cost`.
_CUE_COST, _BRIEF_COST, _LINE_BREAK_SHARE, _UNEVEN_COST, _INNER_SENTENCE_COST = 2.0, 8.0, 0.6, 2.0, 1.5


@dataclass(frozen=True)
class CueLimits:
    line_chars: int = 42  # a full-width character counts as two
    lines: int = 2
    min_cue_s: float = 1.0
    max_cue_s: float = 7.0
    chars_per_s: float = 20.0

    def __post_init__(self) -> None:
        check_range("line_chars", self.line_chars, 10, 200)
        check_range("lines", self.lines, 1, 4)
        check_range("max_cue_s", self.max_cue_s, 1, 60)
        check_range("min_cue_s", self.min_cue_s, 0, self.max_cue_s)
        check_range("chars_per_s", self.chars_per_s, 1, 100)
        if self.lines % 1 or self.line_chars % 1:
            raise InputError("lines and line_chars must be whole numbers")


@dataclass(frozen=True)
class Cue:
    lines: tuple[str, ...]
    start_s: float
    end_s: float
    speaker: str | None


def cues_of(transcript: Transcript, limits: CueLimits, names_in_text: bool) -> list[Cue]:
    """With `names_in_text`, each change of speaker begins with the name."""
    cues: list[Cue] = []
    for speaker, segments in groupby((s for s in transcript.segments if s.text.strip()), lambda s: s.speaker):
        label = f"{speaker}: " if speaker and names_in_text else ""
        pieces = pieces_of(list(segments), transcript.language, label, int(limits.line_chars))
        cues += [replace(cue, speaker=speaker) for cue in _cut(pieces, limits)]
    return list(_timed(cues, limits, transcript.duration_s))


def _cut(pieces: Sequence[Piece], limits: CueLimits) -> list[Cue]:
    """The cheapest way to cut one speaker's words into cues and lines."""
    edges = [0, *accumulate(piece.width + piece.is_spaced for piece in pieces)]

    # Where the longest line that begins at each piece ends, and the longest cue.
    reach = [bisect(edges, edges[at] + own.is_spaced + limits.line_chars, at + 2) - 1 for at, own in enumerate(pieces)]
    reach.append(len(pieces))
    furthest = reach
    for _ in range(1, int(limits.lines)):
        furthest = [reach[end] for end in furthest]

    def line_cost(first: int, end: int) -> float:
        return _UNEVEN_COST * ((edges[end] - edges[first] - pieces[first].is_spaced) / limits.line_chars) ** 2

    def wrapped(first: int, end: int, lines: int) -> tuple[float, tuple[int, ...]]:
        """The cost, and where the lines begin and end."""
        if reach[first] >= end:
            return line_cost(first, end), (first, end)
        way = math.inf, tuple[int, ...]()
        for stop in range(reach[first], first, -1) if lines > 1 else ():
            cost, ends = rest(stop, end, lines - 1)
            if not ends:
                break
            cost += line_cost(first, stop) + _LINE_BREAK_SHARE * pieces[stop - 1].break_cost
            if cost < way[0]:
                way = cost, (first, *ends)
        return way

    rest = functools.lru_cache(1024)(wrapped)
    best: list[tuple[float, tuple[int, ...]]] = [(0.0, ())]  # for the pieces before each index: cost, and the last cue
    for end, last in enumerate(pieces, 1):
        following_s = pieces[end].start_s if end < len(pieces) else math.inf
        choice, inner = (math.inf, tuple[int, ...]()), 0.0
        for first in reversed(range(end)):
            if first < end - 1:
                pause_s = pieces[first + 1].start_s - pieces[first].end_s
                if last.end_s - pieces[first].start_s > limits.max_cue_s or pause_s > _PAUSE_S or furthest[first] < end:
                    break
                inner += _INNER_SENTENCE_COST * (pieces[first].break_cost == 0)
            shortfall = max(0, 1 - (following_s - pieces[first].start_s) / max(limits.min_cue_s, _BRIEFEST_S))
            cost = best[first][0] + _CUE_COST + last.break_cost + inner + _BRIEF_COST * math.sqrt(shortfall)
            if cost < choice[0]:  # wrapping is the slow part
                wrapping, ends = wrapped(first, end, int(limits.lines))
                choice = min(choice, (cost + wrapping, ends))
        best.append(choice)

    cues, end = [], len(pieces)
    while end:
        ends = best[end][1]
        lines = ("".join(piece.text for piece in pieces[start:stop]).strip() for start, stop in pairwise(ends))
        cues.append(Cue(tuple(lines), pieces[ends[0]].start_s, pieces[end - 1].end_s, None))
        end = ends[0]
    return cues[::-1]


def _timed(cues: Sequence[Cue], limits: CueLimits, duration_s: float) -> Iterator[Cue]:
    """A cue that is too brief stays up into the pause after it, then comes up early, and then delays the next."""
    free_s = 0.0
    for cue, following_s in zip(cues, [*(cue.start_s for cue in cues[1:]), math.inf], strict=False):
        needed_s = min(limits.max_cue_s, max(limits.min_cue_s, len("".join(cue.lines)) / limits.chars_per_s))
        start_s = max(cue.start_s, free_s)
        end_s = min(max(cue.end_s, start_s + needed_s), following_s, max(duration_s, cue.end_s))
        start_s = max(min(start_s, end_s - needed_s), cue.start_s - _EARLY_S, free_s)
        # One that is talked over keeps the time that it takes to read.
        end_s = max(end_s, min(start_s + needed_s, cue.end_s), start_s + max(limits.min_cue_s, _BRIEFEST_S))
        free_s = min(end_s, start_s + limits.max_cue_s)
        yield replace(cue, start_s=start_s, end_s=free_s)

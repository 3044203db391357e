"""Which words of a spoken reply fall where in its audio."""

import unicodedata
from itertools import pairwise

import numpy as np

from antiphon.core.events import Samples

_CHARS_PER_S = 14  # an unhurried voice, so that a guess keeps a word too few and not one too many
_HELD_BACK_S = 0.005  # of a clause's end, by the resampler, until more audio follows
_QUIET, _PAUSE_S = 0.02, 0.05


class Timeline:
    """A voice tells where each clause starts. Its characters are taken to be evenly spaced, up to its pause."""

    def __init__(self, speed: float = 1.0) -> None:
        self.is_whole = False  # until then, more audio of the last clause may come
        self._text, self._audio_s, self._speed = "", 0.0, speed
        self._starts: list[tuple[float, int]] = []  # seconds of audio, characters of text
        self._pauses_s: list[float] = []  # the silence at the end of each clause

    def add(self, text: str, audio_s: float, samples: Samples | None = None) -> None:
        """A piece of audio as the voice made it, and the clause that starts with it, if one does."""
        if text:
            self._starts.append((self._audio_s, len(self._text)))
            self._pauses_s.append(0)
        if samples is not None and samples.size and self._pauses_s:
            loud = np.flatnonzero(np.abs(samples) > _QUIET)
            self._pauses_s[-1] = (
                audio_s * (1 - (loud[-1] + 1) / samples.size) if loud.size else self._pauses_s[-1] + audio_s
            )
        self._text += text
        self._audio_s += audio_s

    def end_at(self, audio_s: float) -> None:
        """All of it has been handed out, and came to this. A change of pace is not exact."""
        self._audio_s = audio_s

    def words_until(self, played_s: float) -> str:
        clauses = pairwise([*self._starts, (self._end_s(), len(self._text))])
        for ((start_s, start), (next_s, end)), pause_s in zip(clauses, self._pauses_s, strict=True):
            end_s = max(start_s + 2 * _HELD_BACK_S, next_s - pause_s) if pause_s else next_s
            if played_s < end_s - _HELD_BACK_S:
                cut = start + int((end - start) * max(0, played_s - start_s) / max(end_s - start_s, 1e-9))
                while cut > start and not _ends_word(self._text[cut - 1 : cut + 1]):
                    cut -= 1
                return self._text[:cut].rstrip()
        return self._text

    def _end_s(self) -> float:
        if self.is_whole or not self._starts:
            return self._audio_s
        start_s, start = self._starts[-1]
        weight = sum(3 if _is_ideograph(char) else 1 for char in self._text[start:])
        guess_s = weight / (_CHARS_PER_S * self._speed)
        has_ended = (
            self._pauses_s[-1] >= _PAUSE_S and self._audio_s - start_s > guess_s / 2
        )  # no voice is twice as quick
        return self._audio_s if has_ended else max(self._audio_s, start_s + guess_s)


def _ends_word(pair: str) -> bool:
    return pair[-1].isspace() or _is_ideograph(pair[0])


def _is_ideograph(char: str) -> bool:
    """Or kana: scripts that put no space between words."""
    return unicodedata.east_asian_width(char) == "W"

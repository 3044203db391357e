"""The places at which a line of subtitles may end, and how well it reads if it does."""

import difflib
import functools
import math
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import budoux
import numpy as np
import regex

from antiphon.core.events import Segment

_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]")
# A letter with its marks, and with the punctuation that must not begin or end a line.
_UNBREAKABLE = regex.compile(r"[\p{lb=OP}เ-ไເ-ໄ]*\X[\p{lb=CL}\p{lb=CP}\p{lb=EX}\p{lb=IS}\p{lb=NS}\p{lb=CJ}\p{lb=BA}]*")
_WORD = regex.compile(r" ?[^ ]+(?: [\p{STerm}:;»]+(?![^ ]))*")  # French puts a space before some marks
_SENTENCE_END = regex.compile(r"[\p{STerm}…][\p{Pe}\p{Pf}\"']*$")
_CLAUSE_END = regex.compile(r"[\p{Term}—–][\p{Pe}\p{Pf}\"']*$")
_TITLE = regex.compile(r"(?:Mr|Mrs|Ms|Dr|Prof|St|Sr|Sra|Mme|\p{Lu})\.")
_LEADING_WORDS = {  # which belong with what follows them: first those that open a phrase, then articles and the like
    "en": (
        "and but or because that which who when while if so to of in on at for with from by as than",
        "a an the my your his its our their very",
    ),
    "de": ("und aber oder weil dass wenn zu von in im auf mit für aus bei nach", "der die das den dem des ein eine"),
    "es": ("y pero o porque que cuando si a de del en con para por", "el la los las un una su sus mi"),
    "fr": ("et mais ou que qui quand si à de du dans sur avec pour par", "le la les un une des son sa ses mon ma"),
    "it": ("e ma o perché che quando se a di da in con per su", "il lo la i gli le un una"),
    "nl": ("en maar of omdat dat als te van in op met voor", "de het een"),
    "pt": ("e mas ou porque que quando se de do da em com para por", "o a os as um uma seu sua"),
}
_AFTER_CLAUSE, _BEFORE_PHRASE, _ANYWHERE, _IN_PHRASE = 1.0, 3.0, 5.0, 15.0  # a sentence's end costs nothing
_PAUSE_S = 0.3  # is as good a place as a comma


class Piece(NamedTuple):
    """What stays on one line: a word, or a phrase of a script without spaces."""

    text: str  # with its leading space if it has one
    start_s: float
    end_s: float
    width: int  # without that space
    break_cost: float  # of ending a line after it

    @property
    def is_spaced(self) -> bool:
        return self.text.startswith(" ")


def pieces_of(segments: Sequence[Segment], language: str | None, label: str, max_width: int) -> list[Piece]:
    """One speaker's segments, after a label."""
    timed: list[tuple[str, float, float]] = []
    for segment in segments:
        text = " ".join(regex.sub(r"[\p{Cc}\p{Cs}]", " ", ("" if timed else label) + segment.text).split())
        if timed and text and (segment.text[0].isspace() or not _UNSPACED.search(timed[-1][0] + text[0])):
            text = f" {text}"
        times, at = _letter_times(text, segment), 0
        for part in _parts(text, language, max_width):
            letters = len(part.replace(" ", ""))
            start_s = max(times[at][0], timed[-1][1] if timed else 0)
            timed.append((part, start_s, max(start_s, times[at + letters - 1][1])))
            at += letters
    opening, clinging = (set(words.split()) for words in _LEADING_WORDS.get(language or "en", ("", "")))
    pieces = []
    for (text, start_s, end_s), (following, following_s, _) in pairwise([*timed, ("", math.inf, math.inf)]):
        word = text.strip()
        if _TITLE.fullmatch(word) or word == label.strip() or word.lower() in opening | clinging:
            cost = _IN_PHRASE
        elif _SENTENCE_END.search(word):
            cost = 0
        elif _CLAUSE_END.search(word) or following_s - end_s >= _PAUSE_S:
            cost = _AFTER_CLAUSE
        else:
            opens = following.strip().lower() in opening or (following[:1] == " " and _UNSPACED.search(word))
            cost = _BEFORE_PHRASE if opens else _ANYWHERE
        pieces.append(Piece(text, start_s, end_s, width(word), cost))
    return pieces


def width(text: str) -> int:
    """Full-width characters count as two, and marks that sit on a letter as none."""
    if text.isascii():
        return len(text)
    seen = (char for char in text if unicodedata.category(char) not in ("Mn", "Me", "Cf"))
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in seen)


def _parts(text: str, language: str | None, max_width: int) -> Iterator[str]:
    for spaced in _WORD.findall(text):
        word, space = spaced.lstrip(), " " * spaced.startswith(" ")
        if width(word) <= max_width and not _UNSPACED.search(word):
            yield spaced
            continue
        phrases = _parser(word, language).parse(word) if _UNSPACED.search(word) else []
        starts, at, held = set(np.cumsum([len(phrase) for phrase in phrases])), 0, ""
        for unit in _UNBREAKABLE.findall(word):
            has_no_model = regex.match(r"[\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]", unit)
            if held.strip() and (at in starts or has_no_model or width(held + unit) > max_width):
                yield space + held.rstrip()
                held, space = "", " " * held.endswith(" ")
            held, at = held + unit, at + len(unit)
        yield space + held


def _parser(text: str, language: str | None) -> budoux.Parser:
    is_japanese = language == "ja" or regex.search(r"[\p{Hiragana}\p{Katakana}]", text)
    return _loaded("thai" if regex.search(r"\p{Thai}", text) else "japanese" if is_japanese else "simplified_chinese")


@functools.cache
def _loaded(language: str) -> budoux.Parser:
    return getattr(budoux, f"load_default_{language}_parser")()


def _letter_times(text: str, segment: Segment) -> list[tuple[float, float]]:
    """The start and end of each character but the spaces. Those that no word has, as in a correction, share a gap."""
    letters, heard = text.replace(" ", ""), ""
    known: list[tuple[float, float]] = []
    for word in segment.words:
        heard += (own := "".join(word.text.split()))
        known += _shared(word.start_s, word.end_s, len(own))
    if letters == heard:
        return known
    times: list[tuple[float, float]] = []
    for at, known_at, size in difflib.SequenceMatcher(None, letters, heard).get_matching_blocks():
        start_s, end_s = times[-1][1] if times else segment.start_s, known[known_at][0] if size else segment.end_s
        times += _shared(start_s, max(start_s, end_s), at - len(times)) + known[known_at : known_at + size]
    return times


def _shared(start_s: float, end_s: float, count: int) -> list[tuple[float, float]]:
    return list(pairwise([start_s + (end_s - start_s) * at / count for at in range(count)] + [end_s]))

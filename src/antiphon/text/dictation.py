"""Numbers and spellings that are dictated in groups. Transcribers write each group in another way."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_NAMES = "zero one two three four five six seven eight nine oh"
_DIGIT_NAMES = dict(zip(_NAMES.split(), "01234567890", strict=True))
_NAME = rf"(?i:{'|'.join(_DIGIT_NAMES)})"
# Not part of a word, a sum, a time or a decimal.
_START, _END = r"(?<![\w$€£'’/])(?<!\w[-.,:])", r"(?![\w%'’/]|[-.,:]\w)"
_GAP = r"(?:\.\.\.|[,.…]| ?[-–])? "
_DIGITS, _LETTERS = rf"(?:\d+|{_NAME})(?:-(?:\d+|{_NAME}))*+", r"[A-Z](?:[-.][A-Z])*+"
_RUN = re.compile(rf"{_START}(?:{_DIGITS}{_END}(?:{_GAP}{_DIGITS}{_END})*|{_LETTERS}{_END}(?:{_GAP}{_LETTERS}{_END})*)")
_PART = re.compile(rf"\d+|{_NAME}|[A-Z]")
_LEAST_SINGLES, _LEAST_DIGITS = 3, 6  # less is seldom dictated: "one, two", "I, I", "10, 20"


class Edit(NamedTuple):
    start: int
    end: int
    text: str


def edits(text: str, start: int = 0) -> Iterator[Edit]:
    """Digits that were said one by one are joined, and hyphens go between groups: 715-139-0787, S-M-I-T-H."""
    for run in _RUN.finditer(text, start):
        parts = [_DIGIT_NAMES.get(part.lower(), part) for part in _PART.findall(run[0])]
        if parts[0].isalpha():
            written = "-".join(parts) if len(parts) >= _LEAST_SINGLES and set(parts) != {"I"} else run[0]
        else:
            written = re.sub(r"\b\d(?:-\d\b)+", lambda singles: singles[0].replace("-", ""), "-".join(parts))
            is_dictated = (
                sum(len(part) == 1 for part in parts) >= _LEAST_SINGLES or len("".join(parts)) >= _LEAST_DIGITS
            )
            written = written if is_dictated and (" " in run[0] or "-" not in written) else run[0]
        if written != run[0]:
            yield Edit(*run.span(), written)


def open_run(text: str, start: int = 0) -> re.Match[str] | None:
    """The digits or letters that the text ends in, which more may join."""
    *_, last = None, *_RUN.finditer(text, start)
    return last if last and not text[last.end() :].strip(" .,…-–") else None


def is_dictating(text: str) -> bool:
    """One digit or one letter is more often a whole answer."""
    run = open_run(text, max(0, len(text) - 200))
    return run is not None and (len(_PART.findall(run[0])) > 1 or (run[0].isdecimal() and len(run[0]) > 1))

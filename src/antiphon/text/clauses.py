"""Cuts text that arrives piece by piece into clauses or sentences for a voice. The cuts do not depend on the pieces."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from antiphon.text import ssml

MAX_CHARS = 200
MAX_SENTENCE_BYTES = 300  # about 20 s of speech
# A comma ends a clause this long. The first is short, since the listener is waiting for it.
_FIRST_CHARS, _LATER_CHARS = 12, 50
# A mark counts once what follows it is known: "3." may go on as "3.14", and a line in the next.
_BOUNDARY = re.compile(
    rf"""(?P<label>:|(?<=\b[Nn]o)\.|(?<=\b[Ee]xt)\.)\**\s(?=[\s*`#]*+(?P<value>\d++[.)]?+.|\D))
    |(?!:\**\s|(?<=\b[Nn]o)\.\**\s|(?<=\b[Ee]xt)\.\**\s)(?P<mark>[.!?…,;:—؟،।]+)["'”’)\]*]*(?:\s|(?=</))
    |(?P<wide_mark>[。！？，、；：]+)[」』”）]*(?=[^。！？，、；：」』”）])
    |\n(?=[ \t]*+(?P<next_line>\d++[.)]?+.|\D))
    |(?P<pause>{ssml.BREAK})""",
    re.VERBOSE | re.DOTALL,
)
_TITLES = "Mr|Mrs|Ms|Dr|Prof|St|Jr|Sr|Mt|Rev|Gen|Gov|Sen|Capt|Lt|Sgt"
_MONTHS = "Jan|Feb|Mar|Apr|Jun|Jul|Aug|Sept?|Oct|Nov|Dec"
# What a mark does not end: "Dr. Lee", "J. K. Rowling", "e.g. this", "1. First", "May 3, 2024" and "&amp; so".
_GOES_ON = {
    ".": re.compile(
        rf"(?:\b(?:{_TITLES}|{_MONTHS}|Fig|vs|approx|(?<!°)[A-HJ-Z])|\b[a-zA-Z]\.[a-zA-Z]|(?m:^)[\s#*]*\d+)\Z"
    ),
    ",": re.compile(rf"\b(?:{_MONTHS}|May)[a-z]*\.? \d\d?(?:st|nd|rd|th)?$"),
    ";": re.compile(r"&#?\w+$"),
}
_LOOK_BACK_CHARS = 24
_UNFINISHED = re.compile(rf"{ssml.UNFINISHED}|\[\d[\d,; –-]*\Z")  # a tag, or a list of sources
_SOFT_MARKS = ",;:—،，、；："
_BLOCK_START = re.compile(r"[-+*•>#|`~\r\n]|\d\d?[.)]\s")
_WRAPPED_BYTES = 40  # a title or an item is seldom this long
_NEEDS_MORE = re.compile(r"(?:\w[-‐\u00ad]|\b(?:an?|the|of|to|in|on|at|by|for|from|with|and|or|is|was|are))$")


class _Boundary(NamedTuple):
    before: str
    kind: Literal["clause", "sentence", "pause"]  # what it ends; a pause is cut off however little is before it
    end: int  # where the next part starts


def clause_length(text: str, first: bool) -> int:
    """The length of the clause that `text` starts with, or 0 if it may not be complete yet."""
    for before, kind, end in _boundaries(text, MAX_CHARS):
        if kind != "clause" or len(before) >= (_FIRST_CHARS if first else _LATER_CHARS):
            return end
    return 0 if len(text) < MAX_CHARS else _at_a_space(text, MAX_CHARS)


def sentence_length(text: str, min_bytes: int = 0) -> int:
    """The same for whole sentences. Size is counted in UTF-8, where an ideograph weighs what it takes to say."""
    limit = len(text[:MAX_SENTENCE_BYTES].encode()[:MAX_SENTENCE_BYTES].decode(errors="ignore"))
    last_end = 0
    for before, kind, last_end in _boundaries(text, limit):
        if kind == "pause" or (kind == "sentence" and len(before.encode()) >= min_bytes):
            return last_end
    return 0 if len(text) <= limit else last_end or _at_a_space(text, limit)


def _boundaries(text: str, limit: int) -> Iterator[_Boundary]:
    for found in _BOUNDARY.finditer(text, 0, limit):
        mark, before = found["label"] or found["mark"] or found["wide_mark"], text[: found.start()]
        if found["pause"]:
            yield _Boundary(before, "pause", found.start() if before.strip() else found.end())
        elif before.strip() and not _goes_on(before, mark, found) and not _UNFINISHED.search(before):
            yield _Boundary(before, "clause" if mark and mark[-1] in _SOFT_MARKS else "sentence", found.end())


def _goes_on(before: str, mark: str | None, found: re.Match[str]) -> bool:
    if mark is None:
        return _is_wrapped(before.rpartition("\n")[2].strip(), found["next_line"])
    if found["label"]:  # it tells how its number is read, as in "Your code is: 4829"
        return found["value"][0].isdecimal() and not _BLOCK_START.match(found["value"])
    return mark in _GOES_ON and bool(_GOES_ON[mark].search(before, max(0, len(before) - _LOOK_BACK_CHARS)))


def _is_wrapped(line: str, next_line: str) -> bool:
    """Whether a line without a mark at its end ended only because it was full."""
    if not line or _BLOCK_START.match(next_line) or line.startswith(("#", "|", "```", "~~~")):
        return False
    if next_line[0].islower() or line[0].islower() or _NEEDS_MORE.search(line):
        return True
    return len(line.encode()) >= _WRAPPED_BYTES and not _BLOCK_START.match(line) and not line.istitle()


def _at_a_space(text: str, limit: int) -> int:
    cut = text.rfind(" ", 1, limit) + 1 or limit
    return (tag.start() or cut) if (tag := _UNFINISHED.search(text, 0, cut)) else cut

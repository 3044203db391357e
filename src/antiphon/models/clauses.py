"""Cuts text that arrives piece by piece into clauses for a voice. The cuts do not depend on the pieces."""

import re
import unicodedata

MAX_CHARS = 200
# A comma ends a clause this long. The first is short, since the listener is waiting for it.
_FIRST_CHARS, _LATER_CHARS = 12, 50
# A mark counts once the character after it is known: "3." may go on as "3.14".
_BOUNDARY = re.compile(
    r"""([.!?…,;:—؟،।]+)["'”’)\]*]*\s|([。！？，、；：]+)[」』”）]*(?=[^。！？，、；：」』”）])|\n"""
)
_ABBREVIATION = re.compile(r"(?:\b(?:Mr|Mrs|Ms|Dr|Prof|St|Jr|Sr|Mt|vs|[A-HJ-Z])|\b[a-zA-Z]\.[a-zA-Z]|^\s*\d+)$")
_SOFT_MARKS = ",;:—،，、；："
_SILENT = re.compile("\x1b\\[[0-9;]*m|[*`\u200d\u20e3\ufe0f]")  # terminal colours, emphasis and emoji glue


def clause_length(text: str, first: bool) -> int:
    """The length of the clause that `text` starts with, or 0 if it may not be complete yet."""
    for boundary in _BOUNDARY.finditer(text, 0, MAX_CHARS):
        mark, before = boundary[1] or boundary[2] or "\n", text[: boundary.start()]
        if mark == "." and _ABBREVIATION.search(before):
            continue
        if before.strip() and (mark[-1] not in _SOFT_MARKS or len(before) >= (_FIRST_CHARS if first else _LATER_CHARS)):
            return boundary.end()
    if len(text) < MAX_CHARS:
        return 0
    return text.rfind(" ", 1, MAX_CHARS) + 1 or MAX_CHARS


def speakable(text: str) -> str:
    """Without emoji, emphasis marks and control characters. Empty if no letter or digit is left."""
    kept = "".join(_spelled(char) if _is_picture_or_control(char) else char for char in _SILENT.sub("", text))
    return " ".join(unicodedata.normalize("NFC", kept).split()) if any(map(str.isalnum, kept)) else ""


def _spelled(char: str) -> str:
    """Units such as ㎏ are pictures of letters."""
    plain = unicodedata.normalize("NFKC", char)
    return plain if plain != char else " "


def _is_picture_or_control(char: str) -> bool:
    category = unicodedata.category(char)
    return category in ("Cc", "Cs", "Co", "Cn") or (category in ("So", "Sk") and char >= "\u2190") or char == "\ufeff"

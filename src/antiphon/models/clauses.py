"""Cuts text that arrives piece by piece into clauses or sentences for a voice. The cuts do not depend on the pieces."""

import re
import unicodedata
from collections.abc import Iterator

MAX_CHARS = 200
MAX_SENTENCE_BYTES = 300  # about 20 s of speech
# A comma ends a clause this long. The first is short, since the listener is waiting for it.
_FIRST_CHARS, _LATER_CHARS = 12, 50
# A mark counts once the character after it is known: "3." may go on as "3.14".
_BOUNDARY = re.compile(
    r"""([.!?…,;:—؟،।]+)["'”’)\]*]*\s|([。！？，、；：]+)[」』”）]*(?=[^。！？，、；：」』”）])|\n"""
)
_TITLES = "Mr|Mrs|Ms|Dr|Prof|St|Jr|Sr|Mt|Rev|Gen|Gov|Sen|Capt|Lt|Sgt"
_MONTHS = "Jan|Feb|Mar|Apr|Jun|Jul|Aug|Sept?|Oct|Nov|Dec"
# What a mark does not end: "Dr. Lee", "J. K. Rowling", "e.g. this", "1. First" and "May 3, 2024".
_GOES_ON = {
    ".": re.compile(rf"(?:\b(?:{_TITLES}|{_MONTHS}|Fig|vs|approx|(?<!°)[A-HJ-Z])|\b[a-zA-Z]\.[a-zA-Z]|^[\s#*]*\d+)$"),
    ",": re.compile(rf"\b(?:{_MONTHS}|May)[a-z]*\.? \d\d?(?:st|nd|rd|th)?$"),
}
_SOFT_MARKS = ",;:—،，、；："
_SITE = r"[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)*"
_PATH = r"(?:(?=[:/?#>])[!-~]*[A-Za-z0-9/=#_>-])?"  # the punctuation after it is the sentence's
# In order. A clause may hold only one end of a link or of emphasis, so no rule needs both.
_MARKUP = [
    (re.compile(pattern, re.MULTILINE), replacement)
    for pattern, replacement in [
        ("\x1b\\[[0-9;]*m|[\u200d\u20e3\ufe0f\U000e0020-\U000e007f]", ""),  # terminal colours and emoji glue
        (r"^[ \t]*(?:```|~~~)[\w+#-]*[ \t]*$", ""),  # a code fence and its language
        (r"\]\((?:[^\s()]|\([^\s()]*\))*(?: \"[^\"]*\")?(?:\)|$)", ""),  # a link's target
        # Of an address, only the site is worth hearing.
        (rf"<?(?:https?://(?:[^\s/@]*@)?(?:www\.)?|\bwww\.)({_SITE}){_PATH}", r"\1"),
        (r"\A(?=[!-~]{24})[!-~]*[=&%][!-~]*[=&%][!-~]*", ""),  # the rest of one that was longer than a clause
        (r"</?(?:b|i|u|p|br|em|strong|code|sub|sup|ul|ol|li) ?/?>", " "),
        (r"^[ \t]*(?:(?:#{1,6}|[-+*•]|\[[ xX]\])[ \t]+|>+[ \t]+)+", ""),  # headings, lists and quotations
        (r"(?<=\d)( ?)\*\1(?=\d)", " × "),
        (r"\\(?=[^\w\s])|\[\^\w+\]|!?\[|[]*`]|~~", ""),  # escapes, footnotes, brackets and emphasis
        (r"^[ \t]*\||\|[ \t]*$|(?<![^\W_])_+|_+(?![^\W_])", ""),
        (r"[ \t]*\|[ \t]*", ", "),  # between a table's cells
        (r"_+|[-=#]{3,}|•", " "),
    ]
]


def clause_length(text: str, first: bool) -> int:
    """The length of the clause that `text` starts with, or 0 if it may not be complete yet."""
    for before, is_soft, end in _boundaries(text, MAX_CHARS):
        if not is_soft or len(before) >= (_FIRST_CHARS if first else _LATER_CHARS):
            return end
    return 0 if len(text) < MAX_CHARS else _at_a_space(text, MAX_CHARS)


def sentence_length(text: str, min_bytes: int = 0) -> int:
    """The same for whole sentences. Size is counted in UTF-8, where an ideograph weighs what it takes to say."""
    limit = len(text[:MAX_SENTENCE_BYTES].encode()[:MAX_SENTENCE_BYTES].decode(errors="ignore"))
    last_end = 0
    for before, is_soft, last_end in _boundaries(text, limit):
        if not is_soft and len(before.encode()) >= min_bytes:
            return last_end
    return 0 if len(text) <= limit else last_end or _at_a_space(text, limit)


def _boundaries(text: str, limit: int) -> Iterator[tuple[str, bool, int]]:
    """The text before each mark, whether the sentence goes on after it, and where the next part starts."""
    for boundary in _BOUNDARY.finditer(text, 0, limit):
        mark, before = boundary[1] or boundary[2] or "\n", text[: boundary.start()]
        if before.strip() and not (mark in _GOES_ON and _GOES_ON[mark].search(before)):
            yield before, mark[-1] in _SOFT_MARKS, boundary.end()


def _at_a_space(text: str, limit: int) -> int:
    return text.rfind(" ", 1, limit) + 1 or limit


def speakable(text: str) -> str:
    """In any language: without Markdown, emoji and control characters. Empty if no letter or digit is left."""
    for pattern, replacement in _MARKUP:
        text = pattern.sub(replacement, text)
    kept = "".join(_spelled(char) if _is_picture_or_control(char) else char for char in text)
    return " ".join(unicodedata.normalize("NFC", kept).split()) if any(map(str.isalnum, kept)) else ""


def _spelled(char: str) -> str:
    """Units such as ㎏ are pictures of letters."""
    plain = unicodedata.normalize("NFKC", char)
    return plain if plain != char else " "


def _is_picture_or_control(char: str) -> bool:
    category = unicodedata.category(char)
    return category in ("Cc", "Cs", "Co", "Cn") or (category in ("So", "Sk") and char >= "\u2190") or char == "\ufeff"

"""Takes out of a text what is only there for the eye, in any language."""

import html
import re
import unicodedata

from antiphon.text import ssml

_GONE = "\0"  # where markup was, until it is known whether that kept two words apart
_SITE = r"[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)*"
_PATH = r"(?:(?=[:/?#>])[!-~]*[A-Za-z0-9/=#_>-])?"  # the punctuation after it is the sentence's
_SOURCE = (
    r"\[{1,2}(?:\d{1,3}(?:[,;–-] ?\d{1,3})*|citation needed|note \d+)\]{1,2}(?:\([^\s()]*\))?|【[^【】]*†[^【】]*】"
)
# In order. A clause may hold only one end of a link or of emphasis, so no rule needs both.
_MARKUP = [
    (re.compile(pattern, re.MULTILINE), replacement)
    for pattern, replacement in [
        ("\x1b\\[[0-9;]*m|[\u200d\ufe0f\U000e0020-\U000e007f]", ""),  # terminal colours and emoji glue
        (r"^[ \t]*(?:```|~~~)[\w+#-]*[ \t]*$", ""),  # a code fence and its language
        (r"(?i)\b(press|dial|enter|type|choose|select|option|key|step) \[(\d+)\]", r"\1 \2"),  # these are no sources
        (rf"[ \t]*(?:{_SOURCE})|(?<=[a-z.,])\[[a-z]\](?!\()|(?:(?<=[a-z]{{4}})|(?<=[a-z][.,]))[¹²³⁰⁴-⁹]+", _GONE),
        (r"\]\((?:[^\s()]|\([^\s()]*\))*(?: \"[^\"]*\")?(?:\)|$)", _GONE),  # a link's target
        # Of an address, only the site is worth hearing.
        (rf"<?(?:https?://(?:[^\s/@]*@)?(?:www\.)?|\bwww\.)({_SITE}){_PATH}", r"\1"),
        (r"\A(?=[!-~]{24})(?!\S*&#?\w+;)(?:[^\s=&%]*+[=&%]){2}[!-~]*", ""),  # the rest of one that outran a clause
        (r"</?(?:a|b|i|u|br|hr|em|strong|code|sup|ul|ol|li|div|span|h[1-6])(?: [a-z-]+=[^<>]*)? ?/?>", " "),
        # Headings, lists and quotations. Before a number, ">" compares.
        (r"^[ \t]*(?:(?:#{1,6}|[-+*•]|\[[ xX]\])[ \t]+|>+[ \t]++(?![$£€]?\d))+", ""),
        (r"(?<=\d)( ?)\*\1(?=\d)", " × "),
        (r"\\(?=[^\w\s])|\[\^\w+\]|!?\[|[]*`™®]|~~", _GONE),  # escapes, footnotes, brackets and emphasis
        (r"^[ \t]*\||\|[ \t]*$|(?<![^\W_])_+|_+(?![^\W_])", _GONE),
        (r"[ \t]*\|[ \t]*", ", "),  # between a table's cells
        (r"_+|[-=#]{3,}|[•\u20e3]", " "),
        (rf"(?<=[^\W_]){_GONE}+(?=[^\W_])|(?<=\d[.,]){_GONE}+(?=\d)|(?<=\d){_GONE}+(?=[.,]\d)", " "),
        (f"[{_GONE}\u00ad\u2060]", ""),  # with soft hyphens and word joiners
    ]
]
_ENTITY = re.compile(r"&(?:[A-Za-z][A-Za-z0-9]{1,30}|#[0-9]{1,7}|#[xX][0-9A-Fa-f]{1,6});")
_BROKEN_WORD = re.compile(r"(?<=[^\W_])([-‐\u00ad])[ \t]*\n[ \t]*(?=([^\W_]))")
_PLAIN = {"‐": "-", "‑": "-", "\u200b": " ", "\ufeff": " "}


def speakable(text: str) -> str:
    """Without markup, emoji and control characters, and in plain letters. Empty if no letter or digit is left."""
    text = ssml.without_tags(_unwrapped(text.replace(_GONE, " ").replace("\r\n", "\n")), _GONE)
    for pattern, replacement in _MARKUP:
        text = pattern.sub(replacement, text)
    kept = "".join(map(_plain, _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)))
    return " ".join(unicodedata.normalize("NFC", kept).split()) if any(map(str.isalnum, kept)) else ""


def _unwrapped(text: str) -> str:
    """Lines of a word each are a list, which keeps its pauses."""
    text = _BROKEN_WORD.sub(lambda broken: "" if broken[2].islower() else broken[1], text)
    lines = text.strip().split("\n")
    return ",\n".join(lines) if len(lines) > 2 and all(line.strip().isalpha() for line in lines) else text


def _plain(char: str) -> str:
    """Ligatures, styled letters and units such as ㎏ are other forms of plain ones. Powers and fractions are not."""
    category = unicodedata.category(char)
    if char in _PLAIN or category in ("Cc", "Cs", "Co", "Cn"):
        return _PLAIN.get(char, " ")
    if char < "\u0100":
        return char
    plain = unicodedata.normalize("NFKC", char)
    if category in ("So", "Sk") and char >= "\u2190":
        return plain if plain != char else " "
    if category == "No":
        return f" {plain} " if char >= "①" else char
    if category[0] in "LNS" and plain != char and (plain.isascii() or char >= "\ufb00" or char in "℃℉"):
        return plain
    small_capital = re.fullmatch("LATIN LETTER SMALL CAPITAL ([A-Z])", unicodedata.name(char, ""))
    return small_capital[1].lower() if small_capital else char

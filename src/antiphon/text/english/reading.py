"""Writes out what a voice would misread. The narrowest rules go first, and each leaves words for the next to skip."""

import re
import unicodedata
from collections.abc import Callable

from antiphon.text.english.amounts import UNIT, UNITS, amounts
from antiphon.text.english.calendar import dates_and_times, years
from antiphon.text.english.identifiers import identifiers
from antiphon.text.english.letters import letters, with_a_respelled
from antiphon.text.english.numbers import NUMBER, cardinal, fraction, ordinal

Rule = tuple[str, str | Callable[[re.Match[str]], str]]

_SHORT = {
    "Dr": "Doctor",
    "Mr": "Mister",
    "Mrs": "Missus",
    "Prof": "Professor",
    "Ms": "Miz",
    "Jr": "Junior",
    "Sr": "Senior",
    "w/": "with",
    "w/o": "without",
    "Mt": "Mount",
    "e.g": "for example",
    "i.e": "that is",
    "vs": "versus",
    "approx": "approximately",
}
_SIGNS = {"+": "plus", "-": "minus", "−": "minus", "×": "times", "x": "by", "÷": "divided by", "/": "divided by"}
_SIGNS |= {"=": "equals", "<": "is less than", ">": "is greater than", "^": "to the power of"}

_COMPARISONS = {"<": "less than", ">": "greater than", "≤": "less than or equal to", "≥": "greater than or equal to"}


def _address(match: re.Match[str]) -> str:
    return match[0].replace("@", " at ").replace(".", " dot ")


def _fraction(match: re.Match[str]) -> str:
    whole, above, below = match[1], int(match[2]), int(match[3])
    if not 0 < above < below or (below > 10 and below not in (16, 32, 100)):  # "24/7", "50/50", "9/11"
        return match[0].replace("/", " ")
    said = fraction(above, below)
    if whole:
        said = f"{cardinal(whole)} and {re.sub('^one (?=[hqt])', 'a ', said)}"
    return f"{said} {UNITS[match[4]][bool(whole)]}" if match[4] else said


_CODES: list[Rule] = [
    (r"(?<![\w.+-])(?:[\w.+-]+@)?(?:[A-Za-z0-9-]+\.)*[A-Za-z][A-Za-z0-9-]*\.[a-z]{2,}\b", _address),
    (r"\b(Dr|Mrs?|Prof|Mt)\.?(?= [A-Z])|\b(e\.g|i\.e|vs|approx)\.", lambda match: _SHORT[match[1] or match[2]]),
    (r"\b(Ms|Jr|Sr)\b(?:\.(?=[ ,]))?|(?<![\w/])(w/o?)(?= )", lambda match: _SHORT[match[1] or match[2]]),
    (r"(^|\b[a-z]+ )St\. (?=[A-Z])", r"\1Saint "),
    (r"<=|>=|!=", lambda match: {"<=": "≤", ">=": "≥", "!=": "≠"}[match[0]]),
    (r" ?(?:[-=]>|[→⇒]) ?", " to "),
    (r"№ ?", "number "),
    (r"\betc\.(?= [a-z]|[,;)])|\betc\b", "et cetera"),
    (r"(?:(?<=[a-z] )No\. |(?<!\w)#)(?=[0-9]+\b)", "number "),
    (r"(?<!\w)[~≈] ?(?=[$£€]?[0-9])", "about "),
    (r"(?<![\w.])([0-9.]+) ?([A-Za-z°]{1,3}) ?[-–] ?(?=[0-9.]+ ?\2\b)", r"\1-"),  # "5 km-10 km"
    (r"(?<=[0-9]) - (?=[0-9][0-9 .+×/-]*=)", " minus "),
    (r"\b([0-9])['’] ?([0-9]{1,2})(?:[\"”]|'')", r"\1 foot \2"),
    (
        r"([0-9]?)([¼-¾⅐-⅞])",
        lambda m: f"{m[1]} "[: 2 * len(m[1])] + unicodedata.normalize("NFKC", m[2]).replace("⁄", "/"),
    ),
]
_PARTS: list[Rule] = [
    (
        r"(?<![\w.])(v?)([0-9]+(?:\.[0-9]+){2,})\b",
        lambda m: "version " * len(m[1]) + " point ".join(map(cardinal, m[2].split("."))),
    ),
    (
        rf"(?<![\w/.,$£€])(?:([0-9]{{1,3}}) )?([0-9]{{1,3}})/([0-9]{{1,3}})(?![\w/]|[.,][0-9])(?: ({UNIT})\b)?",
        _fraction,
    ),
    (
        r"(?<![\w.,])([0-9]{1,9}|[0-9]{1,3}(?:,[0-9]{3}){1,2})(?:st|nd|rd|th)\b",
        lambda m: ordinal(int(m[1].replace(",", ""))),
    ),
    (r"(?<=[0-9]) ?([+×x÷=<>^]| [/−] ) ?(?=[-$£€]?[0-9])", lambda match: f" {_SIGNS[match[1].strip()]} "),
    (
        r" ?(?:[≤≥]|(?<![<>])[<>](?= ?[-−$£€¥₹]?\.?[0-9])|(?<= )[<>](?= )|(?<=\b[a-z])[<>](?=[a-z]\b)) ?",
        lambda match: f" {_COMPARISONS[match[0].strip()]} ",
    ),
]
_NUMBERS: list[Rule] = [
    (rf"(?<![\w-])({NUMBER})(?: ?[-–] ?|:)(?=(?:{NUMBER})(?![0-9]*-[0-9]))", r"\1 to "),
    (r"(?<![\w)])[-−](?=\.?[0-9])", "minus "),
    (rf"(?<![0-9])(?:{NUMBER})", lambda match: _apart(match, cardinal(match[0]))),
    (r" ?& ?", " and "),
]


def in_words(text: str, day_first: bool = False) -> str:
    """Numbers, signs and letters as a person says them. `day_first`: 3/5/2024 is in May, as in Britain."""
    text = dates_and_times(_apply(_CODES, identifiers(text)), day_first)
    return " ".join(letters(_apply(_NUMBERS, years(amounts(_apply(_PARTS, text))))).split())


def for_phonemiser(text: str, day_first: bool) -> str:
    return with_a_respelled(in_words(text, day_first))


def _apply(rules: list[Rule], text: str) -> str:
    for pattern, replacement in rules:
        text = re.sub(pattern, replacement, text)
    return text


def _apart(match: re.Match[str], said: str) -> str:
    """With spaces where the digits touched letters, as in "MP3" and "4G"."""
    before, after = match.string[: match.start()][-1:], match.string[match.end() :][:1]
    return f"{' ' * before.isalpha()}{said}{' ' * after.isalpha()}"

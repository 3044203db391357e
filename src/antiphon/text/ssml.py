"""SSML in a text to speak. `break` and `say-as` are honoured, and every other tag is dropped."""

import re

MAX_BREAK_S = 10
_NAMES = (
    "speak|break|say-as|p|s|w|paragraph|sentence|token|prosody|emphasis|phoneme|sub|voice|lang|audio|desc|mark|bookmark"
    r"|lexicon|lookup|meta|metadata|par|seq|media|[a-z]+:[a-z][\w-]*"
)
_TAG_START = rf"<(?:/?(?:{_NAMES})(?=[\s/>])|\?xml|!--)"
_TAG = re.compile(rf"{_TAG_START}[^<>]*>", re.IGNORECASE)
_SAY_AS = re.compile(r"<say-as\b([^<>]*)>([^<]*)</say-as>", re.IGNORECASE)
_STRENGTHS_S = {"none": 0, "x-weak": 0.1, "weak": 0.25, "medium": 0.5, "strong": 0.75, "x-strong": 1.25}
_ONE_BY_ONE = ("digits", "number_digit", "telephone", "characters", "spell-out", "verbatim")

BREAK = r"(?i:<break\b[^<>]*>)"
UNFINISHED = rf"(?i:(?:<say-as\b[^<>]*>[^<]*|{_TAG_START}[^<>]*)\Z)"  # text must not be cut here


def break_s(clause: str) -> float:
    """The silence that a clause stands for. A `break` is always cut into a clause of its own."""
    if not re.fullmatch(BREAK, tag := clause.strip()):
        return 0
    if time := re.fullmatch(r"([0-9]*\.?[0-9]+) ?(m?s)", _attribute(tag, "time")):
        return min(MAX_BREAK_S, float(time[1]) / (1000 if time[2] == "ms" else 1))
    return _STRENGTHS_S.get(_attribute(tag, "strength"), _STRENGTHS_S["medium"])


def without_tags(text: str, in_place: str) -> str:
    return _TAG.sub(in_place, _SAY_AS.sub(lambda match: f"{in_place}{_said_as(match)}{in_place}", text))


def _said_as(match: re.Match[str]) -> str:
    """In a form that a voice of any language reads one character at a time, with pauses."""
    if _attribute(match[1], "interpret-as") not in _ONE_BY_ONE:
        return match[0]
    groups = re.findall(r"\+?\d+|[^\W\d_]", match[2].upper())
    return ", ".join(map(" ".join, groups))


def _attribute(tag: str, name: str) -> str:
    found = re.search(rf"""\b{name} ?= ?["'“”]?([^"'“”/>]*)""", tag.lower())
    return found[1].strip() if found else ""

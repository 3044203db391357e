"""Which writing a voice that speaks one language can read. It would name each letter of any other, or drop it."""

import re
import unicodedata
from itertools import groupby

# A script is the first word of its letters' Unicode names.
_ANY_VOICE = {"LATIN", "MODIFIER", "MICRO", "FEMININE", "MASCULINE", "COMBINING"}
# The phonemiser borrows another language's rules for these, and so asks for sounds that the voice never learned.
_BORROWED = {
    "DEVANAGARI": "hi mr ne sa kok",
    "BENGALI": "bn as bpy",
    "GURMUKHI": "pa",
    "GUJARATI": "gu",
    "TAMIL": "ta",
    "KANNADA": "kn",
    "MALAYALAM": "ml",
    "SINHALA": "si",
    "HANGUL": "ko",
    "GEORGIAN": "ka",
    "ARMENIAN": "hy hyw",
}
_LANGUAGES_OF = _BORROWED | {
    "CJK": "zh cmn yue hak ja",
    "IDEOGRAPHIC": "zh cmn yue hak ja",
    "HIRAGANA": "ja",
    "KATAKANA": "ja",
    "CYRILLIC": "ru uk be bg mk sr bs hr kk ky tt ba cv uz mn tg",
    "ARABIC": "ar fa ur ps sd ug ku",
    "GREEK": "el grc",
    "HEBREW": "he yi",
    "THAI": "th",
    "LAO": "lo",
    "KHMER": "km",
    "MYANMAR": "my shn",
    "ETHIOPIC": "am ti",
    "TELUGU": "te",
    "ORIYA": "or",
}
_NAMES = dict.fromkeys(("CJK", "IDEOGRAPHIC"), "Chinese or Japanese") | dict.fromkeys(
    ("HIRAGANA", "KATAKANA"), "Japanese"
)
# The phonemiser passes over "<" and ">", which turns a limit into its opposite. English has fuller rules.
_LESS_AND_MORE = {
    "de": ("kleiner als", "größer als"),
    "es": ("menor que", "mayor que"),
    "fr": ("inférieur à", "supérieur à"),
    "it": ("minore di", "maggiore di"),
    "nl": ("kleiner dan", "groter dan"),
    "pl": ("mniej niż", "więcej niż"),
    "pt": ("menor que", "maior que"),
    "ru": ("меньше", "больше"),
    "sv": ("mindre än", "större än"),
    "uk": ("менше", "більше"),
    "zh": ("小于", "大于"),
}
_REMEDY = "choose a voice for the text's language"
_COMPARISON = re.compile(r"(?<![-=<>])([<>])(?==? ?[-$£€]?\d)")


def readable(text: str, language: str) -> tuple[str, str | None]:
    """The text without what the voice cannot read, and a warning if there was any."""
    kept, lost, guessed = [], [], []
    for script, letters in groupby(text, lambda char: _foreign_script(char, language)):
        run = "".join(letters)
        if script in _BORROWED:
            guessed.append(f"a voice for {language!r} only guesses at {script.title()} writing")
        elif script and not (script == "GREEK" and len(run) == 1):  # π is read by its name
            lost.append(f"{_NAMES.get(script, script.title())} writing")
            run = " "
        kept.append(run)
    text = "".join(kept)
    if words := _LESS_AND_MORE.get(language):
        text = _COMPARISON.sub(lambda sign: f" {words[sign[1] == '>']} ", text)
    elif language != "en" and _COMPARISON.search(text):
        lost.append('the signs "<" and ">"')
    cause = f"a voice for {language!r} cannot read {lost[0]}, and leaves it out" if lost else next(iter(guessed), "")
    return text if any(map(str.isalnum, text)) else "", f"{cause}; {_REMEDY}" if cause else None


def _foreign_script(char: str, language: str) -> str:
    if char.isascii() or unicodedata.category(char)[0] not in "LM":
        return ""
    script = re.split("[ -]", unicodedata.name(char, "LATIN"))[0]
    is_known = script in _ANY_VOICE or language in _LANGUAGES_OF.get(script, "").split()
    return "" if is_known else script

"""Tells which language a text is in, where that is clear enough to change the voice for it."""

import re
from collections.abc import Collection
from functools import cache

from py3langid.langid import MODEL_FILE, LanguageIdentifier

from antiphon.core.languages import NAMES
from antiphon.text.english import is_english
from antiphon.text.speakable import speakable

_SAMPLE_CHARS = 500
_MIN_WORDS = 3
# Probabilities among all the languages that the model knows. Other writing than Latin is strong evidence by itself.
_LEAST_IN_LATIN, _LEAST_IN_OTHER_WRITING = 0.5, 0.05
_LEAD = 4  # times as likely as the next language on offer
_SURE, _UNLIKELY = 0.6, 0.01  # for a warning: the other language, and all of the voice's own
_LAST_LATIN = "\u024f"
_WORD = re.compile(r"[^\W\d_]+")
_NAME = re.compile(r"[A-ZÀ-Þ][^\W\d_]*(?:[ -](?:(?:d[aeiou]s?|del|l[ae]|v[ao]n|der|y) ){0,2}[A-ZÀ-Þ][^\W\d_]*)+")


@cache
def identifier() -> LanguageIdentifier:
    """It takes half a second and 70 MB, so a server loads it before it has callers."""
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)


def language_of(text: str, languages: Collection[str]) -> str | None:
    """One of the ISO 639-1 codes in `languages`. None for any other language, for names, and for too few words."""
    text = _NAME.sub("", speakable(text[:_SAMPLE_CHARS]))
    words = _WORD.findall(text)
    letters = "".join(words)
    is_latin = 2 * sum(letter <= _LAST_LATIN for letter in letters) >= len(letters)
    if not languages or (is_latin and (len(words) < _MIN_WORDS or text.istitle())):
        return None
    odds = dict(identifier().rank(text))
    (best, language), (second, _), *_ = sorted([(0.0, ""), *((odds.get(own, 0), own) for own in {*languages})])[::-1]
    least = _LEAST_IN_LATIN if is_latin else _LEAST_IN_OTHER_WRITING
    return language if best >= max(least, _LEAD * second) else None


def foreign_language(text: str, languages: Collection[str]) -> str | None:
    """The code of a language that the text is clearly in, and that is far from all of `languages`."""
    text = _NAME.sub("", text[:_SAMPLE_CHARS])
    if len(_WORD.findall(text)) < _MIN_WORDS or text.istitle() or ("en" in languages and is_english(text)):
        return None
    odds = dict(identifier().rank(text))
    language, own = next(iter(odds)), [odds[code] for code in languages if code in odds]
    return language if own and language in NAMES and odds[language] >= _SURE and sum(own) < _UNLIKELY else None

"""English as it is said, for any voice."""

from antiphon.text.english.detect import is_english
from antiphon.text.english.reading import for_phonemiser, in_words

__all__ = ["for_phonemiser", "in_words", "is_english"]

"""English as it is said, for any voice."""

from antiphon.text.english.detect import is_english
from antiphon.text.english.reading import in_words

__all__ = ["in_words", "is_english"]

"""From text as it was written to what a voice is given, with a warning about what it cannot say."""

from collections.abc import Sequence

from antiphon.core.languages import NAMES
from antiphon.text.language import foreign_language
from antiphon.text.pronunciations import pronunciations
from antiphon.text.scripts import readable
from antiphon.text.speakable import speakable

NO_WORDS = "the text has no words to speak, only punctuation, markup or emoji"


def spoken(written: str, languages: Sequence[str], listed: str = "") -> tuple[str, str | None]:
    """For a voice that speaks `languages`, with a list from `read_pronunciations`. Empty if nothing is left to say."""
    plain = speakable(written)
    text, warning = pronunciations(listed).respelled(plain), None
    if len(languages) == 1:  # one with several reads letters, and has no phonemiser to trip
        text, warning = readable(text, languages[0])
    if text and not warning and (other := foreign_language(plain, languages)):
        name = NAMES[other].title()
        warning = f"the text seems to be {name}, which this voice does not speak; choose a voice for {other!r}"
    return text, warning

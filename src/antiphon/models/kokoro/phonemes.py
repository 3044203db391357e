"""Text as the phonemes that Kokoro was trained on. Those are IPA, with one letter for each diphthong and affricate."""

import re
from typing import NamedTuple

from antiphon.models.piper.phonemiser import Phonemiser
from antiphon.text.english import for_phonemiser


class Accent(NamedTuple):
    language: str
    espeak: str  # the phonemiser's name for it
    respellings: str = ""  # PATTERN>REPLACEMENT, in order


_JOINED = "c\u0327>ç tʃ>ʧ dʒ>ʤ aɪ>I aʊ>W eɪ>A ɔɪ>Y oʊ>O əʊ>Q"
_ENGLISH = f"{_JOINED} ʔˌ?n̩>tᵊn (.)̩>ᵊ\\1 əl\\b>ᵊl ɚɹ?>əɹ r>ɹ [xç]>k ɬ>l ʲ(?=[oə])>j [ʲ̃]> (?<=\\w)ɐ>ə ɐ(?=\\w)>ə"
_OTHERS = f"{_JOINED} ts>ʦ dz>ʣ ->"
# It learned Portuguese from espeak-ng 1.52, which spells many sounds otherwise than later versions do.
_PORTUGUESE = (
    "ʲ> ˈ?u~ɪ~>wˈiŋ o~ɪ~>o~j ɐ~j>ɐ~y ɐ(?!~)>æ e~([mnŋ])>eɪ\\1 ([io])~([mnŋ])>\\1\\2 (?<![aeɛoɔu])ɪ(?=[sz]?\\b)>y"
    " n(?=[dtszʃʒfv])|(?<=[iɪo])[mn]\\b>ŋ (?<=[pbtdkɡfv])ɾ>r ɾ(?=[pbtdkɡfvmnsl])>ɾə ʎ>lj"
).replace("~", "\u0303")
_JAPANESE = "tɕ>ʨ dʑ>ʥ ts>ʦ w>β ʷ>ᵝ [↑↓]> #>\\040 nʲ|n(?=i)>ɲ hʲ|h(?=i)>ç ([kɡbpmɾ])i>\\1ʲi ([szʦɕʨʥʲ])ɯ>\\1ɨ z(?!ɨ)>ʣ"
_JAPANESE += " ɴ(?=[mpb])>m ɴ(?=[kɡ])>ŋ ɴ(?=[ɲʨʥ])>ɲ ɴ(?=[ntdɾzʣ])>n ([aiɯɨeo])\\1>\\1ː ɨɯ>ɨː ,>,\\040"
# By the first letter of a voice's name.
ACCENTS = {
    "a": Accent("en", "en-us", f"{_ENGLISH} ɜːɹ?>ɜɹ ɪə>iə ː> o>ɔ e>A ɾ>T ʔ>t"),
    "b": Accent("en", "en", f"{_ENGLISH} eə>ɛː iə>ɪə e>A"),
    "e": Accent("es", "es", _OTHERS),
    "f": Accent("fr", "fr", _OTHERS),
    "h": Accent("hi", "hi", _OTHERS),
    "i": Accent("it", "it", _OTHERS),
    "p": Accent("pt", "pt-br", f"{_PORTUGUESE} {_OTHERS}"),
    "j": Accent("ja", "ja", _JAPANESE),
    "z": Accent("zh", "en-us"),  # the phonemiser is only for the English in it
}


def accent_of(voice: str) -> Accent:
    """A voice of the user's own is American, unless it is named as the published ones are."""
    return ACCENTS.get(voice[0] if re.match(".[fm]_", voice) else "a", ACCENTS["a"])


class Phonemes:
    def __init__(self) -> None:
        self._espeak = Phonemiser("en-us")
        self._japanese: Phonemiser | None = None

    def __call__(self, text: str, accent: Accent) -> list[str]:
        """Of each sentence."""
        if accent.language == "zh":
            from antiphon.models.kokoro.mandarin import phonemes  # its dictionaries take a while

            return [phonemes(text, lambda english: " ".join(self(english, ACCENTS["a"])))]
        if accent.language == "ja":  # espeak cannot read kanji
            self._japanese = self._japanese or Phonemiser("ja", "japanese")
            sentences = self._japanese(text)
        else:
            text = for_phonemiser(text, day_first=accent != ACCENTS["a"]) if accent.language == "en" else text
            sentences = self._espeak(text, accent.espeak)
        return [_respelled("".join(sentence), accent) for sentence in sentences]


def _respelled(phonemes: str, accent: Accent) -> str:
    for rule in accent.respellings.split():
        pattern, _, replacement = rule.partition(">")
        phonemes = re.sub(pattern, replacement, phonemes)
    return phonemes.strip()

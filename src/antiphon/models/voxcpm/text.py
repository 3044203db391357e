"""Text as VoxCPM2 takes it: in pieces that it can say without drifting, and as tokens."""

import re
from pathlib import Path

from antiphon.loading.checkpoint import read_tokenizer
from antiphon.text.clauses import sentence_length
from antiphon.text.english import in_words, is_english
from antiphon.text.pronunciations import pronunciations
from antiphon.text.speakable import speakable

# As its model card lists them, with Cantonese for the dialects.
_LANGUAGES = "en zh ar da de el es fi fr he hi id it ja km ko lo ms my nl no pl pt ru sv sw th tl tr vi yue"
LANGUAGES = tuple(_LANGUAGES.split())
_MIN_PIECE_BYTES = 60  # about 4 s; shorter sentences are joined to the next, since the model stumbles on them alone
_DESCRIPTION = re.compile(r"\s*[(（][^)）]*[)）]?")
_CHINESE_WORD = re.compile("[\u4e00-\u9fff]{2,}")
# The sounds that OpenBMB's guide lists, in the model's spelling.
_SOUNDS = "laughing sigh Uhm Shh Question-ah Question-ei Question-en Question-oh Surprise-wa Surprise-yo"
_TAGS = {f"[{sound}]".lower(): f"[{sound}]" for sound in (*_SOUNDS.split(), "Dissatisfaction-hnn")}
_PHONEME = r"(?:(?:A[AEHOWY]|E[HRY]|I[HY]|O[WY]|U[HW])[012]?|[CDJSTZH]H|NG|[BDFGKLMNPRSTVWYZ])"  # ARPAbet
# A tag that is no link's text, a word's phonemes, or a syllable of pinyin with its tone.
_DIRECTION = re.compile(
    rf"((?ai:{'|'.join(map(re.escape, _TAGS))})(?!\()|\{{{_PHONEME}(?: {_PHONEME})*\}}|\{{[a-zü]{{1,6}}[1-5]\}})"
)


def piece_length(text: str) -> int:
    """0 while the piece may go on. A description that leads the text is never cut off from it."""
    described = _DESCRIPTION.match(text)
    length = sentence_length(text, _MIN_PIECE_BYTES + (len(described[0].encode()) if described else 0))
    unclosed = re.search(r"\{[A-Z0-2 ]*\Z", text[:length])  # a long sentence is cut at a space, but not among phonemes
    return (unclosed and unclosed.start()) or length


def to_say(text: str, listed: str = "") -> str:
    """Without markup and with English numbers in words, but with the model's own sounds and pronunciations."""
    parts = _DIRECTION.split(text)  # every second one is a direction
    needs_words = is_english(speakable(" ".join(parts[::2])))
    said = ""
    for number, part in enumerate(parts):
        if number % 2:
            said += _TAGS.get(part.lower(), part)
            continue
        plain = pronunciations(listed).respelled(speakable(part))
        if not plain and len(parts) > 1:  # a mark beside a direction has no word of its own
            plain = "".join(re.findall("[.,;:!?…。，！？、；：]", part))
        plain = in_words(plain) if needs_words else plain
        said += f"{' ' * part[:1].isspace()}{plain}{' ' * part[-1:].isspace()}"
    return " ".join(said.split())


def described(text: str, instructions: str) -> str:
    """A bracket in the instructions would end them early, and the rest would be read aloud."""
    style = " ".join(re.sub("[()（）]", " ", instructions).split())
    return f"({style}){text}" if style else text


class Tokenizer:
    def __init__(self, folder: Path) -> None:
        self._tokenizer = read_tokenizer(folder)
        self._tokenizer.encode_special_tokens = True  # the spelling of a control token stays text

    def __call__(self, text: str) -> list[int]:
        """The model was trained on Chinese one character at a time, and garbles tokens of several."""
        encoded, tokens = self._tokenizer.encode(re.sub(r"\s+", " ", text), add_special_tokens=False), []
        for token, spelling in zip(encoded.ids, encoded.tokens, strict=True):
            word = spelling.replace("▁", "")
            is_word = _CHINESE_WORD.fullmatch(word) and self._tokenizer.token_to_id(word) is not None
            tokens += [self._tokenizer.token_to_id(char) or 0 for char in word] if is_word else [token]
        return tokens

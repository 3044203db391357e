"""Text as VoxCPM2 takes it: in pieces that it can say without drifting, and as tokens."""

import re
from pathlib import Path

from antiphon.loading.checkpoint import read_tokenizer
from antiphon.text.clauses import sentence_length

_MIN_PIECE_BYTES = 60  # about 4 s; shorter sentences are joined to the next, since the model stumbles on them alone
_DESCRIPTION = re.compile(r"\s*[(（][^)）]*[)）]?")
_CHINESE_WORD = re.compile("[\u4e00-\u9fff]{2,}")


def piece_length(text: str) -> int:
    """0 while the piece may go on. A description that leads the text is never cut off from it."""
    described = _DESCRIPTION.match(text)
    return sentence_length(text, _MIN_PIECE_BYTES + (len(described[0].encode()) if described else 0))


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

"""Moshi's text tokens."""

import codecs
from pathlib import Path

import sentencepiece

from antiphon.core.errors import ModelError


class Tokenizer:
    def __init__(self, path: Path, size: int, pad_token: int) -> None:
        try:
            self._pieces = sentencepiece.SentencePieceProcessor(model_proto=path.read_bytes())
            found = self._pieces.get_piece_size()
        except (OSError, RuntimeError):
            raise ModelError(f"{path} is missing or damaged; download the model again") from None
        if found != size:
            raise ModelError(f"{path} has {found} tokens, not the model's {size}; check that the files belong together")
        self._pad_token = pad_token

    def encode(self, text: str) -> list[int]:
        return [token for token in self._pieces.encode(text) if self.spelling(token)]

    def spelling(self, token: int) -> bytes:
        """Empty for padding and control tokens."""
        pieces = self._pieces
        if token == self._pad_token or pieces.is_control(token) or pieces.is_unknown(token):
            return b""
        piece: str = pieces.id_to_piece(token)
        return bytes([int(piece[1:-1], 16)]) if pieces.is_byte(token) else piece.replace("▁", " ").encode()


def whole_characters(data: bytes) -> tuple[str, bytes]:
    """The text in `data`, and the start of a character that later tokens may complete."""
    decoder = codecs.getincrementaldecoder("utf-8")("ignore")
    text = decoder.decode(data)
    return "".join(char for char in text if char >= " " or char in "\n\t").replace("\ufffd", ""), decoder.getstate()[0]

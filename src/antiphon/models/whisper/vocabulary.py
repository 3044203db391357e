"""Whisper's tokens: the control tokens, and how text tokens fall into words."""

import re
from collections.abc import Sequence
from pathlib import Path

import torch
from tokenizers import Tokenizer, models, pre_tokenizers

from antiphon.core.errors import ModelError
from antiphon.loading.checkpoint import read_json, read_tokenizer

_UNSPACED_LANGUAGES = {"zh", "ja", "th", "lo", "my", "yue"}
_ENGLISH_ONLY_SIZE = 51_864
# Byte-level BPE spells printable bytes as themselves, and the others as characters from U+0100 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + number): byte for number, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))
}


def _read(folder: Path) -> tuple[Tokenizer, dict[str, int]]:
    """With its control tokens. Many fine-tunes were saved with only the tokenizer's parts."""
    if (folder / "tokenizer.json").exists() or not (folder / "merges.txt").exists():
        tokenizer = read_tokenizer(folder)
        return tokenizer, {token.content: number for number, token in tokenizer.get_added_tokens_decoder().items()}
    try:
        tokenizer = Tokenizer(models.BPE.from_file(str(folder / "vocab.json"), str(folder / "merges.txt")))
    except Exception as error:  # the library raises nothing narrower
        raise ModelError(f"cannot read vocab.json and merges.txt in {folder} ({error})") from None
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    added = read_json(folder / "tokenizer_config.json", optional=True).get("added_tokens_decoder", {})
    controls = {name: number for name, number in tokenizer.get_vocab().items() if re.fullmatch(r"<\|\w+\|>", name)}
    controls |= {token["content"]: int(number) for number, token in added.items()}
    return tokenizer, controls | read_json(folder / "added_tokens.json", optional=True)


class Vocabulary:
    def __init__(self, folder: Path) -> None:
        self._tokenizer, controls = _read(folder)
        self._tokenizer.encode_special_tokens = True  # a prompt that spells a control token stays text
        config = read_json(folder / "config.json") | read_json(folder / "generation_config.json", optional=True)
        try:
            self.end = controls["<|endoftext|>"]  # every text token lies below it
            self.start = controls["<|startoftranscript|>"]
            self.previous = controls["<|startofprev|>"]
            self.no_speech = controls.get("<|nospeech|>") or controls["<|nocaptions|>"]
            self._transcribe, self._translate = controls["<|transcribe|>"], controls["<|translate|>"]
            self._no_timestamps = controls["<|notimestamps|>"]
        except KeyError as error:
            raise ModelError(f"the tokenizer in {folder} lacks Whisper's token {error}") from None
        self.languages: dict[str, int] = {}  # empty for an English-only model
        if config.get("is_multilingual", config["vocab_size"] != _ENGLISH_ONLY_SIZE):
            self.languages = {name[2:-2]: n for name, n in controls.items() if re.fullmatch(r"<\|[a-z]{2,3}\|>", name)}
        self.suppression = torch.zeros(self.end + 1)  # added to the logits: no brackets, notes or speaker tags
        self.suppression[[token for token in config.get("suppress_tokens") or () if token < self.end]] = -torch.inf

    def opening(self, language: str, prompt: Sequence[int], translate: bool = False) -> list[int]:
        task = [self.languages[language], self._translate if translate else self._transcribe] if self.languages else []
        return [*([self.previous, *prompt] if prompt else []), self.start, *task, self._no_timestamps]

    def encode(self, text: str) -> list[int]:
        tokens = self._tokenizer.encode(f" {text.strip()}", add_special_tokens=False).ids if text.strip() else []
        return [token for token in tokens if token < self.end]

    def spelling(self, tokens: Sequence[int]) -> bytes:
        return bytes(_BYTE_OF[char] for token in tokens for char in self._tokenizer.id_to_token(token) or "")

    def text(self, tokens: Sequence[int]) -> str:
        """Whole characters only."""
        return self.spelling(tokens).decode(errors="ignore").replace("\ufffd", "")

    def word_starts(self, tokens: Sequence[int], language: str) -> list[int]:
        """The index of each word's first token. Where a script has no spaces, any token may start one."""
        starts = [0] if tokens else []
        for index in range(1, len(tokens)):
            first_byte = self.spelling(tokens[index : index + 1])[:1]
            starts_letter = first_byte >= b"\xc0" and self.text(tokens[index : index + 4])[:1].isalnum()
            if first_byte == b" " or (language in _UNSPACED_LANGUAGES and starts_letter):
                starts.append(index)
        return starts

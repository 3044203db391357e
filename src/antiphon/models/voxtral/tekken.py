"""The Tekken tokenizer, as far as decoding needs it."""

import base64
from pathlib import Path

from antiphon.core.errors import ModelError
from antiphon.loading.checkpoint import read_json
from antiphon.models.voxtral.config import nearest_delay

_BYTES = 256


class Tekken:
    def __init__(self, folder: Path, size: int) -> None:
        described = read_json(path := folder / "tekken.json")
        try:
            controls = described["config"].get("default_num_special_tokens", 1000)
            entries = described["vocab"][: size - controls]
            # A token's bytes may be part of a character. Control tokens have none.
            self.spellings = [b""] * controls + [base64.b64decode(entry["token_bytes"]) for entry in entries]
            self.default_delay = nearest_delay((described.get("audio") or {}).get("transcription_delay_ms") or 480)
        except (KeyError, TypeError, ValueError) as error:
            raise ModelError(f"{path} is damaged ({error!r}); download the model again") from None
        if len(entries) < _BYTES:
            raise ModelError(f"{path} has only {len(entries)} text tokens; download the model again")
        self.spellings += [b""] * (size - len(self.spellings))  # a table may be padded beyond the vocabulary

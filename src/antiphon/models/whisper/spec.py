from dataclasses import dataclass
from typing import Literal

from antiphon.core.errors import InputError
from antiphon.core.family import Family, model_type_in

_SIZES = "tiny tiny.en base base.en small small.en medium medium.en large-v2 large-v3 large-v3-turbo"
_NAMES = {f"whisper-{size}": f"openai/whisper-{size}" for size in _SIZES.split()}
_MOST_LAYERS_MEASURED = 12  # small's


@dataclass(frozen=True)
class WindowSettings:
    window: Literal["short", "full"] | None = None  # full: always the 30 s that it was trained on

    def __post_init__(self) -> None:
        if self.window not in (None, "short", "full"):
            raise InputError(f"Whisper's window must be short or full, not {self.window!r}")

    def window_for(self, encoder_layers: int) -> str:
        """By default only the sizes that are known to keep their accuracy in a short one get it."""
        return self.window or ("short" if encoder_layers <= _MOST_LAYERS_MEASURED else "full")


FAMILIES = [
    Family("whisper", "asr", "whisper.model:Whisper", model_type_in("whisper"), _NAMES, ("weights",), WindowSettings)
]

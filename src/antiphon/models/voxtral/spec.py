from dataclasses import dataclass
from pathlib import Path

from antiphon.core.errors import InputError
from antiphon.core.family import Family, config_in, model_type_in
from antiphon.core.settings import Precision, check_precision

_MAX_ENCODER_POSITIONS = 16


@dataclass(frozen=True)
class EncoderSettings:
    encoder_weights: Precision | None = None  # None: as the decoder's
    encoder_positions: int = 1  # how many of 80 ms a live stream gathers for one pass

    def __post_init__(self) -> None:
        check_precision(self.encoder_weights)
        if self.encoder_positions not in range(1, _MAX_ENCODER_POSITIONS + 1):
            raise InputError(f"encoder positions must be 1 to {_MAX_ENCODER_POSITIONS}, not {self.encoder_positions!r}")


def _is_voxtral(path: Path) -> bool:
    return model_type_in("voxtral_realtime")(path) or "ada_rms_norm_t_cond" in config_in(path, "params.json")


_NAMES = {"voxtral": "mistralai/Voxtral-Mini-4B-Realtime-2602"}
FAMILIES = [Family("voxtral", "asr", "voxtral.model:Voxtral", _is_voxtral, _NAMES, extra=EncoderSettings)]

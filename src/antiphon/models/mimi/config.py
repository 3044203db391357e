"""Mimi's sizes: the published ones, or those of a config from the `moshi` package or from `transformers`."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from antiphon.core.errors import ModelError
from antiphon.loading.checkpoint import read_json
from antiphon.models.mimi import WEIGHTS_NAME

CONFIG_NAME = "mimi_config.json"
SAMPLE_RATE = 24_000
FRAME_SAMPLES = 1920
FRAME_S = FRAME_SAMPLES / SAMPLE_RATE
FRAME_POSITIONS = 2  # of the transformers

# Settings with which another value would be another architecture.
_FIXED: dict[str, dict[str, Any]] = {
    "seanet": {
        **{"channels": 1, "causal": True, "n_residual_layers": 1, "activation": "ELU", "compress": 2, "norm": "none"},
        **{
            "kernel_size": 7,
            "residual_kernel_size": 3,
            "last_kernel_size": 3,
            "pad_mode": "constant",
            "true_skip": True,
        },
    },
    "transformer": {"causal": True, "gating": "none", "norm": "layer_norm", "positional_embedding": "rope"},
}
_FIXED_IN_TRANSFORMERS = {
    **{"sampling_rate": SAMPLE_RATE, "use_causal_conv": True, "pad_mode": "constant", "trim_right_ratio": 1},
    **{"hidden_act": "gelu", "norm_eps": 1e-5},  # the rest show in the tensors' names and shapes
}


@dataclass(frozen=True)
class MimiConfig:
    dim: int = 512
    filters: int = 64
    ratios: tuple[int, ...] = (8, 6, 5, 4)  # in the decoder's order
    layers: int = 8
    heads: int = 8
    hidden: int = 2048
    window: int = 250
    theta: float = 10_000
    codebooks: int = 32
    codebook_size: int = 2048
    code_dim: int = 256

    @classmethod
    def read(cls, path: Path) -> Self:
        """The published sizes if there is no such file."""
        if not (config := read_json(path, optional=True)):
            return cls()
        seanet, transformer, quantizer = config["seanet"], config["transformer"], config["quantizer"]
        odd = [
            key for part, fixed in _FIXED.items() for key in fixed if config[part].get(key, fixed[key]) != fixed[key]
        ]
        _check(path, odd + ["sample_rate"] * (config["sample_rate"] != SAMPLE_RATE), seanet["ratios"])
        return cls(
            *(seanet["dimension"], seanet["n_filters"], tuple(seanet["ratios"])),
            *(transformer[key] for key in ("num_layers", "num_heads", "dim_feedforward", "context", "max_period")),
            *(quantizer[key] for key in ("n_q", "bins", "dimension")),
        )

    @classmethod
    def read_transformers(cls, path: Path) -> Self:
        config = read_json(path)
        odd = [key for key, value in _FIXED_IN_TRANSFORMERS.items() if config.get(key, value) != value]
        _check(path, odd, config["upsampling_ratios"])
        return cls(
            *(config["hidden_size"], config["num_filters"], tuple(config["upsampling_ratios"])),
            *(config["num_hidden_layers"], config["num_attention_heads"], config["intermediate_size"]),
            *(config["sliding_window"], config.get("rope_parameters", config)["rope_theta"]),
            *(config.get("num_quantizers", cls.codebooks), config["codebook_size"], config["codebook_dim"]),
        )

    def as_json(self) -> dict[str, Any]:
        """In the `moshi` package's layout."""
        ends = {"input_dimension": self.dim}
        return {
            **{"sample_rate": SAMPLE_RATE, "channels": 1, "frame_rate": 1 / FRAME_S},
            "seanet": {
                **_FIXED["seanet"],
                "dimension": self.dim,
                "n_filters": self.filters,
                "ratios": list(self.ratios),
            },
            "transformer": {
                **_FIXED["transformer"],
                **{"d_model": self.dim, "num_layers": self.layers, "num_heads": self.heads, "context": self.window},
                **{"dim_feedforward": self.hidden, "max_period": self.theta, "layer_scale": 0.01, "conv_layout": True},
                **ends,
                "output_dimensions": [self.dim],
            },
            "quantizer": {
                **{"n_q": self.codebooks, "bins": self.codebook_size, "dimension": self.code_dim},
                **ends,
                "output_dimension": self.dim,
            },
        }


def find_weights(path: Path) -> tuple[Path, MimiConfig]:
    """The weights file and its sizes, from that file or a folder that holds it."""
    described = (path if path.is_dir() else path.parent) / "config.json"
    if read_json(described, optional=True).get("model_type") == "mimi":
        return path / "model.safetensors" if path.is_dir() else path, MimiConfig.read_transformers(described)
    weights = path / WEIGHTS_NAME if path.is_dir() else path
    return weights, MimiConfig.read(weights.with_name(CONFIG_NAME))


def _check(path: Path, odd_settings: list[str], ratios: list[int]) -> None:
    if FRAME_POSITIONS * math.prod(ratios) != FRAME_SAMPLES:
        odd_settings = [*odd_settings, "the frame rate"]
    if odd_settings:
        raise ModelError(f"{path} departs from Mimi's architecture in {', '.join(odd_settings)}")

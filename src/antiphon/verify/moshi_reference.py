"""Kyutai's `moshi` package, on the same files, for benchmarks and for `verify`."""

import importlib.util
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from antiphon.models.mimi.config import MimiConfig
from antiphon.models.mimi.layout import tensor_shapes
from antiphon.models.mimi.transformers_layout import Renamed, open_checkpoint
from antiphon.models.moshi.config import MoshiConfig

INSTALL = "pip install einops && pip install --no-deps moshi==0.2.13"


def is_installed() -> bool:
    return all(importlib.util.find_spec(name) for name in ("moshi", "einops"))


def _loaders() -> Any:
    if not torch.cuda.is_available():  # there it would need a C++ compiler, and it compiles only small functions
        os.environ.setdefault("NO_TORCH_COMPILE", "1")
    from moshi.models import loaders

    return loaders


def mimi(path: Path, config: MimiConfig, codebooks: int, device: str = "cpu") -> Any:
    with in_kyutais_layout(path, config) as file:
        return _loaders().get_mimi(file, config.as_json(), device=device, num_codebooks=codebooks)


@contextmanager
def in_kyutais_layout(path: Path, config: MimiConfig) -> Iterator[Path]:
    """Mimi's file, or a copy of it that Kyutai's packages can read."""
    if not isinstance(file := open_checkpoint(path, config.heads), Renamed):
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="antiphon-") as scratch:
        copy = Path(scratch) / "mimi.safetensors"
        save_file({name: file.take(name, *shape) for name, shape in tensor_shapes(config).items()}, copy)
        yield copy


def language_model(folder: Path, config: MoshiConfig, dtype: torch.dtype, device: str = "cpu") -> Any:
    """Of PersonaPlex, only the depth steps that speak."""
    settings = {key: value for key, value in config.as_json().items() if not key.endswith(("_name", "model_type"))}
    model = _loaders().LMModel(device="meta", dtype=dtype, **settings | {"dep_q": config.codebooks})
    state = {}
    for name, tensor in load_file(folder / config.weights_name).items():
        step = re.search(r"(?:depformer_in|linears|gating|_projs|(depformer_emb))\.(\d+)\.", name)
        if step and int(step[2]) + bool(step[1]) >= config.codebooks:
            continue
        stacked = name.startswith("depformer.") and name.endswith(("in_proj_weight", "out_proj.weight"))
        kept = tensor[: len(tensor) // config.stored_depth_steps * config.codebooks] if stacked else tensor
        state[name] = kept.to(
            device, dtype, copy=True
        )  # left in the mapped file, it could be paged out while it is timed
    model.load_state_dict(state, assign=True)
    return model.eval()


def generator(model: Any, **settings: Any) -> Any:
    from moshi.models import LMGen

    return LMGen(model, **settings)

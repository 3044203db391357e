"""PersonaPlex's prompt: a voice, a gap, a role and a gap, with every stream forced."""

import io
import pickle
import tarfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from antiphon.core.errors import ModelError
from antiphon.models.moshi.config import STANDARD_DELAYS, MoshiConfig

# Mimi's codes for silence, and for the 440 Hz tone that stands for the caller during the prompt.
SILENCE = (948, 243, 1178, 546, 1736, 1030, 1978, 2008)
SINE = (430, 1268, 381, 1611, 1095, 1495, 56, 472)
GAP_FRAMES = 6
DEFAULT_VOICE = "NATF2"
DEFAULT_ROLE = "You enjoy having a good conversation."
_TAG = "<system>"


class Preset(NamedTuple):
    embeddings: Tensor  # [steps, dim]: the temporal inputs of the first steps
    next_input: list[int]  # the tokens of the step after those
    last_frame: list[int]  # the voice's last frame, whose delayed tokens the step after that still takes


def wrap_role(text: str) -> str:
    """A tag inside the text is taken out, so that the text cannot end the prompt."""
    while _TAG in text:
        text = text.replace(_TAG, "")
    return f"{_TAG} {text.strip()} {_TAG}" if text.strip() else ""


def role_frames(role: Sequence[int], config: MoshiConfig) -> list[list[int]]:
    gap = [config.pad_token] * GAP_FRAMES
    return [[token, *SILENCE, *SINE] for token in (*gap, *role, *gap)]


def step_inputs(frames: Sequence[Sequence[int]]) -> list[list[int]]:
    """Each step's input but the first's: its own frame's tokens, or the last frame's where a stream is delayed."""
    return [
        [frames[step - delay][stream] for stream, delay in enumerate(STANDARD_DELAYS)] for step in range(1, len(frames))
    ]


def load_presets(folder: Path, config: MoshiConfig) -> dict[str, Preset]:
    """From voices/ or voices.tgz, which is read where it lies."""
    files = {path.stem: path.read_bytes() for path in folder.glob("voices/*.pt")}
    try:
        if not files:
            with tarfile.open(folder / "voices.tgz") as archive:
                members = (member for member in archive if member.name.endswith(".pt") and member.isfile())
                files = {Path(m.name).stem: file.read() for m in members if (file := archive.extractfile(m))}
    except (OSError, EOFError, tarfile.TarError):
        raise ModelError(f"{folder / 'voices.tgz'} is missing or damaged; download the model again") from None
    presets = {name: _preset(name, data, config) for name, data in sorted(files.items()) if not name.startswith(".")}
    if not presets:
        raise ModelError(f"{folder / 'voices.tgz'} holds no voices; download the model again")
    return presets


def _preset(name: str, data: bytes, config: MoshiConfig) -> Preset:
    try:
        saved = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
        embeddings, cache = saved["embeddings"].view(len(saved["embeddings"]), config.dim), saved["cache"].view(17, 4)
    except (pickle.UnpicklingError, RuntimeError, KeyError, TypeError, AttributeError, EOFError):
        raise ModelError(f"the voice {name} is damaged, holds more than tensors, or is for another model") from None
    step = len(embeddings)  # the cache holds frame f of a stream at (f + delay) % 4
    last_frame = [int(cache[stream, (step + delay) % 4]) for stream, delay in enumerate(STANDARD_DELAYS)]
    return Preset(embeddings.float(), cache[:, step % 4].tolist(), last_frame)

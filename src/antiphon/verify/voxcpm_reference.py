"""OpenBMB's `voxcpm` package, on the same files, and our own latents to compare with it."""

import importlib.machinery
import importlib.util
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch
from torch import Tensor

from antiphon.core.events import Audio
from antiphon.core.inputs import Flush, SpeakOptions
from antiphon.models.voxcpm.model import VoxCPM
from antiphon.models.voxcpm.text import described
from antiphon.streaming import profiling

INSTALL = "pip install einops librosa transformers && pip install --no-deps voxcpm==2.0.3"


def is_installed() -> bool:
    return all(importlib.util.find_spec(name) for name in ("voxcpm", "einops", "librosa", "transformers"))


def load(folder: Path, dtype: torch.dtype, device: str = "cpu") -> Any:
    from transformers import LlamaTokenizerFast  # noqa: F401 (before it could take the placeholder for the real thing)

    placeholder = importlib.util.find_spec("torchaudio") is None
    if placeholder:  # imported for the first VoxCPM, and never called
        sys.modules["torchaudio"] = importlib.util.module_from_spec(importlib.machinery.ModuleSpec("torchaudio", None))
    try:
        from voxcpm.model import voxcpm2
    finally:
        if placeholder:
            del sys.modules["torchaudio"]
    voxcpm2.tqdm = lambda steps: steps
    with tempfile.TemporaryDirectory() as scratch:  # it takes its type from the config alone
        for file in folder.iterdir():
            if file.name != "config.json":
                Path(scratch, file.name).symlink_to(file.resolve())
        config = json.loads((folder / "config.json").read_bytes()) | {"dtype": str(dtype).removeprefix("torch.")}
        Path(scratch, "config.json").write_text(json.dumps(config))
        return voxcpm2.VoxCPM2Model.from_local(scratch, optimize=device != "cpu", device=device.removesuffix(":0"))


def generate(model: Any, text: str, options: SpeakOptions, max_patches: int = 4096) -> tuple[Tensor, Tensor]:
    """The latents [patches, frames * latent] and the samples."""
    voice = None
    with tempfile.TemporaryDirectory() as scratch:
        clips = {"reference_wav_path": options.reference, "prompt_wav_path": options.prompt}
        paths = {name: str(Path(scratch, f"{name}.wav")) for name, clip in clips.items() if clip}
        for name, path in paths.items():
            soundfile.write(path, np.frombuffer(clips[name], np.float32), model.audio_vae.sample_rate, "FLOAT")
        if paths:
            voice = model.build_prompt_cache(prompt_text=options.prompt_text or None, **paths)
    torch.manual_seed(options.seed)
    settings = {"max_len": max_patches, "inference_timesteps": options.steps, "cfg_value": options.guidance}
    audio, _, latents = model.generate_with_prompt_cache(described(text, options.instructions), voice, **settings)
    return latents.flatten(1).float(), audio[0]


def trace(
    model: VoxCPM,
    text: str,
    options: SpeakOptions,
    max_patches: int = 4096,
    force: Callable[[int], Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """The same of ours. `force` gives the latents to go on from after each patch, by its number."""
    stream, latents, audio, net = model.open(0, options), list[Tensor](), [], model.shared.net
    for item in (text, Flush()):
        stream.push(item, 0)
    while (work := stream.next(np.inf)) and (work.kind != "patch" or len(latents) < max_patches):
        events = (profiling.step(model, [stream]) or [[]])[0]
        audio += [torch.from_numpy(event.samples) for event in events if isinstance(event, Audio)]
        if work.kind == "patch" and stream.state.held:
            latents.append(stream.state.held[-1])
            if force and (piece := stream.state.piece):
                piece.previous = force(len(latents) - 1)
                piece.inputs = net.embed_patches(piece.previous.view(1, net.config.patch_frames, -1))
    return torch.stack(latents), torch.cat(audio)

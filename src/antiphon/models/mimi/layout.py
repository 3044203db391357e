"""The names and shapes of Mimi's published tensors, and a random checkpoint in that layout."""

import json
from pathlib import Path

import torch
from torch import Tensor

from antiphon.loading.synthetic import Shapes, write_random
from antiphon.models.mimi import WEIGHTS_NAME
from antiphon.models.mimi.config import CONFIG_NAME, FRAME_POSITIONS, MimiConfig


def codebook_name(number: int) -> str:
    return f"quantizer.{f'rvq_rest.vq.layers.{number - 1}' if number else 'rvq_first.vq.layers.0'}._codebook"


def tensor_shapes(config: MimiConfig) -> Shapes:
    dim, stages, shapes = config.dim, len(config.ratios), dict[str, tuple[int, ...]]()

    def conv(at: str, outputs: int, inputs: int, kernel: int) -> None:
        shapes.update({f"{at}.conv.conv.weight": (outputs, inputs, kernel), f"{at}.conv.conv.bias": (outputs,)})

    conv("encoder.model.0", config.filters, 1, 7)
    conv(f"encoder.model.{3 * stages + 2}", dim, config.filters << stages, 3)
    conv("decoder.model.0", config.filters << stages, dim, 7)
    conv(f"decoder.model.{3 * stages + 2}", 1, config.filters, 3)
    for stage, ratio in enumerate(reversed(config.ratios)):
        channels, mirrored = config.filters << stage, 3 * (stages - stage)
        conv(f"encoder.model.{3 * stage + 3}", 2 * channels, channels, 2 * ratio)
        shapes[f"decoder.model.{mirrored - 1}.convtr.convtr.weight"] = (2 * channels, channels, 2 * ratio)
        shapes[f"decoder.model.{mirrored - 1}.convtr.convtr.bias"] = (channels,)
        for at in (f"encoder.model.{3 * stage + 1}", f"decoder.model.{mirrored}"):
            conv(f"{at}.block.1", channels // 2, channels, 3)
            conv(f"{at}.block.3", channels, channels // 2, 1)
    shapes["downsample.conv.conv.conv.weight"] = (dim, dim, 2 * FRAME_POSITIONS)
    shapes["upsample.convtr.convtr.convtr.weight"] = (dim, 1, 2 * FRAME_POSITIONS)
    vectors = ("layer_scale_1.scale", "layer_scale_2.scale", "norm1.weight", "norm1.bias", "norm2.weight", "norm2.bias")
    for at in (
        f"{side}_transformer.transformer.layers.{n}" for side in ("encoder", "decoder") for n in range(config.layers)
    ):
        shapes |= {f"{at}.{name}": (dim,) for name in vectors}
        shapes |= {f"{at}.self_attn.in_proj_weight": (3 * dim, dim), f"{at}.self_attn.out_proj.weight": (dim, dim)}
        shapes |= {f"{at}.linear1.weight": (config.hidden, dim), f"{at}.linear2.weight": (dim, config.hidden)}
    for at in ("quantizer.rvq_first", "quantizer.rvq_rest"):
        shapes[f"{at}.input_proj.weight"] = (config.code_dim, dim, 1)
        shapes[f"{at}.output_proj.weight"] = (dim, config.code_dim, 1)
    for at in map(codebook_name, range(config.codebooks)):
        shapes |= {f"{at}._initialized": (1,), f"{at}.cluster_usage": (config.codebook_size,)}
        shapes[f"{at}.embedding_sum"] = (config.codebook_size, config.code_dim)
    return shapes


def write_synthetic(folder: Path, config: MimiConfig) -> None:
    write_random(folder / WEIGHTS_NAME, tensor_shapes(config), torch.float32, _lively)
    if config != MimiConfig():
        (folder / CONFIG_NAME).write_text(json.dumps(config.as_json()))


def _lively(name: str, noise: Tensor) -> Tensor:
    """Values that carry the signal through at about its level, so that the codes follow the audio."""
    if name.endswith(("_initialized", "cluster_usage", "norm1.weight", "norm2.weight")):
        return 1 + 0.02 * noise.abs()
    if name.endswith("embedding_sum"):
        return 0.3 * torch.nn.functional.normalize(noise, dim=1) * noise.shape[1] ** 0.5
    if noise.ndim == 1:
        return 0.3 + 0.05 * noise if name.endswith("scale") else 0.02 * noise
    inputs = 2 * len(noise) if "model" in name and "convtr" in name else noise[0].numel()
    gain = (
        10 if name.startswith("encoder.model.0.") else 0.1 if len(noise) == 1 else 1
    )  # speech is far below full scale
    return noise * gain / inputs**0.5

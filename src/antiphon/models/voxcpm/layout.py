"""The names and shapes of VoxCPM2's published tensors, and a random checkpoint in that layout."""

import json
import string
import zlib
from pathlib import Path

import torch
from tokenizers import Tokenizer, models, normalizers
from torch import Tensor

from antiphon.loading.synthetic import Shapes, write_random
from antiphon.models.voxcpm.config import AUDIO_START, REFERENCE_END, VaeConfig, VoxConfig

SOLVER = "feat_decoder.estimator"
DILATIONS = (1, 3, 9)
BOUNDARIES = "decoder.sr_bin_boundaries"


def tensor_shapes(config: VoxConfig) -> Shapes:
    dim, local, solver, latent = config.base.dim, config.encoder.dim, config.solver.dim, config.vae.latent_dim
    projections = {
        **{"fsq_layer.in_proj": (config.quantiser_dim, dim), "fsq_layer.out_proj": (dim, config.quantiser_dim)},
        **{"enc_to_lm_proj": (dim, local), "fusion_concat_proj": (dim, 2 * dim), "stop_proj": (dim, dim)},
        **{"lm_to_dit_proj": (solver, dim), "res_to_dit_proj": (solver, dim), "feat_encoder.in_proj": (local, latent)},
        **{f"{SOLVER}.{name}_proj": (solver, latent) for name in ("in", "cond")},
        **{f"{SOLVER}.{name}_mlp.linear_{n}": (solver, solver) for name in ("time", "delta_time") for n in (1, 2)},
        f"{SOLVER}.out_proj": (latent, solver),
    }
    return {
        **{"base_lm.embed_tokens.weight": (config.vocabulary, dim), "stop_head.weight": (2, dim)},
        "feat_encoder.special_token": (1, 1, 1, local),
        **config.base.shapes("base_lm"),
        **config.residual.shapes("residual_lm"),
        **config.encoder.shapes("feat_encoder.encoder"),
        **config.solver.shapes(f"{SOLVER}.decoder"),
        **{f"{name}.weight": shape for name, shape in projections.items()},
        **{f"{name}.bias": shape[:1] for name, shape in projections.items()},
    }


def vae_shapes(config: VaeConfig) -> Shapes:
    shapes: dict[str, tuple[int, ...]] = {BOUNDARIES: (len(config.sr_bin_boundaries),)}

    def conv(at: str, *shape: int, outputs: int = 0) -> None:
        shapes.update(
            {f"{at}.weight_v": shape, f"{at}.weight_g": (shape[0], 1, 1), f"{at}.bias": (outputs or shape[0],)}
        )

    def units(at: str, first: int, dim: int) -> None:
        for unit in (f"{at}.block.{first + n}.block" for n in range(len(DILATIONS))):
            shapes.update({f"{unit}.{n}.alpha": (1, dim, 1) for n in (0, 2)})
            conv(f"{unit}.1", dim, 1, 7)
            conv(f"{unit}.3", dim, dim, 1)

    conv("encoder.block.0", dim := config.encoder_dim, 1, 7)
    for n, stride in enumerate(config.encoder_rates, 1):
        units(at := f"encoder.block.{n}", 0, dim)
        shapes[f"{at}.block.3.alpha"] = (1, dim, 1)
        conv(f"{at}.block.4", 2 * dim, dim, 2 * stride)
        dim *= 2
    for name in ("mu", "logvar"):
        conv(f"encoder.fc_{name}", config.latent_dim, dim, 3)
    conv("decoder.model.0", config.latent_dim, 1, 7)
    conv("decoder.model.1", dim := config.decoder_dim, config.latent_dim, 1)
    for n, stride in enumerate(config.decoder_rates, 2):
        for name in ("scale", "bias"):
            shapes[f"decoder.sr_cond_model.{n}.{name}_embed.weight"] = (len(config.sr_bin_boundaries) + 1, dim)
        shapes[f"decoder.model.{n}.block.0.alpha"] = (1, dim, 1)
        conv(f"decoder.model.{n}.block.1", dim, dim // 2, 2 * stride, outputs=dim // 2)
        units(f"decoder.model.{n}", 2, dim := dim // 2)
    shapes[f"decoder.model.{len(config.decoder_rates) + 2}.alpha"] = (1, dim, 1)
    conv(f"decoder.model.{len(config.decoder_rates) + 3}", 1, dim, 7)
    return shapes


def write_synthetic(folder: Path, config: VoxConfig, dtype: torch.dtype = torch.bfloat16) -> None:
    """Its stop head never fires, so each text runs to its cap."""
    write_random(folder / "model.safetensors", tensor_shapes(config), dtype, _lively)
    vae = {
        name: _lively(name, torch.randn(shape, generator=torch.Generator().manual_seed(zlib.crc32(name.encode()))))
        for name, shape in vae_shapes(config.vae).items()
        if name != BOUNDARIES
    }
    vae[BOUNDARIES] = torch.tensor(config.vae.sr_bin_boundaries, dtype=torch.int32)
    torch.save({"state_dict": vae}, folder / "audiovae.pth")
    (folder / "config.json").write_text(json.dumps(config.as_json(str(dtype).removeprefix("torch."))))
    _write_tokenizer(folder)


def _lively(name: str, noise: Tensor) -> Tensor:
    """Values with which every layer matters, and the audio follows the latents without clipping."""
    if name.endswith(("norm.weight", "alpha", "scale_embed.weight")):
        return 1 + 0.1 * noise
    if name.endswith("weight_g"):
        return (1 + 0.1 * noise) * (0.3 if name.endswith("block.3.weight_g") or len(noise) == 1 else 1)
    if "bias" in name:
        return 0.02 * noise
    if name == "stop_head.weight":
        return 0 * noise
    return noise if "token" in name else noise.mul_(1 / noise.shape[1] ** 0.5)


def _write_tokenizer(folder: Path) -> None:
    """Control tokens, every byte, some syllables, and a Chinese word."""
    controls = ["<unk>", "<s>", "</s>", *(f"<|control_{n}|>" for n in range(3, REFERENCE_END + 1))]
    controls[AUDIO_START] = "<|audio_start|>"
    letters = [*string.ascii_letters, *string.punctuation, *"▁你好世界"]
    merges = [(first, vowel) for first in "▁bcdfghlmnprstw" for vowel in "aeiou"] + [("你", "好"), ("▁", "你好")]
    spellings = [*controls, *(f"<0x{byte:02X}>" for byte in range(256)), *letters, *map("".join, merges)]
    numbers = {spelling: number for number, spelling in enumerate(spellings)}
    tokenizer = Tokenizer(models.BPE(numbers, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.add_special_tokens(controls)
    tokenizer.save(str(folder / "tokenizer.json"))

"""The names and shapes of Moshi's published tensors, and a random checkpoint in that layout."""

import io
import itertools
import json
import string
import tarfile
from dataclasses import replace
from pathlib import Path

import sentencepiece
import torch
from torch import Tensor

from antiphon.loading.synthetic import Shapes, write_random
from antiphon.models.mimi import layout as mimi_layout
from antiphon.models.moshi.config import MoshiConfig

PERSONAPLEX = MoshiConfig(is_personaplex=True, stored_depth_steps=16)
_PRESETS = [f"{kind}{n}" for kind, count in (("NATF", 4), ("NATM", 4), ("VARF", 5), ("VARM", 5)) for n in range(count)]


def tensor_shapes(config: MoshiConfig) -> Shapes:
    dim, depth, steps, tokens = config.dim, config.depth_dim, config.stored_depth_steps, config.codebook_size
    shapes: dict[str, tuple[int, ...]] = {
        "text_emb.weight": (config.text_size + 1, dim),
        "text_linear.weight": (config.text_size, dim),
        "out_norm.alpha": (1, 1, dim),
        "depformer_text_emb.weight": (config.text_size + 1, depth),
        **{f"emb.{n}.weight": (tokens + 1, dim) for n in range(2 * config.codebooks)},
        **{f"depformer_emb.{n}.weight": (tokens + 1, depth) for n in range(steps - 1)},
        **{f"depformer_in.{n}.weight": (depth, dim) for n in range(steps)},
        **{f"linears.{n}.weight": (tokens, depth) for n in range(steps)},
    }

    def layer(at: str, dim: int, hidden: int, gatings: list[str]) -> None:
        shapes.update({f"{at}.norm{n}.alpha": (1, 1, dim) for n in (1, 2)})
        shapes[f"{at}.self_attn.in_proj_weight"] = (len(gatings) * 3 * dim, dim)
        shapes[f"{at}.self_attn.out_proj.weight"] = (len(gatings) * dim, dim)
        for gating in gatings:
            shapes[f"{at}.{gating}.linear_in.weight"] = (2 * hidden, dim)
            shapes[f"{at}.{gating}.linear_out.weight"] = (dim, hidden)

    for n in range(config.layers):
        layer(f"transformer.layers.{n}", dim, config.hidden, ["gating"])
    for n in range(config.depth_layers):
        layer(f"depformer.layers.{n}", depth, config.depth_hidden, [f"gating.{step}" for step in range(steps)])
    return shapes


def write_synthetic(folder: Path, config: MoshiConfig, dtype: torch.dtype = torch.bfloat16) -> None:
    write_random(folder / config.weights_name, tensor_shapes(config), dtype, _lively)
    mimi_layout.write_synthetic(folder, config.codec)
    _write_tokenizer(folder / config.tokenizer_name, config.text_size)
    if config.is_personaplex:
        _write_voices(folder / "voices.tgz", config)
    if replace(config, is_personaplex=False) != MoshiConfig():  # Moshi's own release has no config
        described = {"model_type": "personaplex", "version": "7b-v1"} if config == PERSONAPLEX else config.as_json()
        (folder / "config.json").write_text(json.dumps(described))


def _lively(name: str, noise: Tensor) -> Tensor:
    """Values with which every layer matters and the tokens vary."""
    if name.endswith("alpha"):
        return 1 + 0.1 * noise
    return noise.mul_(0.25 if "emb" in name else 1.5 / noise.shape[1] ** 0.5)


def _write_tokenizer(path: Path, size: int) -> None:
    """Moshi's four control tokens, every byte and letter, and made-up words."""
    alphabet = string.ascii_letters + " "
    spellings = ("▁" + "".join(letters) for letters in itertools.product("bdfgklmnprst", "aeiou", repeat=3))
    with path.open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([alphabet]),
            model_writer=file,
            model_type="char",
            vocab_size=size,
            pad_id=3,
            byte_fallback=True,
            user_defined_symbols=list(itertools.islice(spellings, size - 4 - 256 - len(alphabet))),
            normalization_rule_name="identity",
            minloglevel=2,
        )


def _write_voices(path: Path, config: MoshiConfig) -> None:
    generator = torch.Generator().manual_seed(0)
    with tarfile.open(path, "w:gz") as archive:
        for number, name in enumerate(_PRESETS):
            cache = torch.randint(config.codebook_size, (1, len(config.delays), 4), generator=generator)
            cache[:, 0] = config.pad_token
            embeddings = torch.randn(min(50, config.context // 10) + number % 4, 1, 1, config.dim, generator=generator)
            file = io.BytesIO()
            torch.save({"embeddings": embeddings.bfloat16(), "cache": cache}, file)
            member = tarfile.TarInfo(f"voices/{name}.pt")
            member.size = file.tell()
            archive.addfile(member, io.BytesIO(file.getvalue()))

"""Mimi as `transformers` stores it, read under Kyutai's names."""

import re
from pathlib import Path

import torch
from torch import Tensor

from antiphon.loading.checkpoint import Checkpoint

_RENAMED = {
    r"(\.conv|\.convtr)+\.": ".conv.",
    r"\.(model|transformer\.layers|vq\.layers)\.": ".layers.",
    **{"norm1": "input_layernorm", "norm2": "post_attention_layernorm", "linear": "mlp.fc", "out_proj": "o_proj"},
    **{"layer_scale_1": "self_attn_layer_scale", "layer_scale_2": "mlp_layer_scale"},
    **{"rvq_first": "semantic_residual_vector_quantizer", "rvq_rest": "acoustic_residual_vector_quantizer"},
    **{r"\._": ".", "embedding_sum": "embed_sum"},
}
_QKV = "in_proj_weight"


def open_checkpoint(path: Path, heads: int) -> Checkpoint:
    """In either layout."""
    file = Checkpoint(path)
    return Renamed(path, heads) if "downsample.conv.weight" in file else file


class Renamed(Checkpoint):
    def __init__(self, path: Path, heads: int) -> None:
        super().__init__(path)
        self._heads = heads

    def take(self, name: str, *shape: int) -> Tensor:
        name = _stored(name)
        if not name.endswith(_QKV):
            return super().take(name, *shape)
        take, dim = super().take, shape[1]
        *rotated, values = (take(name.replace(_QKV, f"{part}_proj.weight"), dim, dim) for part in "qkv")
        # Its rotation pairs each head's halves, and Kyutai's pairs neighbours.
        paired = torch.cat(rotated).unflatten(0, (2 * self._heads, 2, -1)).transpose(1, 2).flatten(0, 2)
        return torch.cat([paired, values])

    def skip(self, *endings: str) -> None:
        super().skip(*map(_stored, endings))


def _stored(name: str) -> str:
    for pattern, replacement in _RENAMED.items():
        name = re.sub(pattern, replacement, name)
    return name

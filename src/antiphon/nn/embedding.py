"""A table of token vectors."""

import torch
from torch import Tensor

from antiphon.core.model import Width
from antiphon.kernels import target
from antiphon.nn.cache import storage_dtype

_CHUNK_ROWS = 1024  # converted at a time


def table_dtype(width: Width) -> torch.dtype:
    """Beside int4 weights a large table in bfloat16 would be a quarter of the model."""
    return torch.int8 if width == "int4" else storage_dtype(width)


class Embedding:
    def __init__(self, weight: Tensor, width: Width) -> None:
        """weight: [tokens, dim]"""
        self._table = torch.empty(weight.shape, dtype=table_dtype(width))
        self._scales = torch.ones(len(weight), 1)
        for rows, table, scales in zip(
            *(t.split(_CHUNK_ROWS) for t in (weight, self._table, self._scales)), strict=True
        ):
            if table.dtype == torch.int8:
                scales.copy_(rows.float().abs().amax(1, keepdim=True).clamp(min=1e-30) / 127)
                rows = (rows / scales).round_()
            table.copy_(rows)
        self._table, self._scales = self._table.to(target.current().device), target.place(self._scales)

    def __call__(self, tokens: Tensor) -> Tensor:
        """[rows] -> float32 [rows, dim]"""
        return self._table[tokens] * self._scales[tokens]

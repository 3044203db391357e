"""A table of token vectors."""

from collections.abc import Sequence

import torch
from torch import Tensor

from antiphon.core.settings import Precision
from antiphon.kernels import target, weight_cache
from antiphon.nn.cache import storage_dtype

_CHUNK_ROWS = 1024  # converted at a time


def table_dtype(precision: Precision) -> torch.dtype:
    """Beside int4 weights a large table in bfloat16 would be a quarter of the model."""
    return torch.int8 if precision == "int4" else storage_dtype(precision)


def _narrowed(weight: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    table, scales = torch.empty(weight.shape, dtype=dtype), torch.ones(len(weight), 1)
    for rows, own_rows, own_scales in zip(*(t.split(_CHUNK_ROWS) for t in (weight, table, scales)), strict=True):
        if dtype == torch.int8:
            own_scales.copy_(rows.float().abs().amax(1, keepdim=True).clamp(min=1e-30) / 127)
            rows = (rows / own_scales).round_()
        own_rows.copy_(rows)
    return table, scales


def stored_table(tables: Sequence[Tensor], precision: Precision) -> Tensor:
    """Tables [tokens, dim] one after another, unquantised and on the target."""

    def make() -> list[Tensor]:
        whole = torch.empty(sum(map(len, tables)), tables[0].shape[1], dtype=storage_dtype(precision))
        for part, table in zip(whole.split([*map(len, tables)]), tables, strict=True):
            part.copy_(table)
        return [whole]

    return weight_cache.kept(make)[0].to(target.current().device)


class Embedding:
    def __init__(self, weight: Tensor, precision: Precision) -> None:
        """weight: [tokens, dim]"""
        table, scales = weight_cache.kept(lambda: _narrowed(weight, table_dtype(precision)))
        self._table, self._scales = table.to(target.current().device), target.place(scales)

    def __call__(self, tokens: Tensor) -> Tensor:
        """[rows] -> float32 [rows, dim]"""
        return self._table[tokens] * self._scales[tokens]

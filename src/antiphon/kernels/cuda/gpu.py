"""Matrix products and attention on a GPU. Triton is imported only when one of its kernels is launched."""

import contextlib
import logging
import os
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from antiphon.core.settings import Precision
from antiphon.kernels import target
from antiphon.kernels.rows import Layout

log = logging.getLogger(__name__)

GROUP = {"int8": 64, "int4": 32}  # inputs that share a scale
_STEP_INPUTS = 64  # of the low-bit kernel
_CHUNK_ROWS = 4096  # quantised at a time
_TOLERANCE = 0.02  # of the largest output; both sides round to bfloat16, at different places
_verdicts: dict[Hashable, bool] = {}


def launch(name: str, grid: tuple[int, ...], *tensors: Any, **settings: Any) -> None:
    from antiphon.kernels.cuda import triton_kernels

    first = tensors[0]
    with torch.cuda.device(first.device) if first.is_cuda else contextlib.nullcontext():
        getattr(triton_kernels, name)[grid](*tensors, **settings)


def agrees(what: str, device: torch.device, run: Callable[[bool], Tensor]) -> bool:
    """Whether `run` gives the same with a kernel and without. It is tried once for each `what`."""
    if (what, device) not in _verdicts:
        try:
            ours, plain = run(True), run(False)
            error = float((ours - plain).abs().max() / plain.abs().max().clamp(min=1e-30))
            why = "" if error <= _TOLERANCE else f"it differs from plain torch by {error:.0%}"
        except Exception as failure:  # from Triton's import, its compiler, the C compiler that it calls, or the driver
            why = f"{type(failure).__name__}: {failure}"
        if why:
            log.warning("%s failed its check on %s, so plain torch is used, which is slower: %s", what, device, why)
        _verdicts[what, device] = not why
    return _verdicts[what, device]


def _narrows() -> bool:
    return os.environ.get("TRITON_INTERPRET") != "1"  # the interpreter cannot multiply in bfloat16


def quantised(weights: Tensor, precision: Precision) -> tuple[Tensor, Tensor]:
    """float32 [..., inputs] -> unsigned levels [..., groups, group] and bfloat16 scales [..., groups]"""
    groups, offset = weights.unflatten(-1, (-1, GROUP[precision])), 128 if precision == "int8" else 8
    high, low = groups.amax(-1, keepdim=True), groups.amin(-1, keepdim=True)
    # The weight of largest magnitude takes the one level that has no opposite, -offset, so none is wasted.
    scales = (torch.where(high > -low, high, low) / -offset).bfloat16()
    divisors = scales.float().masked_fill(scales == 0, 1)
    return (groups / divisors).round_().clamp_(-offset, offset - 1).add_(offset).to(torch.uint8), scales.squeeze(-1)


class Product:
    """x @ weight.T, from float32 to float32. Beside narrower weights x is rounded to bfloat16, for the tensor cores.

    Low-bit weights are `levels` [outputs, inputs] of weight + 128, and `scales` [outputs, groups]. In int4 the levels
    are half as many bytes, of weight + 8: low nibbles hold a group of 32 inputs, and high ones the next.
    """

    def __init__(self, weight: Tensor, precision: Precision) -> None:
        self._precision, self._has_kernel = precision, target.current().matmul_kernel
        if precision not in GROUP:
            self._weight = target.place(weight, torch.float32 if precision == "f32" else torch.bfloat16)
            return
        chunks = [self._packed(target.place(chunk).float()) for chunk in weight.split(_CHUNK_ROWS)]
        self._levels, self._scales = (torch.cat(parts) for parts in zip(*chunks, strict=True))
        if self._has_kernel and target.current().tries_shapes:
            what = f"the {precision} product of {weight.shape[1]} by {len(weight)}"
            self._has_kernel = agrees(what, self._levels.device, partial(self._trial, weight.shape[1]))

    def _trial(self, inputs: int, with_kernel: bool) -> Tensor:
        """In both sizes of tile."""
        self._has_kernel, x = with_kernel, torch.randn(17, inputs, generator=torch.Generator().manual_seed(0))
        return torch.cat([self(target.place(x[:rows])) for rows in (1, 17)])

    def __call__(self, x: Tensor) -> Tensor:
        if self._precision == "f32":
            return F.linear(x, self._weight)
        x = x.bfloat16()
        if self._precision == "bf16":
            return F.linear(x, self._weight).float()
        x = F.pad(x, (0, missing)) if (missing := -x.shape[1] % _STEP_INPUTS) else x.contiguous()
        if not self._has_kernel:
            chunks = zip(self._levels.split(_CHUNK_ROWS), self._scales.split(_CHUNK_ROWS), strict=True)
            return torch.cat([F.linear(x, self._unpacked(*chunk)) for chunk in chunks], dim=1).float()
        (rows, inputs), outputs = x.shape, len(self._levels)
        out = x.new_empty((rows, outputs), dtype=torch.float32)
        # A few rows are bound by memory, and narrow tiles give every multiprocessor some of the weights to read.
        tile_rows, columns = (16, 32) if rows <= 16 else (64, 64)
        if rows:
            launch(
                "low_bit_matmul",
                (-(-outputs // columns), -(-rows // tile_rows)),
                *(x, self._levels, self._scales, out, rows),
                **{"OUTPUTS": outputs, "INPUTS": inputs, "INT4": self._precision == "int4", "NARROW": _narrows()},
                **{"ROWS": tile_rows, "COLUMNS": columns, "num_stages": 4},
            )
        return out

    def _packed(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        levels, scales = quantised(F.pad(weight, (0, -weight.shape[1] % _STEP_INPUTS)), self._precision)
        if self._precision == "int4":
            levels = levels[:, 0::2] | levels[:, 1::2] << 4
        return levels.flatten(1), scales

    def _unpacked(self, levels: Tensor, scales: Tensor) -> Tensor:
        levels = levels.unflatten(1, (-1, GROUP[self._precision]))
        if self._precision == "int4":
            levels = torch.stack([levels & 15, levels >> 4], dim=2).flatten(1, 2)
        return ((levels.bfloat16() - (8 if self._precision == "int4" else 128)) * scales[:, :, None]).flatten(1)


def takes(head_dim: int) -> bool:
    """Whether the attention kernels can."""
    return head_dim in (16, 32, 64, 128, 256)


def store(data: Tensor, head_dim: int, x: Tensor, rows: Layout, heads: int, rotation: Tensor | None) -> None:
    tensors, settings = _ring_arguments(data, head_dim, x, heads, rotation)
    grid = rows.total, heads + 2 * data.shape[2]
    # With one warp, no thread can read a query that another has already rotated.
    launch("store", grid, *tensors, rows.table, rows.owners, rows.positions, **settings, num_warps=1)


def attend(
    data: Tensor,
    head_dim: int,
    x: Tensor,
    rows: Layout,
    heads: int,
    window: int | None,
    to_sinks: Tensor | None,
    merged: int,
) -> Tensor:
    tensors, settings = _ring_arguments(data, head_dim, x, heads, to_sinks)
    out, queries = x.new_empty((rows.total, heads * head_dim)), rows.longest * heads // data.shape[2]
    narrow = data.dtype != torch.float32 and _narrows()
    block = 64 if queries > 32 and narrow else 16
    settings |= {"WINDOW": window or 0, "MERGED": merged}
    settings |= {"NARROW": narrow, "QUERIES": block, "KEYS": 64 if narrow else 32}
    grid = -(-queries // block), data.shape[2], len(rows.table)
    launch("attend", grid, *tensors, rows.table, rows.last, out, **settings, num_stages=2)
    return out


def _ring_arguments(
    data: Tensor, head_dim: int, x: Tensor, heads: int, rotation: Tensor | None
) -> tuple[tuple[Tensor, ...], dict[str, int]]:
    """data: [slots, 2, kv_heads, capacity, vector]. What a kernel does not read is stood in for by x."""
    is_int8 = data.dtype == torch.int8
    tensors = x, x if rotation is None else rotation.contiguous(), data, data.view(torch.float32) if is_int8 else x
    sizes = {"X_STRIDE": x.shape[1], "SLOT_STRIDE": data.stride(0), "CAPACITY": data.shape[3], "VECTOR": data.shape[4]}
    heads_of = {"DIM": head_dim, "HEADS": heads, "KV_HEADS": data.shape[2]}
    return tensors, {**sizes, **heads_of, "ROTATES": rotation is not None, "INT8": is_int8}

"""Quantises weight matrices and lays them out for the C kernels.

Output columns come in panels of 32, so that a vector register holds one input's weights for many outputs:

    f32, bf16   [panels, inputs, 32]
    int8        [panels, inputs / 4, 32, 4]   each byte is the weight + 128
    int4        [panels, inputs / 8, 32, 4]   low nibbles hold four inputs, high ones the next four; each + 8
    scales      [panels, groups, 32] in bfloat16, one for each 64 (int8) or 32 (int4) inputs
"""

import contextlib
import math
import mmap
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from antiphon.core.model import Width

PANEL = 32
GROUP = {"int8": 64, "int4": 32}
_HUGE_PAGE_BYTES = 2 << 20
_CHUNK_WEIGHTS = 1 << 20  # converted at a time, so that loading never holds a large matrix in float32


@dataclass(frozen=True)
class Packed:
    width: Width
    inputs: int
    data: Tensor
    scales: Tensor | None = None

    @property
    def padded_inputs(self) -> int:
        return _padded(self.inputs, self.width)


def pack(weight: Tensor, width: Width) -> Packed:
    """weight: [outputs, inputs], of any float type"""
    outputs, inputs = weight.shape
    padded_inputs = _padded(inputs, width)
    panels, chunk_panels = -(-outputs // PANEL), max(1, _CHUNK_WEIGHTS // (PANEL * inputs))
    data = scales = None
    for first in range(0, panels, chunk_panels):
        chunk = weight[first * PANEL : (first + chunk_panels) * PANEL].float()
        chunk = F.pad(chunk, (0, padded_inputs - inputs, 0, -len(chunk) % PANEL)).view(-1, PANEL, padded_inputs)
        chunk_data, chunk_scales = _pack_panels(chunk, width)
        data = _place(data, chunk_data, first, panels)
        scales = None if chunk_scales is None else _place(scales, chunk_scales, first, panels)
    assert data is not None
    return Packed(width, inputs, data, scales)


def quantised(weights: Tensor, width: Width) -> tuple[Tensor, Tensor]:
    """float32 [..., inputs] -> unsigned levels [..., groups, group] and bfloat16 scales [..., groups]"""
    groups, offset = weights.unflatten(-1, (-1, GROUP[width])), 128 if width == "int8" else 8
    high, low = groups.amax(-1, keepdim=True), groups.amin(-1, keepdim=True)
    # The weight of largest magnitude takes the one level that has no opposite, -offset, so none is wasted.
    scales = (torch.where(high > -low, high, low) / -offset).bfloat16()
    divisors = scales.float().masked_fill(scales == 0, 1)
    return (groups / divisors).round_().clamp_(-offset, offset - 1).add_(offset).to(torch.uint8), scales.squeeze(-1)


def _padded(inputs: int, width: Width) -> int:
    return inputs + -inputs % GROUP.get(width, 1)


def _place(whole: Tensor | None, chunk: Tensor, first: int, panels: int) -> Tensor:
    whole = _empty((panels, *chunk.shape[1:]), chunk.dtype) if whole is None else whole
    whole[first : first + len(chunk)] = chunk
    return whole


def _empty(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """On huge pages where it fills some: every step reads all the weights, and would miss the TLB every 4 kB."""
    size = math.prod(shape) * dtype.itemsize
    if size < _HUGE_PAGE_BYTES or not hasattr(mmap, "MADV_HUGEPAGE"):
        return torch.empty(shape, dtype=dtype)
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):  # a kernel built without them
        memory.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(memory, dtype=dtype).view(shape)


def _pack_panels(panels: Tensor, width: Width) -> tuple[Tensor, Tensor | None]:
    """panels: [panels, PANEL, inputs]"""
    if width not in GROUP:
        return panels.transpose(1, 2).to(torch.float32 if width == "f32" else torch.bfloat16), None
    levels, scales = quantised(panels, width)
    quads = levels.view(len(panels), PANEL, -1, 4).transpose(1, 2)  # [panels, inputs / 4, PANEL, 4]
    if width == "int4":
        quads = quads[:, 0::2] | quads[:, 1::2] << 4
    return quads, scales.transpose(1, 2)


def unpack(packed: Packed) -> Tensor:
    """The float32 matrix [panels * PANEL, inputs] that `packed` stands for."""
    if packed.scales is None:
        return packed.data.transpose(1, 2).flatten(0, 1).float()
    quads = packed.data
    if packed.width == "int4":
        quads = torch.stack([quads & 15, quads >> 4], dim=2).flatten(1, 2)
    levels = quads.transpose(1, 2).flatten(2).float() - (128 if packed.width == "int8" else 8)
    groups = levels.unflatten(2, (-1, GROUP[packed.width])) * packed.scales.transpose(1, 2).unsqueeze(3)
    return groups.flatten(2).flatten(0, 1)[:, : packed.inputs]

"""Quantises weight matrices and lays them out for the C kernels.

Output columns come in panels of 32, so that a vector register holds one input's weights for many outputs:

    f32, bf16   [panels, inputs, 32]
    int8        [panels, inputs / 4, 32, 4]   each byte is the weight + 128
    int4        [panels, inputs / 64, 1088]   multipliers [2, 32], one for each 32 inputs; then levels [8, 32, 4],
                                              whose low nibbles hold four inputs and high ones the next four, each + 8
    int16       [panels, inputs / 2, 32, 2]
    scales      [panels, 32]

Kernels that sum in 16-bit words take int4 interleaved. The two halves of every 64 inputs then take turns, two inputs at
a time, and the multipliers are [32, 2]. So each word has one multiplier, and gathers twice as many products.

A product in int8 or int4 has one scale for its row and one for its column, so its whole sum is made in integers. That
would let one large input drown the rest. So both sides are first mixed by the same Hadamard transform, which spreads
every input over up to 512 and leaves the product as it was. int16 is fine enough without that.
"""

import contextlib
import math
import mmap
from dataclasses import dataclass
from functools import cache
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from antiphon.core.settings import Precision

Format = Precision | Literal["int16"]  # which is no setting, but a model's choice for some of its layers

PANEL = 32
WORD_CHANNELS = 16  # in int16, the inputs that share a scale are a multiple of this
_GROUP, _HALF_GROUP, _MIXED_INPUTS = 64, 32, 512  # as in csrc/kernels.h
_LARGEST_MULTIPLIER = 15  # times a level, it fits a byte
# Without a dot product of bytes, the products of 16 weights share a 16-bit word (csrc/madd.h). Rounding adds up to 2 to
# this length and to the activations' 160, and 202 * 162 still fits.
_LONGEST_WORD = 200
_LONGEST_TAP = 65_000  # in int16; times the length of a step in csrc/words.h, it fits 32 bits
_HUGE_PAGE_BYTES = 2 << 20
_CHUNK_WEIGHTS = 1 << 20  # converted at a time, so that loading never holds a large matrix in float32


@dataclass(frozen=True)
class Packed:
    precision: Format
    inputs: int
    data: Tensor
    scales: Tensor | None = None

    @property
    def padded_inputs(self) -> int:
        return _padded(self.inputs, self.precision)


def pack(weight: Tensor, precision: Format, channels: int = 0, is_interleaved: bool = False) -> Packed:
    """weight: [outputs, inputs], of any float type. In int16, each tap has `channels` of the inputs."""
    outputs, inputs = weight.shape
    padded_inputs = _padded(inputs, precision)
    panels, chunk_panels = -(-outputs // PANEL), max(1, _CHUNK_WEIGHTS // (PANEL * inputs))
    data = scales = None
    for first in range(0, panels, chunk_panels):
        chunk = weight[first * PANEL : (first + chunk_panels) * PANEL].float()
        chunk = F.pad(chunk, (0, padded_inputs - inputs, 0, -len(chunk) % PANEL)).view(-1, PANEL, padded_inputs)
        chunk_data, chunk_scales = (
            _as_int16(chunk, channels) if precision == "int16" else _pack_panels(chunk, precision)
        )
        if precision == "int4" and is_interleaved:
            chunk_data = _interleaved(chunk_data)
        data = _place(data, chunk_data, first, panels)
        scales = None if chunk_scales is None else _place(scales, chunk_scales, first, panels)
    assert data is not None
    return Packed(precision, inputs, data, scales)


def _padded(inputs: int, precision: Format) -> int:
    return inputs + -inputs % _GROUP if precision in ("int8", "int4") else inputs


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


def _pack_panels(panels: Tensor, precision: Precision) -> tuple[Tensor, Tensor | None]:
    """panels: [panels, PANEL, inputs]"""
    if precision in ("f32", "bf16"):
        return panels.transpose(1, 2).to(torch.float32 if precision == "f32" else torch.bfloat16), None
    inputs = panels.shape[2]
    data, scales = (_as_int8 if precision == "int8" else _as_int4)(_transformed(panels * _signs(inputs)))
    return data, scales[:, :, 0] / _block(inputs)


def _as_int16(panels: Tensor, channels: int) -> tuple[Tensor, Tensor | None]:
    longest = panels.unflatten(2, (-1, channels)).norm(dim=3).amax(2)
    scales = torch.maximum(panels.abs().amax(2) / 32_767, longest / _LONGEST_TAP)
    words = (panels / scales.masked_fill(scales == 0, 1)[..., None]).round_().to(torch.int16)
    return words.unflatten(2, (-1, 2)).transpose(1, 2), scales


def _as_int8(mixed: Tensor) -> tuple[Tensor, Tensor]:
    words = mixed.square().unflatten(2, (-1, _HALF_GROUP // 4, 4)).sum(3).unflatten(3, (2, 2)).sum(4).flatten(2)
    scales = torch.maximum(mixed.abs().amax(2, True) / 127, words.amax(2, True).sqrt() / _LONGEST_WORD)
    return _quads(mixed.div_(scales.masked_fill(scales == 0, 1)).round_().add_(128)), scales


def _as_int4(mixed: Tensor) -> tuple[Tensor, Tensor]:
    halves = mixed.unflatten(2, (-1, _HALF_GROUP))
    high, low = halves.amax(3), halves.amin(3)
    # The weight of largest magnitude takes the one level that has no opposite, -8, so none is wasted.
    steps = torch.where(high > -low, high, low) / -8
    scales = steps.abs().amax(2, keepdim=True) / _LARGEST_MULTIPLIER
    halves /= scales.masked_fill(scales == 0, 1)[..., None]
    below = torch.copysign((steps / scales).nan_to_num_().abs_().floor_().clamp_(1, _LARGEST_MULTIPLIER - 1), steps)
    above = below + below.sign()
    multipliers = torch.where(_int4_error(halves, below) < _int4_error(halves, above), below, above)
    quads = _quads(_int4_levels(halves, multipliers).add_(8))
    parts = multipliers.to(torch.int8).view(torch.uint8).transpose(1, 2), quads[:, 0::2] | quads[:, 1::2] << 4
    groups = len(mixed), mixed.shape[2] // _GROUP, -1
    return torch.cat([part.reshape(groups) for part in parts], dim=2), scales


def _interleaved(groups: Tensor) -> Tensor:
    """int4 [panels, groups, 1088], in the other layout."""
    multipliers = groups[..., : 2 * PANEL].unflatten(2, (2, PANEL)).transpose(2, 3)
    pairs = groups[..., 2 * PANEL :].view(torch.int16).unflatten(2, (2, -1, PANEL, 2))  # [.., half, step, column, pair]
    first, second = pairs[..., 0], pairs[..., 1]
    low, high = first & 0x0F0F | (second & 0x0F0F) << 4, first >> 4 & 0x0F0F | second & ~0x0F0F
    levels = torch.stack([low, high], dim=4).permute(0, 1, 3, 4, 5, 2).flatten(2)  # [.., step, nibble, column, half]
    return torch.cat([multipliers.flatten(2), levels.view(torch.uint8)], dim=2)


def _int4_levels(halves: Tensor, multipliers: Tensor) -> Tensor:
    return (halves / multipliers[..., None]).round_().clamp_(-8, 7)


def _int4_error(halves: Tensor, multipliers: Tensor) -> Tensor:
    return _int4_levels(halves, multipliers).mul_(multipliers[..., None]).sub_(halves).norm(dim=-1)


def _quads(levels: Tensor) -> Tensor:
    """[panels, PANEL, inputs...] -> bytes [panels, inputs / 4, PANEL, 4]"""
    words = levels.to(torch.uint8).flatten(2).view(torch.int32)
    return words.transpose(1, 2).contiguous()[..., None].view(torch.uint8)


def _block(inputs: int) -> int:
    """How many are mixed with each other."""
    return math.gcd(inputs, _MIXED_INPUTS)


@cache
def _signs(inputs: int) -> Tensor:
    """They look random. Without them, a block of like values would be gathered into one large one."""
    return 1.0 - 2 * ((torch.arange(inputs) % _block(inputs)) ** 3 % 1019 % 2)


def _transformed(x: Tensor) -> Tensor:
    """The Hadamard transform of each block of the last dimension, as two small ones. It is not normalised."""
    side = _block(x.shape[-1]) // 32
    return (_hadamard(side) @ (x.reshape(-1, side, 32) @ _hadamard(32))).view(x.shape)


@cache
def _hadamard(size: int) -> Tensor:
    return torch.tensor([[(-1.0) ** (row & column).bit_count() for column in range(size)] for row in range(size)])


def unpack(packed: Packed) -> Tensor:
    """The float32 matrix [panels * PANEL, inputs] that `packed` stands for, unless it is interleaved."""
    if packed.scales is None:
        return packed.data.transpose(1, 2).flatten(0, 1).float()
    if packed.precision == "int16":
        return (packed.data.transpose(1, 2).flatten(2) * packed.scales[:, :, None]).flatten(0, 1)
    if packed.precision == "int8":
        levels = packed.data.float() - 128
    else:
        multipliers = packed.data[:, :, : 2 * PANEL].view(torch.int8).reshape(len(packed.data), -1, 1, PANEL, 1)
        nibbles = packed.data[:, :, 2 * PANEL :].reshape(len(packed.data), -1, _HALF_GROUP // 8, PANEL, 4)
        levels = (
            torch.stack([nibbles & 15, nibbles >> 4], dim=3)
            .flatten(2, 3)
            .float()
            .sub_(8)
            .mul_(multipliers)
            .flatten(1, 2)
        )
    mixed = levels.transpose(1, 2).flatten(2) * packed.scales[:, :, None]
    return (_transformed(mixed) * _signs(packed.padded_inputs)).flatten(0, 1)[:, : packed.inputs]

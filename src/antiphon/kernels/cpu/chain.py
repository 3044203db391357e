"""Causal convolutions in turn, as one call of the C kernels."""

import math
from array import array
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import torch
from torch import Tensor

from antiphon.kernels import backend
from antiphon.kernels.filter import Filter
from antiphon.kernels.linear import Linear


class Link(NamedTuple):
    """A signal is one stretch of values. A window holds `tail_values` of the window before, and `hop` new ones."""

    layer: Linear | Filter
    tail_values: int
    hop: int
    saves: bool = False  # its input, for a residual
    adds: bool = False  # the input that was saved last


class FusedChain:
    def __init__(self, links: Sequence[Link]) -> None:
        self._links, self._structs = links, array("q")  # the kernel is given only their addresses
        self._tail_values = sum(link.tail_values for link in links)
        self._rate, self._multiple, saved = Fraction(1), 1, None  # values out for each in; what the values in must be
        for layer, tail_values, hop, saves, adds in links:
            is_linear = isinstance(layer, Linear)
            saved, windows = self._rate if saves else saved, self._rate / hop
            self._rate, self._multiple = windows * layer.outputs, math.lcm(self._multiple, windows.denominator)
            fits = layer.inputs == tail_values + hop and (is_linear or hop == layer.outputs)
            if not fits or (adds and not (is_linear and saved == self._rate)):
                raise ValueError(f"a layer of {layer.inputs} inputs and {layer.outputs} outputs does not fit its chain")
            # `Link` in csrc/kernels.h
            addresses = (layer.address, 0) if is_linear else (0, layer.address)
            self._structs.extend([*addresses, tail_values, hop, layer.outputs, saves, adds])

    def __call__(self, x: Tensor, tails: Tensor, channels: int) -> Tensor:
        """x: [streams, time, inputs]; tails: [streams, every link's], which it updates -> [streams, time, channels]"""
        streams, time, inputs = x.shape
        values, x = time * inputs, x.contiguous()
        steps, spare = divmod(values * self._rate.numerator, channels * self._rate.denominator)
        if spare or not values or values % self._multiple or x.dtype != torch.float32:
            raise ValueError(f"expected a multiple of {self._multiple} float32 values, not {x.dtype} {tuple(x.shape)}")
        if (tails.shape, tails.dtype, tails.stride(1)) != ((streams, self._tail_values), torch.float32, 1):
            raise ValueError(f"expected {streams} float32 tails of {self._tail_values}, not {tuple(tails.shape)}")
        out = x.new_empty((streams, steps, channels))
        # `Chain` in csrc/kernels.h
        backend.native.chain(
            self._structs.buffer_info()[0], len(self._links), x.data_ptr(), streams, values,
            tails.data_ptr(), tails.stride(0), out.data_ptr(),
        )  # fmt: skip
        return out

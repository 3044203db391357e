"""Causal convolutions in turn. With each one's last inputs carried, any chunking gives the same signal."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from antiphon.kernels import target
from antiphon.kernels.cpu.chain import FusedChain, Link
from antiphon.kernels.rows import Layout
from antiphon.nn.conv import Conv, Depthwise


class Residual(NamedTuple):
    """Its input is added to its output."""

    first: Sequence[Conv | Depthwise]
    last: Conv


Layer = Conv | Depthwise | Residual


class Chain:
    def __init__(self, layers: Sequence[Layer]) -> None:
        self._links = [own for layer in layers for own in _links(layer)]
        convs, links = zip(*self._links, strict=True)
        if any(one.outputs != other.inputs for one, other in pairwise(convs)):
            raise ValueError(f"channels of {[(conv.inputs, conv.outputs) for conv in convs]} do not make a chain")
        self._inputs, self._outputs = convs[0].inputs, convs[-1].outputs
        self._tail_sizes = [link.tail_values for link in links]
        self.tail_values = sum(self._tail_sizes)
        self._fused = FusedChain(links) if all(link.layer.address for link in links) else None

    def __call__(self, x: Tensor, tails: Tensor) -> Tensor:
        """The next chunk, [batch, time, channels], whose length is a multiple of the strides.

        tails: [batch, tail_values], each convolution's inputs before the chunk; they are updated in place
        """
        if x.shape[2] != self._inputs:
            raise ValueError(f"expected {self._inputs} channels, not {x.shape[2]}")
        if self._fused:
            return self._fused(x, tails, self._outputs)
        saved = x
        for (conv, link), own in zip(self._links, tails.split(self._tail_sizes, dim=1), strict=True):
            saved = x if link.saves else saved
            if link.tail_values:
                tail = own.unflatten(1, (-1, conv.inputs))
                x = torch.cat([tail, x], dim=1)
                tail.copy_(x[:, -tail.shape[1] :])
            x = conv(x, saved) if link.adds and isinstance(conv, Conv) else conv(x)
        return x


def _links(layer: Layer) -> Iterator[tuple[Conv | Depthwise, Link]]:
    is_residual = isinstance(layer, Residual)
    convs = [*layer.first, layer.last] if isinstance(layer, Residual) else [layer]
    for conv in convs:
        sizes = (conv.kernel - conv.stride) * conv.inputs, conv.stride * conv.inputs
        yield conv, Link(conv.layer, *sizes, is_residual and conv is convs[0], is_residual and conv is convs[-1])


def new_tails(slots: int, values: int) -> Tensor:
    return torch.zeros(slots, values, device=target.current().device)


class Carried:
    """Some slots' tails for their next chunk; zeros for a first one. A repeat notices nothing until `commit`."""

    def __init__(self, every_slot: Tensor, rows: Layout) -> None:
        self._every_slot, self._slots, self.rows = every_slot, rows.slots, rows
        self.tails = every_slot.index_select(0, self._slots)
        if rows.may_be_fresh:
            self.tails.masked_fill_(rows.is_fresh, 0)

    def commit(self) -> None:
        self._every_slot[self._slots] = self.tails

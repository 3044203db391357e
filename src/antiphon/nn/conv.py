"""Streaming convolutions. Signals are time-major, so a window is a stretch of memory and the product is a `Linear`."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from antiphon.core.model import Width
from antiphon.kernels import target
from antiphon.kernels.filter import Filter
from antiphon.kernels.linear import Activation, Deferred, Linear, made
from antiphon.kernels.rows import Layout


class Causal(ABC):
    inputs: int
    kernel: int  # the steps from its first tap to its last
    stride: int

    @abstractmethod
    def __call__(self, x: Tensor) -> Tensor: ...

    def stream(self, x: Tensor, tail: Tensor) -> Tensor:
        """The causal convolution of the next chunk, whose length is a multiple of the stride.

        tail: [batch, kernel - stride, inputs], the inputs before the chunk; it is updated in place
        """
        joined = torch.cat([tail, x], dim=1)
        tail.copy_(joined[:, x.shape[1] :])
        return self(joined)


class Conv(Causal):
    def __init__(
        self,
        weight: Tensor | Deferred,  # [outputs, inputs, kernel]
        bias: Tensor | None,
        width: Width,
        stride: int = 1,
        activation: Activation = None,
        elu_first: bool = False,
    ) -> None:
        self.outputs, self.inputs, self.kernel = weight.shape
        self.stride = stride
        windows = Deferred((self.outputs, self.kernel * self.inputs), lambda: made(weight).transpose(1, 2).flatten(1))
        self._linear = Linear(windows, width, bias, "elu" if elu_first else None, activation)

    @classmethod
    def transposed(
        cls, weight: Tensor, bias: Tensor | None, width: Width, stride: int, elu_first: bool = False
    ) -> Self:
        """weight: [inputs, outputs, a multiple of stride]. Each input step gives `stride` output steps.

        Those depend on the last kernel / stride inputs, so this is a plain convolution with `stride` times the
        outputs. It carries inputs from chunk to chunk, not partial sums.
        """
        inputs, outputs, kernel = weight.shape
        plain = Deferred(
            (stride * outputs, inputs, kernel // stride),
            lambda: weight.unflatten(2, (-1, stride)).flip(2).permute(3, 1, 0, 2).flatten(0, 1),
        )
        conv = cls(plain, None if bias is None else bias.repeat(stride), width, elu_first=elu_first)
        conv.outputs = outputs
        return conv

    def stream(self, x: Tensor, tail: Tensor) -> Tensor:
        if not self._linear.address:
            return super().stream(x, tail)
        return self._linear.convolve(x, tail).view(len(x), -1, self.outputs)

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """[batch, time, inputs] -> [batch, (time - kernel) / stride + 1, outputs]. It pads nothing."""
        batch, time, inputs = x.shape
        steps = (time - self.kernel) // self.stride + 1
        shape, strides = (batch, steps, self.kernel * inputs), (time * inputs, self.stride * inputs, 1)
        windows = x.contiguous().as_strided(shape, strides)
        return self._linear(windows, None if residual is None else residual.flatten(0, 1)).view(batch, -1, self.outputs)


class Depthwise(Causal):
    """Each channel has a filter of its own."""

    def __init__(self, weight: Tensor, bias: Tensor, dilation: int = 1, snake: Tensor | None = None) -> None:
        """weight: [channels, 1, taps]; snake: [channels], the alpha of that activation"""
        self._filter = Filter(weight[:, 0].T, bias, dilation, snake)
        self.inputs, self.kernel, self.stride = len(weight), self._filter.reach, 1

    def __call__(self, x: Tensor) -> Tensor:
        return self._filter(x)


class Tails:
    """Every slot's carried inputs for a stack of convolutions, in one tensor."""

    def __init__(self, convs: Sequence[Causal], slots: int) -> None:
        self._shapes = {conv: (conv.kernel - conv.stride, conv.inputs) for conv in convs}
        self._sizes = [steps * inputs for steps, inputs in self._shapes.values()]
        self.data = torch.zeros(slots, sum(self._sizes), device=target.current().device)

    def views(self, gathered: Tensor) -> dict[Causal, Tensor]:
        """Each convolution's tail within a copy of some rows of `data`."""
        parts = zip(self._shapes.items(), gathered.split(self._sizes, dim=1), strict=True)
        return {conv: part.unflatten(1, shape) for (conv, shape), part in parts}


class Carried:
    """Some slots' tails for their next chunk; zeros for a first one. A repeat notices nothing until `commit`."""

    def __init__(self, tails: Tails, rows: Layout) -> None:
        self._data, self.rows = tails.data, rows
        self._gathered = tails.data[rows.slots].masked_fill_(rows.is_fresh, 0)
        self.tails = tails.views(self._gathered)

    def commit(self) -> None:
        self._data[self.rows.slots] = self._gathered

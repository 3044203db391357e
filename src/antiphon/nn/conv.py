"""Convolutions. Signals are time-major, so a window is a stretch of memory and the product is a `Linear`."""

import math
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from antiphon.kernels.cpu.weights import PANEL, Format
from antiphon.kernels.filter import Filter
from antiphon.kernels.linear import Activation, Deferred, Linear, Pointwise, Taps, made


class Conv:
    def __init__(
        self,
        weight: Tensor | Deferred,  # [outputs, inputs, kernel]
        bias: Tensor | None,
        precision: Format,
        stride: int = 1,
        activation: Activation = None,
        first: Pointwise = None,
        dilation: int = 1,
    ) -> None:
        self.outputs, self.inputs, taps = weight.shape
        self.kernel, self.stride = (taps - 1) * dilation + 1, stride
        windows = Deferred((self.outputs, taps * self.inputs), lambda: made(weight).transpose(1, 2).flatten(1))
        self.layer = Linear(windows, precision, bias, first, activation, Taps(self.inputs, dilation))

    @classmethod
    def transposed(
        cls, weight: Tensor, bias: Tensor | None, precision: Format, stride: int, first: Pointwise = None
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
        conv = cls(plain, None if bias is None else bias.repeat(stride), precision, first=first)
        conv.outputs = outputs
        return conv

    @classmethod
    def to_mono(
        cls, weight: Tensor, bias: Tensor | None, precision: Format, steps: int, first: Pointwise = None
    ) -> Self:
        """weight: [1, inputs, kernel], for chunks that are a multiple of `steps`.

        One output would waste the rest of a panel, so a window gives several steps at once.
        """
        stride = math.gcd(steps, PANEL)
        shifted = torch.cat([F.pad(weight, (step, stride - 1 - step)) for step in range(stride)])
        conv = cls(shifted, None if bias is None else bias.repeat(stride), precision, stride, first=first)
        conv.outputs = 1
        return conv

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """[batch, time, inputs] -> [batch, (time - kernel) / stride + 1, outputs]. It pads nothing."""
        batch, time, inputs = x.shape
        steps = (time - self.kernel) // self.stride + 1
        shape, strides = (batch, steps, self.kernel * inputs), (time * inputs, self.stride * inputs, 1)
        windows = x.contiguous().as_strided(shape, strides)
        return self.layer(windows, None if residual is None else residual.flatten(0, 1)).view(batch, -1, self.outputs)


class Depthwise:
    """Each channel has a filter of its own."""

    def __init__(self, weight: Tensor, bias: Tensor, dilation: int = 1, snake: Tensor | None = None) -> None:
        """weight: [channels, 1, taps]; snake: [channels], the alpha of that activation"""
        self.layer = Filter(weight[:, 0].T, bias, dilation, snake)
        self.inputs = self.outputs = len(weight)
        self.kernel, self.stride = self.layer.reach, 1

    def __call__(self, x: Tensor) -> Tensor:
        return self.layer(x)

"""The one convolution. Signals are time-major, so a window is a stretch of memory and the product is a `Linear`."""

import torch
from torch import Tensor

from antiphon.core.model import Width
from antiphon.kernels.linear import Activation, Linear


class Conv:
    def __init__(
        self,
        weight: Tensor,  # [outputs, inputs, kernel]
        bias: Tensor | None,
        width: Width,
        stride: int = 1,
        activation: Activation = None,
    ) -> None:
        _, self.inputs, self.kernel = weight.shape
        self.stride = stride
        self._linear = Linear(weight.transpose(1, 2).flatten(1), width, bias, activation=activation)

    def __call__(self, x: Tensor) -> Tensor:
        """[batch, time, inputs] -> [batch, (time - kernel) / stride + 1, outputs]. It pads nothing."""
        batch, time, inputs = x.shape
        steps = (time - self.kernel) // self.stride + 1
        shape, strides = (batch, steps, self.kernel * inputs), (time * inputs, self.stride * inputs, 1)
        windows = x.contiguous().as_strided(shape, strides).flatten(0, 1)
        return self._linear(windows).view(batch, steps, -1)

    def new_tails(self, slots: int) -> Tensor:
        """[slots, kernel - stride, inputs]: the inputs carried from chunk to chunk. A stream starts from zeros."""
        return torch.zeros(slots, self.kernel - self.stride, self.inputs)

    def stream(self, x: Tensor, tails: Tensor, slots: Tensor) -> Tensor:
        """The causal convolution of each slot's next chunk, whose length is a multiple of the stride."""
        joined = torch.cat([tails[slots], x], dim=1)
        tails[slots] = joined[:, x.shape[1] :]
        return self(joined)

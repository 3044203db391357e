"""A filter for each channel, and the Snake activation after it. The C kernels run it as a link of a chain."""

from array import array

import torch
from torch import Tensor

from antiphon.kernels import backend, target
from antiphon.kernels.backend import address_of


class Filter:
    def __init__(self, taps: Tensor, bias: Tensor, dilation: int = 1, alpha: Tensor | None = None) -> None:
        """taps: [taps, channels]; bias and alpha: [channels]. With `alpha`, y becomes y + sin(alpha * y)^2 / alpha."""
        self._taps, self._bias = (target.place(own, torch.float32) for own in (taps, bias))
        self._alpha = None if alpha is None else target.place(alpha, torch.float32)
        self._inverse = None if self._alpha is None else 1 / (self._alpha + 1e-9)
        self._dilation, channels = dilation, taps.shape[1]
        self.reach = (len(taps) - 1) * dilation + 1
        self.inputs, self.outputs = self.reach * channels, channels  # of a window
        if any(own.shape != (channels,) for own in (bias, alpha) if own is not None):
            raise ValueError(f"expected a bias and an alpha for each of {channels} channels")
        self.address = 0  # of its `Filter` in csrc/kernels.h, where the C kernels run it
        if backend.is_native() and channels % 16 == 0:
            tensors = self._taps, self._bias, self._alpha, self._inverse
            self._struct = array("q", [0, 0, 0, 0, *map(address_of, tensors), channels, len(taps), dilation])
            self.address = self._struct.buffer_info()[0]

    def __call__(self, x: Tensor) -> Tensor:
        """[batch, time, channels] -> [batch, time - reach + 1, channels]"""
        steps = x.shape[1] - self.reach + 1
        out = torch.addcmul(self._bias, x[:, :steps], self._taps[0])
        for n in range(1, len(self._taps)):
            out.addcmul_(x[:, n * self._dilation :][:, :steps], self._taps[n])
        if self._alpha is None or self._inverse is None:
            return out
        return out.addcmul_((out * self._alpha).sin_().square_(), self._inverse)

"""A filter for each channel, fused with the Snake activation after it."""

import torch
from torch import Tensor

from antiphon.kernels import backend, target
from antiphon.kernels.backend import address_of


class Filter:
    def __init__(self, taps: Tensor, bias: Tensor, dilation: int = 1, alpha: Tensor | None = None) -> None:
        """taps: [taps, channels]; bias and alpha: [channels]. With `alpha`, y becomes y + sin(alpha * y)^2 / alpha."""
        self._taps, self._bias = (target.place(own, torch.float32).contiguous() for own in (taps, bias))
        self._alpha = None if alpha is None else target.place(alpha, torch.float32)
        self._inverse = None if self._alpha is None else 1 / (self._alpha + 1e-9)
        self._dilation, self.channels = dilation, taps.shape[1]
        self.reach = (len(taps) - 1) * dilation + 1
        if any(own.shape != (self.channels,) for own in (bias, alpha) if own is not None):
            raise ValueError(f"expected a bias and an alpha for each of {self.channels} channels")
        self._is_native = backend.is_native() and self.channels % 16 == 0

    def __call__(self, x: Tensor) -> Tensor:
        """[batch, time, channels] -> [batch, time - reach + 1, channels]"""
        (batch, time, channels), steps = x.shape, x.shape[1] - self.reach + 1
        if channels != self.channels or x.dtype != torch.float32 or steps < 0:
            raise ValueError(f"expected {self.reach} float32 steps of {self.channels}, not {time} of {channels}")
        if not self._is_native:
            return self._plain(x, steps)
        x, out = x.contiguous(), x.new_empty((batch, steps, channels))
        tensors = x, out, self._taps, self._bias, self._alpha, self._inverse
        backend.native.filter(*map(address_of, tensors), batch, steps, channels, len(self._taps), self._dilation)
        return out

    def _plain(self, x: Tensor, steps: int) -> Tensor:
        out = torch.addcmul(self._bias, x[:, :steps], self._taps[0])
        for n in range(1, len(self._taps)):
            out.addcmul_(x[:, n * self._dilation :][:, :steps], self._taps[n])
        if self._alpha is None or self._inverse is None:
            return out
        return out.addcmul_((out * self._alpha).sin_().square_(), self._inverse)

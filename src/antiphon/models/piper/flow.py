"""A voice's flow on Antiphon's own kernels: what turns the phonemes' noisy means into the vocoder's frames."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from antiphon.kernels.cpu.weights import Format
from antiphon.nn.conv import Conv

Weights = tuple[Tensor, Tensor | None]  # of a convolution, and its bias

_COUPLINGS, _LAYERS, _KERNEL = 4, 4, 5


def fits(shapes: Sequence[Sequence[int]]) -> bool:
    """Whether these are the convolutions of VITS's flow for one speaker, and then the vocoder's first."""
    hidden, half, _ = shapes[0]
    wavenet = [(2 * hidden, hidden, _KERNEL), (2 * hidden, hidden, 1)] * _LAYERS
    coupling = [(hidden, half, 1), *wavenet[:-1], (hidden, hidden, 1), (half, hidden, 1)]
    return list(map(tuple, shapes[:-1])) == coupling * _COUPLINGS and shapes[-1][1] == 2 * half


class Flow:
    def __init__(self, weights: Sequence[Weights], precision: Format) -> None:
        *convs, self._last = (Conv(weight, bias, precision) for weight, bias in weights)
        size = len(convs) // _COUPLINGS
        self._couplings = [convs[first : first + size] for first in range(0, len(convs), size)]

    def __call__(self, x: Tensor) -> Tensor:
        """[1, frames, channels] -> [1, frames, the vocoder's channels]"""
        for first, *wavenet, last in self._couplings:
            kept, moved = x.flip(2).chunk(2, dim=2)
            x = torch.cat([kept, moved - last(_wavenet(wavenet, first(kept)))], dim=2)
        return _centred(self._last, x)


def _wavenet(convs: Sequence[Conv], x: Tensor) -> Tensor:
    """Each layer adds the first of its outputs to the signal and the last to the result."""
    channels, result = x.shape[2], torch.zeros_like(x)
    for wide, mix in zip(convs[::2], convs[1::2], strict=True):
        values, gates = _centred(wide, x).chunk(2, dim=2)
        out = mix(values.tanh() * gates.sigmoid())
        x += out[..., :channels]
        result += out[..., -channels:]
    return result


def _centred(conv: Conv, x: Tensor) -> Tensor:
    return conv(F.pad(x, (0, 0, conv.kernel // 2, conv.kernel // 2)))

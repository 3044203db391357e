"""A voice's vocoder on Antiphon's own kernels. It has only convolutions, so each piece of audio is made alone."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from antiphon.core.events import Samples
from antiphon.models.piper.flow import Flow
from antiphon.nn.conv import Conv

_FIRST_FRAMES, _LATER_FRAMES = 32, 48  # of a piece; a frame is about 12 ms
_SLOW_PRODUCTS_PER_S = 40e9  # of an ordinary core that has other work too


class Layer(NamedTuple):
    """result = conv(source) + residual. Each is the name of a signal, which has zeros before and after it."""

    result: str
    source: str
    conv: Conv | None = None
    residual: str | None = None
    lead: int = 0  # steps of the source's zeros in the first window
    hop: int = 1  # steps of the result from each window
    skip: int = 0  # those of the first window that are dropped

    def reads(self, wanted: range) -> range:
        """The steps of the source that those of the result depend on."""
        if self.conv is None:
            return wanted
        first, last = (
            (step + self.skip) // self.hop * self.conv.stride - self.lead for step in (wanted[0], wanted[-1])
        )
        return range(first, last + self.conv.kernel)


class Vocoder:
    def __init__(self, layers: Sequence[Layer], sample_rate: int, flow: Flow | None) -> None:
        """The first layer reads the frames, and the last gives the audio but for its tanh."""
        self._flow, self._layers, self._frames = flow, layers, layers[0].source
        self._frame_steps, products = {self._frames: 1}, 0  # of each signal
        for layer in layers:
            windows = self._frame_steps[layer.source] // (layer.conv.stride if layer.conv else 1)
            self._frame_steps[layer.result] = windows * layer.hop
            products += windows * layer.conv.layer.weight_count if layer.conv else 0
        self._frame_samples = self._frame_steps[layers[-1].result]
        self._real_time_factor = products * sample_rate / self._frame_samples / _SLOW_PRODUCTS_PER_S
        self._last_readers = {name: layer.result for layer in layers for name in (layer.source, layer.residual)}

    def pieces(self, frames: NDArray[np.float32]) -> list[Callable[[], Samples]]:
        """The first plays for as long as the rest may take to make. frames: [channels, frames]"""
        signal = torch.from_numpy(np.ascontiguousarray(frames.T))
        signal = self._flow(signal[None])[0] if self._flow else signal
        first_cut = max(_FIRST_FRAMES, round(self._real_time_factor * len(signal)))
        cuts = [0, *range(first_cut, len(signal) - _FIRST_FRAMES // 2, _LATER_FRAMES), len(signal)]
        samples = pairwise(cut * self._frame_samples for cut in cuts)
        return [partial(self._piece, signal, range(first, end)) for first, end in samples]

    def _piece(self, frames: Tensor, samples: range) -> Samples:
        steps, signals = self._needed_steps(len(frames), samples), {self._frames: frames}
        steps[self._frames] = range(len(frames))

        def read(name: str, wanted: range) -> Tensor:
            before, after = steps[name].start - wanted.start, wanted.stop - steps[name].stop
            held = signals[name][max(0, -before) : min(0, after) or None]
            return F.pad(held, (0, 0, max(0, before), max(0, after))) if max(before, after) > 0 else held

        for layer in self._layers:
            wanted = steps[layer.result]
            x, residual = read(layer.source, layer.reads(wanted)), None
            if layer.residual:
                residual = read(layer.residual, wanted)
            if layer.conv:
                x = layer.conv(x[None], None if residual is None else residual[None])[0]
            elif residual is not None:
                x = x + residual
            signals = {name: own for name, own in signals.items() if self._last_readers[name] != layer.result}
            signals[layer.result] = x[(wanted.start + layer.skip) % layer.hop :][: len(wanted)]
        audio: Samples = signals[self._layers[-1].result].tanh().numpy().ravel()
        return audio

    def _needed_steps(self, frame_count: int, samples: range) -> dict[str, range]:
        steps = {self._layers[-1].result: samples}
        for layer in reversed(self._layers):
            for name, read in ((layer.source, layer.reads(steps[layer.result])), (layer.residual, steps[layer.result])):
                if name:
                    known, length = steps.get(name, read), frame_count * self._frame_steps[name]
                    steps[name] = range(max(0, min(known.start, read.start)), min(length, max(known.stop, read.stop)))
        return steps

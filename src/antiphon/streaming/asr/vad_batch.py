"""The voice detector of `vad.py` as one step for many live streams, on their model's device."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor

from antiphon.audio.pcm import MAX_SPIKES, SPIKE_RATIO
from antiphon.core.events import Samples
from antiphon.core.model import Outcome, Pending
from antiphon.kernels.rows import Layout, Rows, Span
from antiphon.kernels.target import place
from antiphon.nn.graphs import Graphs
from antiphon.streaming.asr import vad
from antiphon.streaming.asr.vad import CONTEXT_SAMPLES, FRAME_SAMPLES, HIDDEN, DetectorState

MOST_FRAMES = 4  # of one stream: enough for a packet of 128 ms
_STRIDES = (1, 2, 2, 1)

Verdicts = list[list[float]]  # for each frame: the probability of speech, the level and the peak


class BatchDetector:
    def __init__(self, graphs: Graphs) -> None:
        self._weights = {
            name: place(own) for name, own in load_file(vad.data_file("silero_vad_16k.safetensors")).items()
        }
        frames, state = torch.zeros(1, MOST_FRAMES, FRAME_SAMPLES), torch.from_numpy(DetectorState().values)[None]
        self.step = graphs.add(self._judge, Rows([Span(0, 1, 1)]), frames, state)

    def __call__(
        self, heard: Sequence[tuple[Samples, DetectorState]], then: Callable[[list[Verdicts]], list[Outcome]]
    ) -> list[Outcome] | Pending:
        """Each stream brings up to `MOST_FRAMES` whole frames."""
        frames = np.zeros((len(heard), MOST_FRAMES * FRAME_SAMPLES), np.float32)
        for row, (samples, _) in zip(frames, heard, strict=True):
            row[: samples.size] = samples
        counts = [samples.size // FRAME_SAMPLES for samples, _ in heard]

        def record(verdicts: Tensor, states: Tensor) -> list[Outcome]:
            for (_, state), values in zip(heard, states.numpy(), strict=True):
                state.values[:] = values
            return then([own[:count] for own, count in zip(verdicts.tolist(), counts, strict=True)])

        spans = [Span(0, 1, end) for end in range(1, MOST_FRAMES + 2)]
        states = torch.from_numpy(np.array([state.values for _, state in heard]))
        batch = torch.from_numpy(frames).view(len(heard), MOST_FRAMES, -1)
        return self.step(Rows([spans[count] for count in counts]), batch, states, then=record)

    def _judge(self, rows: Layout, frames: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """frames: [streams, MOST_FRAMES, samples], of which each row's position says how many count"""
        counts, weights = rows.table[:, 2:3] - 1, self._weights
        hidden, cell, context, peak = state.split([HIDDEN, HIDDEN, CONTEXT_SAMPLES, 1], dim=1)
        centred = frames.double() - frames.double().mean(2, keepdim=True)
        peaks = [peak.double()]
        for own in _peaks(centred).split(1, dim=1):
            peaks.append(torch.maximum(own, peaks[-1] * vad.PEAK_DECAY))
        held = torch.stack(peaks[1:], dim=1)
        gains = (vad.QUIET_PEAK / held).clamp(1, vad.MAX_GAIN) / held.clamp(min=1)
        levelled = (centred * gains).clamp(-1, 1).float()
        tails = levelled[:, :, -CONTEXT_SAMPLES:]
        features = self._features(torch.cat([torch.cat([context[:, None], tails[:, :-1]], dim=1), levelled], dim=2))
        inputs, hiddens = F.linear(features, weights["lstm_cell.weight_ih"], weights["lstm_cell.bias_ih"]), []
        for frame in range(MOST_FRAMES):
            gates = inputs[:, frame] + F.linear(hidden, weights["lstm_cell.weight_hh"], weights["lstm_cell.bias_hh"])
            admit, forget, new, emit = gates.chunk(4, dim=1)
            cell = forget.sigmoid() * cell + admit.sigmoid() * new.tanh()
            hiddens.append(hidden := emit.sigmoid() * cell.tanh())
            after = torch.cat([hidden, cell, tails[:, frame], held[:, frame].clamp(max=vad.LARGEST).float()], dim=1)
            state = torch.where(frame < counts, after, state)
        logits = F.linear(
            torch.stack(hiddens, 1).relu(), weights["final_conv.weight"][..., 0], weights["final_conv.bias"]
        )
        levels = centred.square().mean(2).sqrt().float()
        return torch.stack([logits[..., 0].sigmoid(), levels, _peaks(frames)], dim=2), state

    def _features(self, samples: Tensor) -> Tensor:
        """[streams, frames, context and frame] -> [streams, frames, HIDDEN]"""
        basis = self._weights["stft_conv.weight"][:, 0]
        windows = F.pad(samples, (0, CONTEXT_SAMPLES), "reflect").unfold(2, basis.shape[1], basis.shape[1] // 2)
        x = torch.hypot(*F.linear(windows, basis).chunk(2, dim=3))  # [streams, frames, time, channels]
        for number, stride in enumerate(_STRIDES, 1):
            weight, bias = (self._weights[f"conv{number}.{name}"] for name in ("weight", "bias"))
            x = F.linear(F.pad(x, (0, 0, 1, 1)).unfold(2, 3, stride).flatten(3), weight.flatten(1), bias).relu()
        return x[:, :, 0]


def _peaks(frames: Tensor) -> Tensor:
    """As `peak_without_spikes`."""
    largest = frames.abs().topk(MAX_SPIKES + 1).values
    return torch.minimum(largest[..., 0], SPIKE_RATIO * largest[..., -1])

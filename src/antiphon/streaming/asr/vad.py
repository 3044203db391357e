"""The probability of speech in each 32 ms frame of 16 kHz audio."""

import importlib.util
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from antiphon.audio.pcm import peak_without_spikes
from antiphon.core.errors import ModelError
from antiphon.core.events import Samples
from antiphon.loading.onnx import open_session

SAMPLE_RATE = 16_000
FRAME_SAMPLES = 512
FRAME_S = FRAME_SAMPLES / SAMPLE_RATE
_CONTEXT_SAMPLES = 64

# The network goes deaf on very quiet speech, so that is brought up to _QUIET_PEAK first.
_QUIET_PEAK = 0.1
_MAX_GAIN = 300.0
_PEAK_DECAY = 0.5 ** (FRAME_S / 2.0)  # halves in two seconds


@dataclass
class DetectorState:
    hidden: NDArray[np.float32] = field(default_factory=lambda: np.zeros((1, 1, 128), np.float32))
    cell: NDArray[np.float32] = field(default_factory=lambda: np.zeros((1, 1, 128), np.float32))
    context: Samples = field(default_factory=lambda: np.zeros(_CONTEXT_SAMPLES, np.float32))
    peak: float = 0.0


class Detector:
    def __init__(self) -> None:
        # Found, not imported: importing the package sets torch's thread count for the whole process.
        package = importlib.util.find_spec("silero_vad")
        if package is None or package.origin is None:
            raise ModelError("the voice detector is missing: pip install 'silero-vad>=6.3'")
        self._session = open_session(Path(package.origin).parent / "data" / "silero_vad_16k_sequence.onnx", threads=1)

    def __call__(self, samples: Samples, state: DetectorState) -> list[float]:
        """samples: one or more whole frames"""
        frames = samples.reshape(-1, FRAME_SAMPLES).astype(np.float64)
        frames -= frames.mean(axis=1, keepdims=True)
        for frame, peak in zip(frames, peak_without_spikes(np.abs(frames)).tolist(), strict=True):
            state.peak = max(peak, state.peak * _PEAK_DECAY)
            frame *= (
                1 / state.peak if state.peak > 1 else max(1, _QUIET_PEAK / max(state.peak, _QUIET_PEAK / _MAX_GAIN))
            )
        frames.clip(-1, 1, out=frames)
        contexts = np.concatenate([state.context[None], frames[:-1, -_CONTEXT_SAMPLES:]])
        inputs = np.concatenate([contexts, frames], axis=1, dtype=np.float32)
        state.context = inputs[-1, -_CONTEXT_SAMPLES:].copy()
        probabilities, state.hidden, state.cell = self._session.run(
            ["speech_probs", "hn", "cn"], {"input": inputs, "h": state.hidden, "c": state.cell}
        )
        return probabilities.reshape(-1).tolist()

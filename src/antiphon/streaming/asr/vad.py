"""The probability of speech in each 32 ms frame of 16 kHz audio."""

import importlib.util
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from antiphon.audio.pcm import peak_without_spikes
from antiphon.core.errors import ModelError
from antiphon.core.events import Samples
from antiphon.loading.onnx import batch_as_width, open_model, read_model

SAMPLE_RATE = 16_000
FRAME_SAMPLES = 512
FRAME_S = FRAME_SAMPLES / SAMPLE_RATE
CONTEXT_SAMPLES, HIDDEN = 64, 128

# The network goes deaf on very quiet speech, so that is brought up to QUIET_PEAK first.
QUIET_PEAK = 0.1
MAX_GAIN = 300.0
PEAK_DECAY = 0.5 ** (FRAME_S / 2.0)  # halves in two seconds
LARGEST = float(np.finfo(np.float32).max)


@dataclass
class DetectorState:
    # The LSTM's hidden state and cell, the last samples and the recent peak, side by side so that they batch quickly.
    values: NDArray[np.float32] = field(default_factory=lambda: np.zeros(2 * HIDDEN + CONTEXT_SAMPLES + 1, np.float32))


def data_file(name: str) -> Path:
    # Found, not imported: importing the package sets torch's thread count for the whole process.
    package = importlib.util.find_spec("silero_vad")
    if package is None or package.origin is None:
        raise ModelError("the voice detector is missing: pip install 'silero-vad>=6.3'")
    return Path(package.origin).parent / "data" / name


class Detector:
    def __init__(self) -> None:
        self._session = open_model(batch_as_width(read_model(data_file("silero_vad_16k_sequence.onnx"))), threads=1)

    def __call__(self, samples: Samples, state: DetectorState) -> list[float]:
        """samples: one or more whole frames"""
        frames = samples.reshape(-1, FRAME_SAMPLES).astype(np.float64)
        frames -= frames.mean(axis=1, keepdims=True)
        values = state.values
        memory, context = values[: 2 * HIDDEN].reshape(2, 1, 1, HIDDEN), values[2 * HIDDEN : -1]
        for frame, peak in zip(frames, peak_without_spikes(np.abs(frames)).tolist(), strict=True):
            held = max(peak, float(values[-1]) * PEAK_DECAY)
            values[-1] = min(held, LARGEST)
            frame *= 1 / held if held > 1 else max(1, QUIET_PEAK / max(held, QUIET_PEAK / MAX_GAIN))
        frames.clip(-1, 1, out=frames)
        contexts = np.concatenate([context[None], frames[:-1, -CONTEXT_SAMPLES:]])
        inputs = np.concatenate([contexts, frames], axis=1, dtype=np.float32)
        context[:] = inputs[-1, -CONTEXT_SAMPLES:]
        probabilities, memory[0], memory[1] = self._session.run(
            ["speech_probs", "hn", "cn"], {"input": inputs, "h": memory[0], "c": memory[1]}
        )
        return probabilities.reshape(-1).tolist()

"""Whisper's log-mel spectrogram."""

import numpy as np
import torch
from torch import Tensor

from antiphon.core.events import Samples
from antiphon.nn.mel import FFT_SAMPLES, HOP_SAMPLES, Mel


class LogMel:
    def __init__(self, mels: int) -> None:
        self._mel = Mel(mels)

    def __call__(self, samples: Samples, frames: int) -> Tensor:
        """[frames, mels] of `samples` followed by zeros. The zeros' frames are filled in, not transformed."""
        audible = min(frames, (samples.size + FFT_SAMPLES) // HOP_SAMPLES + 1)
        padded = np.pad(samples, (0, audible * HOP_SAMPLES - samples.size))
        log_mel = self._mel(np.pad(padded, FFT_SAMPLES // 2, "reflect"))[:audible]
        log_mel = torch.cat([log_mel, log_mel.new_full((frames - audible, log_mel.shape[1]), -10)])
        return log_mel.clamp_(min=log_mel.max() - 8).add_(4).div_(4)

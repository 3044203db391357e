"""The mel spectrogram that Whisper and Voxtral share."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from antiphon.kernels import target
from antiphon.kernels.linear import Linear

HOP_SAMPLES = 160
FFT_SAMPLES = 400
_NYQUIST_HZ = 8000


def mel_filters(count: int) -> NDArray[np.float64]:
    """[count, bins]: triangles of equal area on Slaney's scale, linear to 1 kHz (mel 15) and logarithmic above."""
    log_step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(_NYQUIST_HZ / 1000) / log_step, count + 2)
    edges_hz = np.where(mels < 15, mels * 200 / 3, 1000 * np.exp(log_step * (mels - 15)))[:, None]
    low, centre, high = edges_hz[:-2], edges_hz[1:-1], edges_hz[2:]
    bins_hz = np.linspace(0, _NYQUIST_HZ, FFT_SAMPLES // 2 + 1)
    triangles = np.minimum((bins_hz - low) / (centre - low), (high - bins_hz) / (high - centre)).clip(min=0)
    return triangles * 2 / (high - low)


class Mel:
    def __init__(self, mels: int) -> None:
        self._filters = Linear(torch.from_numpy(mel_filters(mels)), "f32")
        self._window = target.place(torch.from_numpy(np.hanning(FFT_SAMPLES + 1)[:-1]), torch.float32)

    def __call__(self, samples: Tensor) -> Tensor:
        """[..., frames, mels]: the base-10 logarithm of the power in every whole window. It pads nothing."""
        spectrum = torch.fft.rfft(samples.unfold(-1, FFT_SAMPLES, HOP_SAMPLES) * self._window)
        power = (spectrum.real.square() + spectrum.imag.square()).flatten(0, -2)
        return self._filters(power).clamp_(min=1e-10).log10_().unflatten(0, spectrum.shape[:-1])


class LogMel:
    """Whisper's input, which the end-of-turn model takes too."""

    def __init__(self, mels: int) -> None:
        with target.using(target.HOST):  # its length varies, so it runs beside the device
            self._mel = Mel(mels)

    def __call__(self, samples: NDArray[np.float32], frames: int) -> Tensor:
        """[frames, mels] of `samples` followed by zeros. The zeros' frames are filled in, not transformed."""
        audible = min(frames, (samples.size + FFT_SAMPLES) // HOP_SAMPLES + 1)
        padded = np.pad(samples, (0, audible * HOP_SAMPLES - samples.size))
        log_mel = self._mel(torch.from_numpy(np.pad(padded, FFT_SAMPLES // 2, "reflect")))[:audible]
        log_mel = torch.cat([log_mel, log_mel.new_full((frames - audible, log_mel.shape[1]), -10)])
        return log_mel.clamp_(min=log_mel.max() - 8).add_(4).div_(4)

"""Resemblyzer's speaker encoder (Apache-2.0): three LSTM layers, trained with the GE2E loss."""

import functools
from pathlib import Path

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from antiphon.nn.mel import FFT_SAMPLES, HOP_SAMPLES, mel_filters

_MELS, _WIDTH, _LAYERS = 40, 256, 3


@functools.cache
def _load(weights: Path) -> torch.nn.ModuleDict:
    lstm = torch.nn.LSTM(_MELS, _WIDTH, _LAYERS, batch_first=True, device="meta")
    net = torch.nn.ModuleDict({"lstm": lstm, "linear": torch.nn.Linear(_WIDTH, _WIDTH, device="meta")})
    state = torch.load(weights, map_location="cpu", weights_only=True)["model_state"]
    net.load_state_dict({name: state[name] for name in net.state_dict()}, assign=True)
    return net


@torch.inference_mode()
def embed(weights: Path, windows: NDArray[np.float32]) -> NDArray[np.float32]:
    """[windows, samples] at 16 kHz -> [windows, 256] of unit length"""
    net, padded = _load(weights), np.pad(windows, ((0, 0), (FFT_SAMPLES // 2, FFT_SAMPLES // 2)))
    frames = sliding_window_view(padded, FFT_SAMPLES, axis=1)[:, ::HOP_SAMPLES]
    spectrum = torch.fft.rfft(torch.from_numpy(frames * np.hanning(FFT_SAMPLES + 1)[:-1].astype(np.float32)))
    power = spectrum.real.square() + spectrum.imag.square()  # it takes no logarithm
    _, (hidden, _) = net["lstm"](power @ torch.from_numpy(mel_filters(_MELS)).float().T)
    return torch.nn.functional.normalize(net["linear"](hidden[-1]).relu()).numpy()

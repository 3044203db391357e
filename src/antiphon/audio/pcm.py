"""Checks and conversions of raw samples."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from antiphon.core.errors import InputError
from antiphon.core.events import Samples

EMPTY: Samples = np.zeros(0, np.float32)
EMPTY.flags.writeable = False
_PCM16_STEP = np.float32(2**-15)
_PCM16_SCALE, _PCM16_MAX = np.float32(32768), np.float32(32767)  # numpy would convert Python's numbers each time
MAX_SPIKES, SPIKE_RATIO = 32, 4  # in one chunk; and how far one stands above the rest


def as_samples(audio: ArrayLike) -> Samples:
    """Mono float32 from floats, or from signed 16- or 32-bit PCM."""
    array = np.asarray(audio)
    if array.ndim != 1:
        raise InputError(f"audio must be mono, a one-dimensional array, not of shape {array.shape}")
    if array.dtype.kind == "i" and array.itemsize in (2, 4):
        return array.astype(np.float32) / np.float32(2 ** (8 * array.itemsize - 1))
    if array.dtype.kind != "f":
        raise InputError(f"audio must be floating-point, int16 or int32, not {array.dtype}")
    if array.dtype != np.float32:
        with np.errstate(over="ignore"):
            array = array.astype(np.float32)
    if not np.isfinite(array).all():
        raise InputError("the audio holds NaN or infinite samples")
    return array


def silence(seconds: float, sample_rate: int) -> Samples:
    return np.zeros(round(seconds * sample_rate), np.float32)


def peak_without_spikes(magnitudes: NDArray[np.floating]) -> NDArray[np.floating]:
    """Along the last axis. One click must not set the level of all around it."""
    count, peaks = magnitudes.shape[-1], magnitudes.max(axis=-1, keepdims=True)
    if ((magnitudes >= peaks / SPIKE_RATIO).sum(axis=-1) > MAX_SPIKES).all():  # as it nearly always is, with no sort
        return peaks[..., 0]
    place = max(count // 2, count - 1 - MAX_SPIKES)
    return np.minimum(peaks[..., 0], SPIKE_RATIO * np.partition(magnitudes, place)[..., place])


def without_spikes(samples: Samples) -> Samples:
    """Mends the odd sample that lies far beyond both full scale and all the others."""
    magnitudes = np.abs(samples)
    if magnitudes.max(initial=0) <= 1:
        return samples
    with np.errstate(over="ignore"):
        is_sound = magnitudes <= max(1, float(peak_without_spikes(magnitudes)))
    return np.interp(np.arange(samples.size), np.flatnonzero(is_sound), samples[is_sound]).astype(np.float32)


def to_pcm16(samples: Samples) -> bytes:
    return np.rint(samples * _PCM16_SCALE).clip(-_PCM16_SCALE, _PCM16_MAX).astype("<i2").tobytes()


class Pcm16Reader:
    """Reads little-endian PCM16 that may be cut in the middle of a sample."""

    def __init__(self) -> None:
        self._odd_byte = b""

    def read(self, data: bytes) -> Samples:
        data = self._odd_byte + data
        whole = len(data) // 2
        self._odd_byte = data[2 * whole :]
        return np.frombuffer(data, "<i2", whole) * _PCM16_STEP

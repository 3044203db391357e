"""A streaming polyphase resampler that equals `scipy.signal.resample_poly` however its input is cut."""

from functools import lru_cache
from math import gcd

import numpy as np
from numpy.typing import ArrayLike, NDArray

from antiphon.audio.pcm import EMPTY, as_samples
from antiphon.core.errors import InputError
from antiphon.core.events import Samples

MIN_RATE_HZ, MAX_RATE_HZ = 1_000, 768_000
MAX_RATIO_TERM = 65_536  # the filter has twenty taps for each unit of the ratio's larger term
_ZERO_CROSSINGS = 10
_KAISER_BETA = 5.0
_BLOCK_TAPS = 1 << 16  # multiplications per block: bounds the scratch whatever the chunk's size


def check_rate(rate_hz: int) -> None:
    if not isinstance(rate_hz, int | np.integer) or not MIN_RATE_HZ <= rate_hz <= MAX_RATE_HZ:
        raise InputError(f"the sample rate must be a whole number from {MIN_RATE_HZ} to {MAX_RATE_HZ}, not {rate_hz!r}")


@lru_cache(maxsize=8)
def _filter_bank(up: int, down: int) -> NDArray[np.float32]:
    """[up, taps]: one row per phase, oldest sample first."""
    widest = max(up, down)
    offsets = np.arange(-_ZERO_CROSSINGS * widest, _ZERO_CROSSINGS * widest + 1)
    lowpass = np.sinc(offsets / widest) * np.kaiser(offsets.size, _KAISER_BETA)
    lowpass = np.pad(lowpass * (up / lowpass.sum()), (0, -lowpass.size % up))
    return np.ascontiguousarray(lowpass.reshape(-1, up).T[:, ::-1], np.float32)


class Resampler:
    def __init__(self, from_hz: int, to_hz: int) -> None:
        check_rate(from_hz)
        check_rate(to_hz)
        common = gcd(from_hz, to_hz)
        self._up, self._down = int(to_hz) // common, int(from_hz) // common
        if max(self._up, self._down) > MAX_RATIO_TERM:
            raise InputError(
                f"cannot resample {from_hz} Hz to {to_hz} Hz: the ratio {self._up}/{self._down} has a term above "
                f"{MAX_RATIO_TERM}; convert the audio to a usual rate first"
            )
        self._bank = _filter_bank(self._up, self._down)
        self._taps = self._bank.shape[1]
        self._centre = _ZERO_CROSSINGS * max(self._up, self._down)
        self._block = max(1, _BLOCK_TAPS // self._taps)
        self.reset()

    def reset(self) -> None:
        self._history = np.zeros(self._taps - 1, np.float32)  # the inputs just before number `_taken`
        self._taken = 0
        self._given = 0
        self._finished = False

    @property
    def scratch_bytes(self) -> int:
        """The filter, the history and one block's working arrays. It does not depend on the stream's length."""
        return self._bank.nbytes + self._history.nbytes + 2 * 4 * self._block * self._taps

    def process(self, chunk: ArrayLike, *, final: bool = False) -> Samples:
        """The output that `chunk` completes; with `final`, all that remains."""
        samples = as_samples(chunk)
        if self._finished:
            if samples.size or not final:
                raise InputError("the resampler was given audio after its final chunk; call reset() first")
            return EMPTY
        self._finished = final
        if self._up == self._down:
            return samples.copy()

        taken = self._taken + samples.size
        # Output n is centred on n * down in the upsampled signal and reaches `_centre` beyond that.
        end = -(-(taken * self._up - (0 if final else self._centre)) // self._down)
        silence = np.zeros(self._taps if final else 0, np.float32)
        buffer = np.concatenate([self._history, samples, silence])
        out = np.empty(max(0, end - self._given), np.float32)
        # As `sliding_window_view` gives them, whose checks take longer than the rest of a 20 ms packet.
        windows = np.ndarray((buffer.size - self._taps + 1, self._taps), np.float32, buffer, strides=(4, 4))
        for first in range(0, out.size, self._block):
            numbers = self._given + np.arange(first, min(first + self._block, out.size))
            newest, phase = np.divmod(numbers * self._down + self._centre, self._up)
            np.einsum(
                "nt,nt->n", windows[newest - self._taken], self._bank[phase], out=out[first : first + numbers.size]
            )
        self._history = buffer[buffer.size - self._history.size :].copy()
        self._taken = taken
        self._given += out.size
        return out

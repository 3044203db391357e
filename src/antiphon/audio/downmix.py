"""Mixes channels to mono without letting a channel that was wired backwards cancel the others."""

import numpy as np
from numpy.typing import NDArray

from antiphon.core.events import Samples

_MEMORY = 0.9  # of the channels' covariance, per block: a few seconds
_DECISIVE_CORRELATION = 0.5


class Downmixer:
    """The mean of the channels, each turned to agree with the loudest. Feed it blocks of a fraction of a second."""

    def __init__(self, channels: int) -> None:
        self.channels = channels
        self._covariance = np.zeros((channels, channels))
        self._signs = np.ones(channels)

    def mix(self, block: NDArray[np.float32]) -> Samples:
        """block: [channels, samples]"""
        if self.channels == 1:
            return block[0]
        centred = block - block.mean(axis=1, keepdims=True, dtype=np.float64)
        self._covariance = _MEMORY * self._covariance + np.einsum("as,bs->ab", centred, centred)
        power = np.diag(self._covariance)
        loudest = int(np.argmax(power))
        with_loudest = self._covariance[loudest]
        # Unrelated channels keep the sign they have, so ordinary stereo is a plain mean.
        decisive = np.abs(with_loudest) > _DECISIVE_CORRELATION * np.sqrt(power * power[loudest])
        self._signs = np.where(decisive, np.sign(with_loudest) * self._signs[loudest], self._signs)
        return np.einsum("c,cs->s", self._signs / self.channels, block).astype(np.float32)

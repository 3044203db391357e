"""Gathers a line's packets into pieces that a model can use, since each piece costs the front end about the same."""

import numpy as np

from antiphon.audio.pcm import silence
from antiphon.core.events import Audio, Samples
from antiphon.frontend.session import AudioSession

_LEAST_S = 0.04
_HELD_BACK_S = 0.002  # by the resampler. With so much silence first, each piece still completes a frame


class Batch:
    def __init__(self, session: AudioSession) -> None:
        self._session, self._piece_s = session, max(_LEAST_S, session.channels[0].model.chunk_s)
        self._packets: list[Samples] = [silence(_HELD_BACK_S, session.intake.format.sample_rate)]
        self._missing_s = self._piece_s

    async def push(self, audio: Audio) -> None:
        if audio.sample_rate != (before := self._session.intake.format).sample_rate:
            await self._flush()
            self._session.switch_to(before._replace(sample_rate=audio.sample_rate))
        self._packets.append(audio.samples)
        self._missing_s -= audio.samples.size / audio.sample_rate
        if self._missing_s < 1e-6:
            self._missing_s = self._piece_s - max(0, -self._missing_s) % self._piece_s
            await self._flush()

    async def _flush(self) -> None:
        packets, self._packets = self._packets, []
        if packets:
            await self._session.apush(np.concatenate(packets))

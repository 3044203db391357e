"""How a caller's audio is coded when it comes or goes as bytes."""

from typing import NamedTuple

from antiphon.audio.g711 import Law
from antiphon.audio.pcm import Pcm16Reader, to_pcm16
from antiphon.core.events import Samples


class AudioFormat(NamedTuple):
    sample_rate: int
    law: Law | None = None  # None: PCM16
    transport_cores: float = 0.0  # that carrying it takes of the front end, which admission counts

    def encode(self, samples: Samples) -> bytes:
        return self.law.encode(samples) if self.law else to_pcm16(samples)

    def decode(self, data: bytes) -> Samples:
        return self.law.decode(data) if self.law else Pcm16Reader().read(data)

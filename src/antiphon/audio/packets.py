"""Audio as RTP carries it: in packets that each decode alone, and of which some never come."""

from fractions import Fraction
from typing import Any, Protocol

import av
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from antiphon.audio import g711
from antiphon.audio.pcm import EMPTY, Pcm16Reader
from antiphon.core.events import Samples

OPUS_RATE = 48_000  # of its timestamps, and of what it decodes to
_OPUS_BITS_PER_S = 32_000
_SILENT, _SETTLED = 1e-4, 5  # a level, and a number of packets
_MATCH, _SHORTEST_PERIOD, _LONGEST_PERIOD = 160, 40, 120  # in samples at 8 kHz, as in G.711's Appendix I
_FADE_START, _FADE = 80, 400


class Decoder(Protocol):
    sample_rate: int

    def decode(self, payload: bytes) -> Samples:
        """Empty if the packet is damaged."""

    def conceal(self, count: int) -> Samples:
        """So many samples in the place of packets that were lost."""


class G711Decoder:
    sample_rate = g711.SAMPLE_RATE

    def __init__(self, law: g711.Law) -> None:
        self.law, self._recent = law, np.zeros(_MATCH + _LONGEST_PERIOD, np.float32)

    def decode(self, payload: bytes) -> Samples:
        return self._keep(self.law.decode(payload))

    def conceal(self, count: int) -> Samples:
        """Repeats the last pitch period, and fades it out."""
        earlier = sliding_window_view(self._recent[:-_SHORTEST_PERIOD], _MATCH)  # [lags, samples], the longest first
        match = earlier @ self._recent[-_MATCH:] / (np.linalg.norm(earlier, axis=1) + 1e-9)
        period, at = _LONGEST_PERIOD - int(match.argmax()), np.arange(count)
        gain = np.clip(1 - (at - _FADE_START) / _FADE, 0, 1).astype(np.float32)
        return self._keep(self._recent[-period:][at % period] * gain)

    def _keep(self, samples: Samples) -> Samples:
        self._recent = np.concatenate([self._recent, samples])[samples.size :]
        return samples


class OpusDecoder:
    sample_rate = OPUS_RATE

    def __init__(self) -> None:
        self._codec, self._header = _opus("r", OPUS_RATE, "s16"), b"\x08"
        self._pcm = Pcm16Reader()

    def decode(self, payload: bytes) -> Samples:
        try:
            frames = self._codec.decode(av.Packet(payload))
        except av.FFmpegError:
            return EMPTY
        self._header = bytes([payload[0] & 0xFC])  # of one frame of the same kind
        return self._pcm.read(b"".join(bytes(frame.planes[0])[: 2 * frame.samples] for frame in frames))

    def conceal(self, count: int) -> Samples:
        """libopus takes a header with no frame after it for a lost packet."""
        samples = EMPTY
        while samples.size < count and (more := self.decode(self._header)).size:
            samples = np.concatenate([samples, more])
        return np.pad(samples[:count], (0, max(0, count - samples.size)))


class OpusEncoder:
    def __init__(self, sample_rate: int) -> None:
        self._codec, self._given = _opus("w", sample_rate, "flt"), 0
        self._last, self._silent_packets = b"", 0
        self._codec.bit_rate = _OPUS_BITS_PER_S
        # With `fec` a packet also holds a rough copy of the one before it, which a browser plays if that was lost.
        self._codec.options = {"application": "voip", "fec": "1", "packet_loss": "5", "compression_level": "1"}

    def encode(self, samples: Samples) -> "av.Packet[Any]":
        """20 ms of them."""
        self._silent_packets = self._silent_packets + 1 if np.abs(samples).max() < _SILENT else 0
        if self._silent_packets <= _SETTLED:  # after that, each would say the same as the last
            frame = av.AudioFrame.from_ndarray(samples[None], "flt", "mono")
            frame.sample_rate, frame.pts = self._codec.sample_rate, self._given
            self._last = b"".join(map(bytes, self._codec.encode(frame)))
        packet = av.Packet(self._last)
        packet.pts, packet.time_base = self._given, Fraction(1, self._codec.sample_rate)
        self._given += samples.size
        return packet


def _opus(mode: str, sample_rate: int, sample_format: str) -> av.AudioCodecContext:
    codec = av.AudioCodecContext.create("libopus", "r" if mode == "r" else "w")
    assert isinstance(codec, av.AudioCodecContext)
    codec.sample_rate, codec.layout, codec.format = sample_rate, "mono", sample_format
    return codec

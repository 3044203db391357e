"""A live Ogg Opus stream, in both directions.

The pages are read and written here because FFmpeg's demuxer blocks for input and its muxer holds a page back.
"""

import struct
import zlib
from collections.abc import Iterator

import av
import numpy as np

from antiphon.audio.pcm import EMPTY
from antiphon.core.errors import InputError
from antiphon.core.events import Samples

DECODED_RATE = 48_000
_PAGE = struct.Struct("<5sBqIIIB")  # magic and version, flags, granule, serial, page number, checksum, segments
_MAGIC = b"OggS\0"
_MAX_PACKET_BYTES = 1 << 18
_BITS_PER_S = 48_000
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class OpusReader:
    def __init__(self) -> None:
        self._buffer = bytearray()
        self._packet = b""
        self._decoder: av.AudioCodecContext | None = None

    def read(self, data: bytes) -> Iterator[Samples]:
        """Mono at 48 kHz, from bytes cut anywhere. After an error, the next call picks up at the next page."""
        self._buffer += data
        for packet in self._packets():
            if packet.startswith(b"OpusHead"):  # also when a recorder restarts
                self._open(packet)
            elif packet and not packet.startswith(b"OpusTags"):
                yield self._decode(packet)

    def _open(self, head: bytes) -> None:
        self._decoder = decoder = av.AudioCodecContext.create("opus", "r")
        assert isinstance(decoder, av.AudioCodecContext)
        decoder.extradata = head

    def _decode(self, packet: bytes) -> Samples:
        if self._decoder is None:
            raise InputError("the audio does not start with an OpusHead page; send the Ogg Opus stream from its start")
        try:
            frames = self._decoder.decode(av.Packet(packet))
        except av.FFmpegError:
            raise InputError("an Opus packet or its header is damaged") from None
        return np.concatenate([EMPTY, *(frame.to_ndarray().mean(axis=0) for frame in frames)], dtype=np.float32)

    def _packets(self) -> Iterator[bytes]:
        buffer = self._buffer
        while len(buffer) >= _PAGE.size:
            if not buffer.startswith(_MAGIC):
                self._skip_to_next_page("the audio is not an Ogg stream")
            body = _PAGE.size + buffer[_PAGE.size - 1]
            sizes = bytes(buffer[_PAGE.size : body])
            if len(buffer) < body + sum(sizes):
                return
            page = bytes(buffer[: body + sum(sizes)])
            if with_checksum(page) != page:
                self._skip_to_next_page("an Ogg page is damaged")
            del buffer[: len(page)]
            for size in sizes:
                self._packet, body = self._packet + page[body : body + size], body + size
                if len(self._packet) > _MAX_PACKET_BYTES:
                    self._packet = b""
                    raise InputError(f"an Opus packet is larger than the limit of {_MAX_PACKET_BYTES} bytes")
                if size < 255:
                    packet, self._packet = self._packet, b""
                    yield packet

    def _skip_to_next_page(self, cause: str) -> None:
        found = self._buffer.find(_MAGIC, 1)
        del self._buffer[: found if found > 0 else len(self._buffer)]
        self._packet = b""
        raise InputError(cause)


class OpusWriter:
    def __init__(self, sample_rate: int) -> None:
        encoder = av.AudioCodecContext.create("libopus", "w")
        assert isinstance(encoder, av.AudioCodecContext)
        encoder.sample_rate, encoder.layout, encoder.format, encoder.bit_rate = sample_rate, "mono", "flt", _BITS_PER_S
        encoder.open()
        self._encoder, self._pages, self._samples = encoder, 0, 0

    def write(self, samples: Samples) -> bytes:
        """One page for a whole number of 20 ms packets, a second at most. The first call adds the headers."""
        headers = b""
        if not self._pages:
            tags = b"OpusTags" + struct.pack("<I8sI", 8, b"antiphon", 0)
            headers = self._page([bytes(self._encoder.extradata or b"")]) + self._page([tags])
        frame = av.AudioFrame.from_ndarray(samples.clip(-1, 1)[None], "flt", "mono")
        frame.sample_rate, frame.pts = self._encoder.sample_rate, self._samples
        self._samples += samples.size
        return headers + self._page([bytes(packet) for packet in self._encoder.encode(frame)])

    def _page(self, packets: list[bytes]) -> bytes:
        sizes = b"".join(b"\xff" * (len(packet) // 255) + bytes([len(packet) % 255]) for packet in packets)
        granule = self._samples * DECODED_RATE // self._encoder.sample_rate
        header = _PAGE.pack(_MAGIC, 0 if self._pages else 2, granule, 1, self._pages, 0, len(sizes))
        self._pages += 1
        return with_checksum(header + sizes + b"".join(packets))


def with_checksum(page: bytes) -> bytes:
    """Ogg's CRC is zlib's with every bit order reversed and no inversion."""
    blank = page[:22] + bytes(4) + page[26:]
    mirrored = zlib.crc32(blank.translate(_REVERSED_BITS), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return page[:22] + mirrored.to_bytes(4, "big").translate(_REVERSED_BITS) + page[26:]

"""Writes mono audio in the formats of OpenAI's speech route, as a stream of bytes or as a whole file."""

import io
import os
import secrets
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

import av
import numpy as np

from antiphon.audio import g711
from antiphon.audio.pcm import EMPTY, to_pcm16
from antiphon.core.errors import InputError
from antiphon.core.events import Audio, Samples


class Format(NamedTuple):
    media_type: str
    container: str = ""
    codec: str = ""  # none: written here, without FFmpeg
    bits_per_s: int = 0


FORMATS = {
    "wav": Format("audio/wav"),
    "pcm": Format("audio/pcm"),
    "pcmu": Format("audio/PCMU"),
    "pcma": Format("audio/PCMA"),
    "flac": Format("audio/flac", "flac", "flac"),
    "mp3": Format("audio/mpeg", "mp3", "libmp3lame", 64_000),
    "opus": Format("audio/ogg", "ogg", "libopus", 48_000),
    "aac": Format("audio/aac", "adts", "aac", 64_000),
}
G711 = {"pcmu": g711.MU_LAW, "pcma": g711.A_LAW}
_SUFFIXES = {f".{name}": name for name in FORMATS if name not in G711} | {".ogg": "opus"}
_UNKNOWN_BYTES = 0xFFFFFFFF


class Encoder:
    """Encodes into `file`. If it can seek, `finish` puts the true length in the header."""

    def __init__(self, file: IO[bytes], format_name: str, sample_rate: int) -> None:
        self._file, self._name, self._rate = file, format_name, sample_rate
        self._count = 0
        self._track: av.AudioStream | None = None
        chosen = FORMATS[format_name]
        if chosen.codec:
            options = {"flush_packets": "1"}  # a listener gets each clause at once
            options |= {"page_duration": "100000"} if chosen.container == "ogg" else {}
            self._media = av.open(file, "w", chosen.container, container_options=options)
            rate = 48_000 if format_name == "opus" else sample_rate
            track = self._media.add_stream(chosen.codec, rate=rate, layout="mono")
            assert isinstance(track, av.AudioStream)
            track.codec_context.bit_rate = min(chosen.bits_per_s, 4 * rate)
            self._track = track
        elif format_name == "wav":
            file.write(self._wav_header(_UNKNOWN_BYTES))

    def write(self, samples: Samples) -> None:
        pcm = to_pcm16(samples)
        if self._track is None:
            self._file.write(G711[self._name].encode(samples) if self._name in G711 else pcm)
        elif samples.size:
            frame = av.AudioFrame.from_ndarray(np.frombuffer(pcm, "<i2")[None], "s16", "mono")
            frame.sample_rate, frame.pts = self._rate, self._count
            self._media.mux(self._track.encode(frame))
        self._count += samples.size

    def finish(self) -> None:
        if not self._count:  # a container without a single frame is not a valid file
            self.write(np.zeros(self._rate // 10, np.float32))
        if self._track is not None:
            self._media.mux(self._track.encode(None))
            self._media.close()
        elif self._name == "wav" and self._file.seekable():
            self._file.seek(0)
            self._file.write(self._wav_header(2 * self._count))

    def _wav_header(self, data_bytes: int) -> bytes:
        riff_bytes, data_bytes = min(data_bytes + 36, _UNKNOWN_BYTES), min(data_bytes, _UNKNOWN_BYTES)
        layout = struct.pack("<IHHIIHH", 16, 1, 1, self._rate, 2 * self._rate, 2, 16)
        return struct.pack("<4sI8s20s4sI", b"RIFF", riff_bytes, b"WAVEfmt ", layout, b"data", data_bytes)


class _Outlet(io.BytesIO):
    """Collects bytes that are sent on as they come, so nothing can be rewritten."""

    def seekable(self) -> bool:
        return False

    def take(self) -> bytes:
        data = self.getvalue()
        self.seek(0)
        self.truncate()
        return data


class StreamEncoder:
    def __init__(self, format_name: str, sample_rate: int) -> None:
        self._outlet = _Outlet()
        self._encoder = Encoder(self._outlet, format_name, sample_rate)

    def encode(self, samples: Samples = EMPTY, *, final: bool = False) -> bytes:
        self._encoder.write(samples)
        if final:
            self._encoder.finish()
        return self._outlet.take()


def encode(chunks: Iterable[Samples], format_name: str, sample_rate: int) -> bytes:
    """A whole file, with its true length in the header."""
    file = io.BytesIO()
    encoder = Encoder(file, format_name, sample_rate)
    for chunk in chunks:
        encoder.write(chunk)
    encoder.finish()
    return file.getvalue()


def check_writable(path: Path) -> None:
    """Refuses before the work is done what `saving` would refuse after it."""
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"cannot tell the audio format of {path}: end its name with one of {', '.join(_SUFFIXES)}")
    if path.is_dir() or not os.access(path.resolve().parent, os.W_OK):
        raise InputError(f"cannot write {path}: it is a folder, or its folder is missing or read-only")


@contextmanager
def saving(path: Path) -> Iterator[Callable[[Audio], None]]:
    """A function that appends audio to a file, which appears at `path` only once it is complete."""
    check_writable(path)
    target = path.resolve()
    partial = target.with_name(f".{secrets.token_hex(8)}.partial")
    encoders: list[Encoder] = []  # made for the first audio's rate

    def save(audio: Audio) -> None:
        if not encoders:
            encoders.append(Encoder(file, _SUFFIXES[path.suffix.lower()], audio.sample_rate))
        encoders[0].write(audio.samples)

    try:
        with partial.open("w+b") as file:
            yield save
            for encoder in encoders:
                encoder.finish()
        partial.replace(target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        partial.unlink(missing_ok=True)

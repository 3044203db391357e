"""Reads audio files and pipes block by block, whatever their name says."""

import io
import math
import os
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import IO, NamedTuple, Self

import av
import numpy as np
import soundfile
from numpy.typing import NDArray

from antiphon.audio import container
from antiphon.audio.downmix import Downmixer
from antiphon.audio.pcm import EMPTY
from antiphon.audio.resample import MAX_RATE_HZ, Resampler, check_rate
from antiphon.core.errors import AudioWarning, InputError
from antiphon.core.events import Samples

Source = str | os.PathLike[str] | bytes | IO[bytes]

_BLOCK_S = 0.25
_MISSING_S = 0.25  # declared lengths are off by a codec's padding
_MAX_BAD_PACKETS = 1000
# Playlists and other formats that point at further files are left out.
_OPEN_OPTIONS = {"format_whitelist": "wav,w64,flac,mp3,ogg,matroska,mov,aiff,aac,caf,au", "protocol_whitelist": "none"}
_FORMAT_NAMES = "WAV, FLAC, MP3, Ogg, Opus, WebM, M4A or AIFF"


class Bounds(NamedTuple):
    """What a recording may hold."""

    seconds: float = math.inf
    channels: int = 1024
    rate_hz: int = MAX_RATE_HZ


class _Pipe:
    """A stream that cannot seek, with its head put back and its tail remembered."""

    def __init__(self, head: bytes, rest: IO[bytes]) -> None:
        self._head = io.BytesIO(head)
        self._read = getattr(rest, "read1", rest.read)  # returns what has arrived, without waiting for more
        self.size = 0
        self.tail = b""

    def read(self, count: int) -> bytes:
        data = self._head.read(count) or self._read(count)
        self.size += len(data)
        self.tail = (self.tail + data)[-container.TAIL_BYTES :]
        return data


class AudioReader:
    """Iterates over mono float32 blocks at `sample_rate`. A damaged file yields what it holds, with a warning."""

    sample_rate: int
    duration_s: float | None  # as the file declares it
    warning: str | None = None  # known once the last block has been read

    def __init__(self, source: Source, bounds: Bounds = Bounds()) -> None:  # noqa: B008 (it is immutable)
        self._bounds = bounds
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
        self.name = name if isinstance(name, str) else "the audio"
        self._resources = ExitStack()
        self._damaged = False
        self._last_packet_end = 0
        try:
            self._open(source)
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()

    def __iter__(self) -> Iterator[Samples]:
        count = 0
        for samples in self._mono_blocks():
            count += samples.size
            self._check_length(count / self.sample_rate)
            yield samples
        if not count:
            raise InputError(f"{self.name} holds no audio samples")
        held_s = count / self.sample_rate
        if self._damaged or self._ends_early(held_s):
            self.warning = f"{self.name} is cut off or damaged; using the {held_s:.2f} s that it holds"
            warnings.warn(self.warning, AudioWarning, stacklevel=2)

    def read(self, sample_rate: int, max_s: float = math.inf) -> Samples:
        """All of it at the given rate, or else a little more than `max_s`."""
        resampler, blocks, count = Resampler(self.sample_rate, sample_rate), [], 0
        for block in self:
            blocks.append(resampler.process(block))
            if (count := count + block.size) > max_s * self.sample_rate:
                break
        return np.concatenate([*blocks, resampler.process(EMPTY, final=True)])

    def _open(self, source: Source) -> None:
        file = self._open_file(source)
        seekable = file.seekable() and file.tell() == 0
        self._head = b""
        while len(self._head) < container.HEAD_BYTES and (more := file.read(container.HEAD_BYTES - len(self._head))):
            self._head += more
        if not self._head:
            raise InputError(f"{self.name} is empty")
        kind = container.recognise(self._head)
        if not seekable and kind in ("mp4", "rifx"):  # MP4 may keep its index at the end; libsndfile seeks
            spool = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            spool.write(self._head)
            shutil.copyfileobj(file, spool)
            file, seekable = spool, True
        if seekable:
            file.seek(0)
        self._file = file if seekable else _Pipe(self._head, file)
        try:
            # FFmpeg reads big-endian WAV as little-endian noise, without an error.
            self._blocks = self._open_sndfile() if kind == "rifx" else self._open_ffmpeg()
        except (av.FFmpegError, soundfile.SoundFileError, OSError):
            if kind == "mp4":
                raise InputError(f"{self.name} is an M4A file without its index: it was cut off in mid-write") from None
            cause = f"is not audio in a known format ({_FORMAT_NAMES})" if kind == "other" else "has a damaged header"
            raise InputError(f"{self.name} {cause}") from None
        if self.duration_s and (self._exact_duration or (seekable and kind != "other")):
            self._check_length(self.duration_s)

    def _check_length(self, seconds: float) -> None:
        if seconds > self._bounds.seconds:
            raise InputError(f"{self.name} is longer than the limit of {self._bounds.seconds:g} s")

    def _check_layout(self, channels: int, rate_hz: int) -> None:
        if channels > self._bounds.channels:
            raise InputError(f"{self.name} has {channels} channels, and the limit is {self._bounds.channels}")
        check_rate(rate_hz)
        if rate_hz > self._bounds.rate_hz:
            raise InputError(f"{self.name} has a sample rate of {rate_hz} Hz, and the limit is {self._bounds.rate_hz}")

    def _open_file(self, source: Source) -> IO[bytes]:
        if isinstance(source, bytes):
            return io.BytesIO(source)
        if not isinstance(source, str | os.PathLike):
            if isinstance(source, io.TextIOBase) or not hasattr(source, "read"):
                raise InputError(f"expected a path, a file's bytes or a binary file, not {type(source).__name__}")
            return source
        try:
            return self._resources.enter_context(Path(source).open("rb"))
        except OSError as error:
            raise InputError(f"cannot read {self.name}: {error.strerror}") from None

    def _open_sndfile(self) -> Iterator[tuple[NDArray[np.float32], int]]:
        sound = self._resources.enter_context(soundfile.SoundFile(self._file))
        self.sample_rate, self.duration_s = sound.samplerate, sound.frames / sound.samplerate
        self._check_layout(sound.channels, sound.samplerate)
        self._exact_duration = True
        return ((block.T, sound.samplerate) for block in sound.blocks(4096, dtype="float32", always_2d=True))

    def _open_ffmpeg(self) -> Iterator[tuple[NDArray[np.float32], int]]:
        media = av.open(_Nameless(self._file), "r", container_options=_OPEN_OPTIONS, metadata_errors="replace")
        self._resources.callback(media.close)
        if not media.streams.audio:
            raise InputError(f"{self.name} has no audio track")
        track = media.streams.audio[0]
        if track.codec_context is None or not track.sample_rate:
            raise InputError(f"{self.name} has a damaged header, or a codec that cannot be read")
        self.sample_rate = track.sample_rate
        self._check_layout(track.codec_context.channels, track.sample_rate)
        if track.duration and track.time_base:
            self.duration_s = float(track.duration * track.time_base)
        else:
            self.duration_s = media.duration / av.time_base if media.duration else None
        # Without a header that counts its frames, the length of MP3 or AAC is a guess from the bit rate.
        counted_mp3 = media.format.name == "mp3" and (b"Xing" in self._head or b"Info" in self._head)
        self._exact_duration = counted_mp3 or media.format.name.startswith(("flac", "mov"))
        return ((_planar(frame), frame.sample_rate) for frame in self._frames(media.demux(track), track))

    def _frames(self, packets: "Iterator[av.Packet[av.AudioStream]]", track: av.AudioStream) -> Iterator[av.AudioFrame]:
        bad_packets = 0
        try:
            for packet in packets:
                if packet.size and packet.pos is not None:
                    self._last_packet_end = packet.pos + packet.size
                try:
                    yield from track.decode(packet)
                except av.FFmpegError:
                    self._damaged = True
                    bad_packets += 1
                    if bad_packets == _MAX_BAD_PACKETS:
                        return
        except av.FFmpegError:
            self._damaged = True

    def _mono_blocks(self) -> Iterator[Samples]:
        # Files that were joined end to end change rate and channel count on the way.
        mixer, resampler, last_rate_hz = Downmixer(1), Resampler(self.sample_rate, self.sample_rate), self.sample_rate
        for block, rate_hz in _gathered(self._blocks):
            self._check_layout(len(block), rate_hz)
            if not np.isfinite(block).all():
                raise InputError(f"{self.name} holds NaN or infinite samples")
            if len(block) != mixer.channels:
                mixer = Downmixer(len(block))
            if rate_hz != last_rate_hz:
                yield resampler.process(EMPTY, final=True)
                resampler, last_rate_hz = Resampler(rate_hz, self.sample_rate), rate_hz
            yield resampler.process(mixer.mix(block))
        yield resampler.process(EMPTY, final=True)

    def _ends_early(self, held_s: float) -> bool:
        if self._exact_duration and self.duration_s and held_s < self.duration_s - _MISSING_S:
            return True
        if isinstance(self._file, _Pipe):
            size, tail = self._file.size, self._file.tail
        else:
            size = self._file.seek(0, os.SEEK_END)
            self._file.seek(max(0, size - container.TAIL_BYTES))
            tail = self._file.read()
        return container.is_cut_off(self._head, tail, size, self._last_packet_end)


class _Nameless:
    """Hides a file's name from FFmpeg, which would let the extension outvote the content."""

    def __init__(self, file: IO[bytes] | _Pipe) -> None:
        self.read = file.read
        if not isinstance(file, _Pipe):
            self._file, self.tell = file, file.tell
            self.seek = self._seek

    def _seek(self, offset: int, whence: int) -> int:
        try:
            return self._file.seek(offset, whence)
        except (OSError, ValueError, OverflowError):  # a damaged header pointed outside the file
            return -1


def _planar(frame: av.AudioFrame) -> NDArray[np.float32]:
    """[channels, samples], full scale 1.0"""
    dtype = np.dtype(av.audio.frame.format_dtypes.get(frame.format.name, "i8"))
    channels = frame.layout.nb_channels
    if frame.format.is_planar:
        planes = (av.audio.plane.AudioPlane(frame, channel) for channel in range(channels))
        raw = np.stack([np.frombuffer(memoryview(plane), dtype, frame.samples) for plane in planes])
    else:
        raw = np.frombuffer(memoryview(frame.planes[0]), dtype, frame.samples * channels).reshape(-1, channels).T
    with np.errstate(over="ignore", invalid="ignore"):
        block = raw.astype(np.float32)
    if dtype.kind == "u":
        block -= 128
    return block if dtype.kind == "f" else block / np.float32(2 ** (8 * dtype.itemsize - 1))


def _gathered(frames: Iterator[tuple[NDArray[np.float32], int]]) -> Iterator[tuple[NDArray[np.float32], int]]:
    """Joins codec frames of one rate and layout into blocks long enough to judge the channels' wiring."""
    held: list[NDArray[np.float32]] = []
    held_rate_hz = count = 0
    for frame, rate_hz in frames:
        if held and (rate_hz != held_rate_hz or len(frame) != len(held[0]) or count >= _BLOCK_S * rate_hz):
            yield np.concatenate(held, axis=1), held_rate_hz
            held, count = [], 0
        if frame.size:
            held.append(frame)
            held_rate_hz, count = rate_hz, count + frame.shape[1]
    if held:
        yield np.concatenate(held, axis=1), held_rate_hz


def read_audio(source: Source, sample_rate: int) -> Samples:
    """A whole file at the given rate."""
    with AudioReader(source) as reader:
        return reader.read(sample_rate)

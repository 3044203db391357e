"""Reads audio files and pipes block by block, whatever their name says."""

import io
import math
import os
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

import av
import numpy as np
import soundfile
from numpy.typing import ArrayLike, NDArray

from antiphon.audio import container
from antiphon.audio.clock import Block
from antiphon.audio.downmix import Downmixer
from antiphon.audio.pcm import EMPTY, as_samples, without_spikes
from antiphon.audio.resample import MAX_RATE_HZ, Resampler, check_rate
from antiphon.audio.track import Track
from antiphon.core.errors import AudioWarning, InputError
from antiphon.core.events import Audio, Samples

Source = str | os.PathLike[str] | bytes | IO[bytes]
Recording = Source | Audio | ArrayLike

_BLOCK_S = 0.25
_FORMAT_NAMES = "WAV, FLAC, MP3, Ogg, Opus, WebM, M4A, AIFF, AMR, WMA, or a film's sound"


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

    def __init__(
        self,
        source: Recording,
        bounds: Bounds = Bounds(),  # noqa: B008
        track: int | None = None,
        sample_rate: int | None = None,  # of an array
    ) -> None:
        self.warnings: list[str] = []  # complete once the last block has been read
        self._bounds = bounds
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
        self.name = name if isinstance(name, str) else "the audio"
        self._resources = ExitStack()
        self._track: Track | None = None
        self._file: IO[bytes] | _Pipe | None = None
        try:
            if isinstance(source, Audio) and sample_rate in (None, source.sample_rate):
                self._open_array(source.samples, source.sample_rate, track)
            elif isinstance(source, list | tuple) or hasattr(source, "__array__"):
                self._open_array(source, sample_rate, track)
            elif sample_rate is not None:
                raise InputError("sample_rate is for an array; a file or an Audio has its own")
            else:
                self._open(source, track)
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
        return (block[0] for block in self.blocks())

    def blocks(self, max_channels: int = 1) -> Iterator[NDArray[np.float32]]:
        """[rows, samples]: the mix, and then each channel, if the recording begins with 2 to `max_channels`."""
        count = 0
        for block in self._even_blocks(max_channels):
            count += block.shape[1]
            self._check_length(count / self.sample_rate)
            yield block
        if not count:
            raise InputError(f"{self.name} holds no audio samples")
        if (self._track and self._track.is_damaged) or self._is_cut_off():
            self._warn(f"{self.name} is cut off or damaged; using the {count / self.sample_rate:.2f} s that it holds")

    def read(self, sample_rate: int, max_s: float = math.inf) -> Samples:
        """All of it at the given rate, or else a little more than `max_s`."""
        resampler, blocks, count = Resampler(self.sample_rate, sample_rate), [], 0
        for block in self:
            blocks.append(resampler.process(block))
            if (count := count + block.size) > max_s * self.sample_rate:
                break
        return np.concatenate([*blocks, resampler.process(EMPTY, final=True)])

    def _open_array(self, samples: Any, sample_rate: int | None, track: int | None) -> None:
        if sample_rate is None:
            raise InputError("an array of samples needs its sample_rate")
        self._check_only_track(track)
        try:
            array = np.atleast_2d(np.asarray(samples))
        except ValueError:
            raise InputError("the audio's channels differ in length") from None
        if array.ndim > 2:
            raise InputError(f"audio must be [samples], or have one more axis for channels, not shape {array.shape}")
        array = array.T if len(array) > array.shape[1] > 0 else array  # libraries differ on which axis comes first
        self._check_layout(len(array), sample_rate)
        self.sample_rate, self.duration_s = int(sample_rate), array.shape[1] / sample_rate
        size = math.ceil(_BLOCK_S * sample_rate)
        parts = (array[:, at : at + size] for at in range(0, array.shape[1] * bool(array.size), size))
        self._blocks: Iterator[Block] = ((np.stack([*map(as_samples, part)]), self.sample_rate) for part in parts)

    def _open(self, source: Any, track: int | None) -> None:
        file = self._open_file(source)
        seekable = file.seekable() and file.tell() == 0
        self._head = b""
        while len(self._head) < container.HEAD_BYTES and (more := file.read(container.HEAD_BYTES - len(self._head))):
            self._head += more
        if not self._head:
            raise InputError(f"{self.name} is empty")
        kind = container.recognise(self._head)
        if not seekable and kind in ("mp4", "rifx", "wavpack"):  # an index or tags lie at the end; libsndfile seeks
            spool = self._resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            spool.write(self._head)
            shutil.copyfileobj(file, spool)
            file, seekable = spool, True
        if seekable:
            file.seek(0)
        self._file = file if seekable else _Pipe(self._head, file)
        try:
            # FFmpeg reads big-endian WAV as little-endian noise, without an error.
            self._blocks = (self._open_sndfile if kind == "rifx" else self._open_ffmpeg)(self._file, track)
        except (av.FFmpegError, soundfile.SoundFileError, OSError):
            if kind == "mp4":
                raise InputError(f"{self.name} is an M4A file without its index: it was cut off in mid-write") from None
            cause = f"is not audio in a known format ({_FORMAT_NAMES})" if kind == "other" else "has a damaged header"
            raise InputError(f"{self.name} {cause}") from None
        # Without a header that counts its frames, the length of MP3 or AAC is a guess from the bit rate.
        is_counted = self._head.startswith(b"fLaC") or container.mp3_size(self._head) > 0
        if self.duration_s and (is_counted or (seekable and kind != "other")):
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

    def _check_only_track(self, track: int | None) -> None:
        if track not in (None, 1):
            raise InputError(f"{self.name} has no audio track {track!r}; it has track 1")

    def _open_sndfile(self, file: IO[bytes] | _Pipe, track: int | None) -> Iterator[Block]:
        self._check_only_track(track)
        sound = self._resources.enter_context(soundfile.SoundFile(file))
        self.sample_rate, self.duration_s = sound.samplerate, sound.frames / sound.samplerate
        self._check_layout(sound.channels, sound.samplerate)
        return ((block.T, sound.samplerate) for block in sound.blocks(4096, dtype="float32", always_2d=True))

    def _open_ffmpeg(self, file: IO[bytes] | _Pipe, number: int | None) -> Iterator[Block]:
        self._track = track = self._resources.enter_context(closing(Track(_Nameless(file), self.name, number)))
        self.sample_rate, self.duration_s = track.sample_rate, track.duration_s
        self._check_layout(track.channels, track.sample_rate)
        if track.warning:
            self._warn(track.warning)
        return track.blocks()

    def _warn(self, message: str) -> None:
        self.warnings.append(message)
        warnings.warn(message, AudioWarning, stacklevel=3)

    def _even_blocks(self, max_channels: int) -> Iterator[NDArray[np.float32]]:
        # Files that were joined end to end change rate and channel count on the way.
        mixer, resamplers, last_rate_hz, rows = Downmixer(1), list[Resampler](), 0, 0
        for block, rate_hz in _gathered(self._blocks):
            self._check_layout(len(block), rate_hz)
            if not np.isfinite(block).all():
                raise InputError(f"{self.name} holds NaN or infinite samples")
            if len(block) != mixer.channels:
                mixer = Downmixer(len(block))
            rows = rows or 1 + len(block) * (2 <= len(block) <= max_channels)
            if rate_hz != last_rate_hz:
                yield from _rest(resamplers)
                resamplers, last_rate_hz = [Resampler(rate_hz, self.sample_rate) for _ in range(rows)], rate_hz
            block = np.stack([without_spikes(channel) for channel in block])
            mix = mixer.mix(block)
            kept = [mix, *block] if len(block) == rows - 1 else [mix] * rows
            yield np.stack([resampler.process(row) for resampler, row in zip(resamplers, kept, strict=True)])
        yield from _rest(resamplers)

    def _is_cut_off(self) -> bool:
        if self._file is None:
            return False
        if isinstance(self._file, _Pipe):
            size, tail = self._file.size, self._file.tail
        else:
            size = self._file.seek(0, os.SEEK_END)
            self._file.seek(max(0, size - container.TAIL_BYTES))
            tail = self._file.read()
        return container.is_cut_off(self._head, tail, size, self._track.last_packet_end if self._track else 0)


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


def _rest(resamplers: list[Resampler]) -> Iterator[NDArray[np.float32]]:
    if resamplers:
        yield np.stack([resampler.process(EMPTY, final=True) for resampler in resamplers])


def _gathered(frames: Iterator[Block]) -> Iterator[Block]:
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


def read_audio(source: Source | Audio, sample_rate: int) -> Samples:
    """A whole file at the given rate."""
    with AudioReader(source) as reader:
        return reader.read(sample_rate)

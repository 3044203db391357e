"""A decoded recording on disk, since its speakers must be known before it is transcribed."""

import tempfile
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from antiphon.audio.decode import AudioReader
from antiphon.audio.pcm import EMPTY
from antiphon.audio.resample import Resampler
from antiphon.core.errors import InputError
from antiphon.core.events import Samples
from antiphon.streaming.asr.vad import FRAME_SAMPLES, SAMPLE_RATE, Detector, DetectorState

Span = tuple[int, int]  # the first frame, and the one after the last
Mask = NDArray[np.bool_]

MIX = 0  # the first row; the channels follow, if there are several
_MAX_CHANNELS = 8
_MAX_HOURS = 24  # of all rows together, which is 2.8 GB
_STEP_SAMPLES = 128 * FRAME_SAMPLES
_STORED = np.dtype(np.float16)


class Spool:
    levels_db: NDArray[np.float32]  # [rows, frames]
    speech: Mask  # [rows, frames]

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self.rows, self.sample_count = 1, 0

    def close(self) -> None:
        self._file.close()

    def fill(self, reader: AudioReader, vad_threshold: float) -> Iterator[None]:
        """Yields after every few seconds of the recording."""
        detector, states = Detector(), [DetectorState() for _ in range(1 + _MAX_CHANNELS)]
        levels, speech = [], []
        for block in _steps(reader):
            self.rows, self.sample_count = len(block), self.sample_count + block.shape[1]
            seconds, limit_s = self.sample_count / SAMPLE_RATE, 3600 * _MAX_HOURS / self.rows
            if seconds > limit_s:
                raise InputError(f"{reader.name} is longer than the limit of {limit_s:.0f} s for finding speakers")
            block = np.pad(block, ((0, 0), (0, -block.shape[1] % FRAME_SAMPLES)), "edge")
            block = block.clip(np.finfo(_STORED).min, np.finfo(_STORED).max)
            self._file.write(block.T.astype(_STORED).tobytes())
            levels.append(20 * np.log10(block.reshape(self.rows, -1, FRAME_SAMPLES).std(axis=2) + 1e-6))
            speech.append(np.array([*map(detector, block, states)]) >= vad_threshold)
            yield
        self.levels_db, self.speech = np.concatenate(levels, axis=1), np.concatenate(speech, axis=1)

    def samples(self, row: int, start: int, end: int) -> Samples:
        frame_bytes = FRAME_SAMPLES * self.rows * _STORED.itemsize
        self._file.seek(start * frame_bytes)
        return np.frombuffer(self._file.read((end - start) * frame_bytes), _STORED)[row :: self.rows].astype(np.float32)


def spans(mask: Mask, bridged: int = 0) -> list[Span]:
    """The runs of true frames, joined across gaps of up to `bridged`."""
    frames = np.flatnonzero(mask)
    runs = np.split(frames, np.flatnonzero(np.diff(frames) > bridged + 1) + 1)
    return [(int(run[0]), int(run[-1]) + 1) for run in runs if run.size]


def _steps(reader: AudioReader) -> Iterator[NDArray[np.float32]]:
    """[rows, samples] at the detector's rate, in whole frames but for the last."""
    resamplers = [Resampler(reader.sample_rate, SAMPLE_RATE) for _ in range(1 + _MAX_CHANNELS)]
    held: list[NDArray[np.float32]] = []
    for block in reader.blocks(_MAX_CHANNELS):
        held.append(np.stack([resampler.process(row) for resampler, row in zip(resamplers, block, strict=False)]))
        if sum(part.shape[1] for part in held) > _STEP_SAMPLES:
            step, *held = np.split(np.concatenate(held, axis=1), [_STEP_SAMPLES], axis=1)
            yield step
    rest = np.stack([resampler.process(EMPTY, final=True) for resampler in resamplers[: len(held[0])]])
    yield np.concatenate([*held, rest], axis=1)

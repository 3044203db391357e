"""Who said what. The speakers are found first, so that each word has its speaker as soon as it is transcribed."""

import functools
import operator
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from antiphon.audio.decode import AudioReader, Bounds, Source
from antiphon.audio.pcm import silence
from antiphon.core.errors import InputError
from antiphon.core.events import Audio, Samples
from antiphon.sessions.diarization.attribution import Attribution
from antiphon.sessions.diarization.channels import Passage, passages_by_channel
from antiphon.sessions.diarization.clustering import MAX_SPEAKERS, Vectors, matches
from antiphon.sessions.diarization.spool import MIX, Mask, Spool
from antiphon.sessions.diarization.voices import Run, passages_by_voice, voice_of, weights_path
from antiphon.streaming.asr.vad import FRAME_S, FRAME_SAMPLES, SAMPLE_RATE, Detector, DetectorState
from antiphon.streaming.asr.vad_buffer import frames_in

_MAX_NAME_CHARS = 64
_MIN_REFERENCE_S, _MAX_REFERENCE_S = 1, 30
_SPEECH = 0.5  # the voice detector's threshold
_AFTER_OVERLAP = frames_in(0.3)  # of silence, between two passages that were said at once
_BLOCK = frames_in(0.25)


@dataclass(frozen=True)
class Speakers:
    """What the caller knows about them."""

    count: int | None = None
    known: Mapping[str, Samples] = field(default_factory=dict)  # as `reference` gives them

    def __post_init__(self) -> None:
        if self.count is not None and self.count not in range(1, MAX_SPEAKERS + 1):
            raise InputError(f"the number of speakers must be from 1 to {MAX_SPEAKERS}, not {self.count!r}")
        if len(self.known) > MAX_SPEAKERS:
            raise InputError(f"there are {len(self.known)} known speakers, and the limit is {MAX_SPEAKERS}")
        for name in self.known:
            if not (isinstance(name, str) and name.strip() and name.isprintable() and len(name) <= _MAX_NAME_CHARS):
                raise InputError(f"a speaker's name must be 1 to {_MAX_NAME_CHARS} printable characters")
        if self.known:
            weights_path()


def reference(name: str, source: Source | Audio, bounds: Bounds = Bounds()) -> Samples:  # noqa: B008
    """The beginning of a known speaker's recording, in whole frames."""
    try:
        with AudioReader(source, bounds) as reader:
            samples = reader.read(SAMPLE_RATE, _MAX_REFERENCE_S)
    except InputError as error:
        raise InputError(f"the recording of {name!r} cannot be used: {error}") from None
    samples = samples[: samples.size // FRAME_SAMPLES * FRAME_SAMPLES]
    if not samples.size or _speech_in(samples).sum() * FRAME_S < _MIN_REFERENCE_S:
        raise InputError(f"the recording of {name!r} has under {_MIN_REFERENCE_S} s of speech; give 2 to 10 s")
    return samples


class Diarization:
    """Once `prepare` has ended, this is the audio to transcribe, and `attribution` takes the words.

    People on channels of their own are heard one passage at a time, in the order in which they began. So nobody talks
    over another, and yet a short answer has its question beside it.
    """

    sample_rate = SAMPLE_RATE
    duration_s: float | None  # of what the model hears
    recording_s: float
    attribution: Attribution

    def __init__(self, reader: AudioReader, speakers: Speakers, run: Run = operator.call) -> None:
        self._reader, self._speakers, self._run, self._spool = reader, speakers, run, Spool()
        self._heard: list[tuple[int | None, int, int]] = []  # a row, or None for silence, and its frames

    def close(self) -> None:
        self._spool.close()

    def prepare(self) -> Iterator[None]:
        """Yields after each second or so of work, where its caller may give up."""
        spool, count = self._spool, self._speakers.count
        yield from spool.fill(self._reader, _SPEECH)
        self.recording_s = self.duration_s = round(spool.sample_count / SAMPLE_RATE, 3)
        known = np.array([self._voice_in(samples) for samples in self._speakers.known.values()], np.float32)
        known, passages = known.reshape(-1, 256), passages_by_channel(spool)
        rows = sorted({passage.row for passage in passages})
        if passages and count in (None, len(rows)):
            passages = [passage._replace(speaker=rows.index(passage.row)) for passage in passages]
            voices = np.stack([self._voice_on(row, passages) for row in rows]) if known.size else known
            heard_at = self._lay_out(passages)
        else:
            whole = Passage(0, spool.speech.shape[1], MIX, 0)
            passages, voices = yield from passages_by_voice(spool, count, known, self._run)
            passages, self._heard = passages or [whole], [(MIX, 0, whole.end)]
            heard_at = [passage.start for passage in passages]
        names = list(self._speakers.known)
        self.attribution = Attribution(passages, heard_at, {own: names[n] for own, n in matches(voices, known).items()})

    def __iter__(self) -> Iterator[Samples]:
        for row, start, end in self._heard:
            for at in range(start, end, _BLOCK):
                frames = min(_BLOCK, end - at)
                yield (
                    silence(frames * FRAME_S, SAMPLE_RATE) if row is None else self._spool.samples(row, at, at + frames)
                )

    def _lay_out(self, passages: list[Passage]) -> list[int]:
        """Between passages the model hears the mix, so a pause keeps its length and nothing faint is lost."""
        heard_at, at, quiet_from = [], 0, 0
        for start, end, row, _ in passages:
            gap = (MIX, quiet_from, start) if start >= quiet_from else (None, 0, _AFTER_OVERLAP)
            self._heard += [gap, (row, start, end)]
            heard_at.append(at := at + gap[2] - gap[1])
            at, quiet_from = at + end - start, max(quiet_from, end)
        self._heard.append((MIX, quiet_from, self._spool.speech.shape[1]))
        self.duration_s = sum(end - start for _, start, end in self._heard) * FRAME_S
        return heard_at

    def _voice_in(self, samples: Samples) -> Vectors:
        frames = samples.reshape(-1, FRAME_SAMPLES)
        return voice_of(_speech_in(samples), lambda start, end: frames[start:end].ravel(), self._run)

    def _voice_on(self, row: int, passages: list[Passage]) -> Vectors:
        is_own = np.zeros_like(self._spool.speech[row])
        for passage in passages:
            is_own[passage.start : passage.end] |= passage.row == row
        return voice_of(is_own & self._spool.speech[row], functools.partial(self._spool.samples, row), self._run)


def _speech_in(samples: Samples) -> Mask:
    return np.array(Detector()(samples, DetectorState())) >= _SPEECH

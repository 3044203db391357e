"""A voice that turns a clause's phonemes into audio by running a graph, and one caller's speech from it."""

import unicodedata
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NoReturn

from antiphon.audio.pcm import silence
from antiphon.core.errors import InputError, ModelError
from antiphon.core.events import Audio, Event, OutputEnded, Samples
from antiphon.core.inputs import Item, SpeakOptions
from antiphon.core.model import CostProfile, ModelInfo, Outcome, Work, each
from antiphon.streaming import profiling
from antiphon.streaming.tts.script import Script
from antiphon.text.clauses import clause_length
from antiphon.text.language import identifier
from antiphon.text.ssml import break_s

SLOTS = 32
# A run's time and memory grow with its audio, and a clause of digits is many times longer spoken than written.
_MAX_PHONEMES = 160
_NO_SOUNDS = "the voice has no sounds for a part of the text, and leaves it out; choose a voice for the text's language"


class ClauseModel(ABC):
    """`voice` is one of the model's, a blend of them, or None for its first."""

    info: ModelInfo

    @abstractmethod
    def language(self, voice: str | None) -> str: ...

    @abstractmethod
    def phonemise(self, text: str, voice: str | None) -> list[list[str]]:
        """The phonemes of each sentence."""

    @abstractmethod
    def knows(self, phoneme: str) -> bool: ...

    @abstractmethod
    def say(self, phonemes: list[str], voice: str | None, speed: float) -> Samples: ...

    def begin(self, phonemes: list[str], voice: str | None, speed: float) -> list[Callable[[], Samples]]:
        """The rest of the work of `say`, as one function for each piece of its audio."""
        return [partial(self.say, phonemes, voice, speed)]

    def plan(self, text: str, voice: str | None = None, speed: float = 1.0) -> tuple[list[list[str]], bool]:
        """The text's phonemes in runs for `say`, and whether the voice can say them all."""
        limit = int(_MAX_PHONEMES * min(1, speed))
        runs = [run for sentence in self.phonemise(text, voice) for run in _bounded(sentence, limit)]
        known = [[self.knows(phoneme) for phoneme in run if _is_sound(phoneme)] for run in runs]
        runs = [run for run, own in zip(runs, known, strict=True) if any(own)]  # punctuation alone comes out as noise
        return runs, bool(runs) and all(map(all, known))

    def open(self, slot: int, options: SpeakOptions) -> "ClauseStream":
        return ClauseStream(self, options)

    def step(self, kind: str, streams: Sequence["ClauseStream"]) -> list[Outcome]:
        return each(ClauseStream.speak, streams)

    def warm_up(self) -> None:
        self.say(self._sample("Hello."), None, 1.0)

    def measure(self) -> CostProfile:
        identifier()  # only an engine that keeps deadlines measures, and no live caller should wait for this
        phonemes, sizes = self._sample(profiling.SENTENCE), []
        clause_s = profiling.fastest_s(lambda: sizes.append(self.say(phonemes, None, 1.0).size))
        return CostProfile(profiling.in_turn(self.info, min(sizes) / self.info.sample_rate, clause_s), clause_s)

    def _sample(self, english: str) -> list[str]:
        """A phonemiser for another script may find nothing in the text, and reads numbers in its own language."""
        return (self.plan(english)[0] or self.plan("1234567")[0] or self.phonemise(english, None))[0]


class ClauseStream:
    def __init__(self, model: ClauseModel, options: SpeakOptions) -> None:
        self._model, self._options = model, options
        self._runs: deque[list[str]] = deque()  # the phonemes still to say of the clause before the script's text
        self._pieces: deque[Callable[[], Samples]] = deque()  # and before those, the rest of a run that has begun
        self._script = Script()

    def wants_input(self) -> bool:
        return self._script.has_room

    def push(self, item: Item, now: float) -> None:
        self._script.push(item, now)

    def next(self, now: float) -> Work | None:
        if length := len(self._pieces) or (len(self._runs[0]) if self._runs else self._clause_length()):
            due = self._script.runs_dry if self._options.live else None
            return Work("clause", length, due, is_playing=self._script.has_spoken)
        # A mark alone costs nothing, so it need not wait for anyone.
        return Work("clause", 1, 0.0) if self._script.marks else None

    def interrupt(self) -> None:
        self._runs.clear()
        self._pieces.clear()
        self._script.interrupt()

    def snapshot(self) -> NoReturn:
        raise ModelError(f"{self._model.info.name} says each clause in one run of its graph, so it has no snapshots")

    def restore(self, snapshot: Any) -> None:
        self.snapshot()

    def speak(self) -> list[Event]:
        options, script, rate = self._options, self._script, self._model.info.sample_rate
        clause, notices = self._read() if not (self._pieces or self._runs) and self._clause_length() else ("", [])
        if self._runs and not self._pieces:
            self._pieces.extend(self._model.begin(self._runs.popleft(), options.voice, options.speed))
        if clause or self._pieces:
            samples = self._pieces.popleft()() if self._pieces else silence(break_s(clause), rate)
            script.sent(samples.size / rate)
            return [*notices, Audio(samples, rate, clause)]
        if isinstance(mark := script.marks.popleft(), SpeakOptions):
            self._options = mark
            return []
        return [*script.end_turn(), OutputEnded()]

    def _read(self) -> tuple[str, list[Event]]:
        """Plans the next clause. What cannot be said is only a warning, since it must not end a call."""
        options, script, model = self._options, self._script, self._model
        languages = [model.language(options.voice)]
        clause, text, notices = script.read(self._clause_length(), languages, options.pronunciations)
        try:
            runs, is_whole = model.plan(text, options.voice, options.speed) if text else ([], True)
        except (InputError, ModelError) as error:  # the phonemiser failed, or lacks this language
            return clause, notices + script.warn(str(error))
        self._runs.extend(runs)
        return clause, notices if is_whole or notices else script.warn(_NO_SOUNDS)

    def _clause_length(self) -> int:
        text = self._script.cuttable(self._options.pronunciations)
        return self._script.ready_length(clause_length(text, first=not self._script.has_spoken))


def _is_sound(phoneme: str) -> bool:
    """As against a stress, a length, a tone or a pause."""
    return any(unicodedata.category(char) in ("Ll", "Lu", "Lo") for char in phoneme)


def _bounded(phonemes: list[str], limit: int) -> Iterator[list[str]]:
    while len(phonemes) > limit:
        cut = max((at for at in range(1, limit) if phonemes[at] == " "), default=limit)
        yield phonemes[:cut]
        phonemes = phonemes[cut:]
    if phonemes:
        yield phonemes

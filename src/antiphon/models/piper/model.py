"""Piper as the engine sees it."""

from collections.abc import Sequence
from pathlib import Path

from antiphon.core.errors import ModelError
from antiphon.core.inputs import SpeakOptions
from antiphon.core.model import CostProfile, ModelInfo, Outcome, each
from antiphon.core.settings import ModelSettings
from antiphon.models.piper.stream import PiperStream
from antiphon.models.piper.voice import Voice
from antiphon.streaming import profiling

_SLOTS = 32


class Piper:
    def __init__(self, name: str, path: Path, settings: ModelSettings) -> None:
        """path: an .onnx file, or a folder that holds one"""
        graphs = sorted(path.glob("*.onnx")) if path.is_dir() else [path]
        if len(graphs) != 1:
            raise ModelError(f"{path} holds {len(graphs)} Piper voices; name the .onnx file of one")
        self._voice = Voice(graphs[0], settings.threads or 1)
        voices = (graphs[0].stem, *self._voice.speakers)
        rate, languages = self._voice.sample_rate, (self._voice.language,)
        self.info = ModelInfo(name, "tts", _SLOTS, "f32", rate, languages=languages, voices=voices, own_lane=True)

    def open(self, slot: int, options: SpeakOptions) -> PiperStream:
        return PiperStream(self._voice, options)

    def step(self, kind: str, streams: Sequence[PiperStream]) -> list[Outcome]:
        return each(PiperStream.speak, streams)

    def warm_up(self) -> None:
        self._voice.say(self._sample("Hello."), None, 1.0)

    def measure(self) -> CostProfile:
        phonemes, sizes = self._sample(profiling.SENTENCE), []
        clause_s = profiling.fastest_s(lambda: sizes.append(self._voice.say(phonemes, None, 1.0).size))
        return CostProfile(profiling.in_turn(self.info, min(sizes) / self.info.sample_rate, clause_s), clause_s)

    def _sample(self, english: str) -> list[str]:
        """A phonemiser for another script may find nothing in the text, and reads numbers in its own language."""
        return (self._voice.plan(english, 1.0) or self._voice.plan("1234567", 1.0))[0]

"""Piper as the engine sees it."""

from collections.abc import Sequence
from pathlib import Path

from antiphon.core.errors import ModelError
from antiphon.core.inputs import SpeakOptions
from antiphon.core.model import LoadOptions, ModelInfo, Outcome, Pace, each
from antiphon.models import pace
from antiphon.models.piper.stream import PiperStream
from antiphon.models.piper.voice import Voice

_SLOTS = 32


class Piper:
    def __init__(self, name: str, path: Path, options: LoadOptions) -> None:
        """path: an .onnx file, or a folder that holds one"""
        graphs = sorted(path.glob("*.onnx")) if path.is_dir() else [path]
        if len(graphs) != 1:
            raise ModelError(f"{path} holds {len(graphs)} Piper voices; name the .onnx file of one")
        self._voice = Voice(graphs[0], options.threads or 1)
        voices = (graphs[0].stem, *self._voice.speakers)
        self.info = ModelInfo(name, "tts", _SLOTS, "f32", self._voice.sample_rate, voices=voices, own_lane=True)

    def open(self, slot: int, options: SpeakOptions) -> PiperStream:
        return PiperStream(self._voice, options)

    def step(self, kind: str, streams: Sequence[PiperStream]) -> list[Outcome]:
        return each(PiperStream.speak, streams)

    def warm_up(self) -> None:
        self._voice.say(self._voice.plan("Hello.", 1.0)[0], None, 1.0)

    def measure(self) -> Pace:
        phonemes, sizes = self._voice.plan(pace.SENTENCE, 1.0)[0], []
        clause_s = pace.fastest_s(lambda: sizes.append(self._voice.say(phonemes, None, 1.0).size))
        return Pace(pace.in_turn(self.info, min(sizes) / self.info.sample_rate, clause_s), clause_s)

"""The only module that imports `piper`, which is under the GPL-3.0."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from piper import PiperConfig, PiperVoice, SynthesisConfig

from antiphon.audio.pcm import EMPTY
from antiphon.core.events import Samples
from antiphon.models.checkpoint import read_json
from antiphon.models.onnx import open_session

_MAX_PHONEMES = 256  # in one run; a clause of digits is many times longer spoken than written


class Voice:
    def __init__(self, path: Path, threads: int) -> None:
        config = PiperConfig.from_dict(read_json(path.with_name(f"{path.name}.json")))
        self._piper = PiperVoice(config=config, session=open_session(path, threads))
        self.sample_rate: int = config.sample_rate
        self.speakers: dict[str, int] = dict(config.speaker_id_map)

    def say(self, text: str, speaker: str | None, speed: float) -> Samples:
        # Without noise in the phonemes' durations, a text lasts equally long each time and in every format.
        length_scale = self._piper.config.length_scale / speed
        settings = SynthesisConfig(self.speakers.get(speaker or ""), length_scale, noise_w_scale=0.0)
        text = re.sub(r"\[(?=\[)", "[ ", text)  # Piper would read [[...]] as raw phonemes
        runs = [run for sentence in self._piper.phonemize(text) for run in _bounded(sentence)]
        pieces = [self._piper.phoneme_ids_to_audio(self._piper.phonemes_to_ids(run), settings) for run in runs]
        return np.concatenate([EMPTY, *(np.asarray(piece).ravel() for piece in pieces)], dtype=np.float32).clip(-1, 1)


def _bounded(phonemes: list[str]) -> Iterator[list[str]]:
    while len(phonemes) > _MAX_PHONEMES:
        cut = max((at for at in range(1, _MAX_PHONEMES) if phonemes[at] == " "), default=_MAX_PHONEMES)
        yield phonemes[:cut]
        phonemes = phonemes[cut:]
    if phonemes:
        yield phonemes

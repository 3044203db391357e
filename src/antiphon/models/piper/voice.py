"""One Piper voice. Only this folder imports `piper`, which is under the GPL-3.0."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from piper import PiperConfig, PiperVoice, SynthesisConfig

from antiphon.core.events import Samples
from antiphon.core.folders import cache_folder
from antiphon.loading.checkpoint import read_json
from antiphon.loading.onnx import open_session
from antiphon.models.piper.phonemiser import Phonemiser
from antiphon.text.english import in_words
from antiphon.text.english.letters import with_a_respelled

# A run's time and memory grow with its audio, and a clause of digits is many times longer spoken than written.
_MAX_PHONEMES = 160
# espeak joins letters with dots between them, as in "U.S.A.", in a buffer whose end it does not check.
_FEW_DOTS = re.compile(r"(?:[^.]*\.){12}|.+", re.DOTALL)
_LONG_WORD = re.compile(r"\S{64}")  # it takes off each "'s" by recursion, until the stack is used up


class Voice:
    def __init__(self, path: Path, threads: int) -> None:
        settings = read_json(config_path := path.with_name(f"{path.name}.json"))
        config = PiperConfig.from_dict(settings)
        # Some American voices were trained on espeak's British phonemes, so its name for them comes second.
        locale: str = settings.get("language", {}).get("code") or config.espeak_voice
        self.language, _, self._region = locale.lower().replace("_", "-").partition("-")
        self._phonemiser = Phonemiser(config_path, config.phoneme_type.value, cache_folder() / "piper")
        self._piper = PiperVoice(config=config, session=open_session(path, threads))
        self.sample_rate: int = config.sample_rate
        self.speakers: dict[str, int] = dict(config.speaker_id_map)

    def plan(self, text: str, speed: float) -> list[list[str]]:
        """The text's phonemes, in runs for `say`."""
        if self.language == "en":
            text = with_a_respelled(in_words(text, day_first=self._region != "us"))
        text = re.sub(r"\[(?=\[)", "[ ", text)  # Piper would read [[...]] as raw phonemes
        limit = int(_MAX_PHONEMES * min(1, speed))
        text = _LONG_WORD.sub(r"\g<0> ", text)
        sentences = [sentence for part in _FEW_DOTS.findall(text) for sentence in self._phonemiser(part)]
        return [run for sentence in sentences for run in _bounded(sentence, limit)]

    def say(self, phonemes: list[str], speaker: str | None, speed: float) -> Samples:
        # Without noise in the phonemes' durations, a text lasts equally long each time and in every format.
        length_scale = self._piper.config.length_scale / speed
        settings = SynthesisConfig(self.speakers.get(speaker or ""), length_scale, noise_w_scale=0.0)
        audio = self._piper.phoneme_ids_to_audio(self._piper.phonemes_to_ids(phonemes), settings)
        return np.asarray(audio, np.float32).ravel().clip(-1, 1)


def _bounded(phonemes: list[str], limit: int) -> Iterator[list[str]]:
    while len(phonemes) > limit:
        cut = max((at for at in range(1, limit) if phonemes[at] == " "), default=limit)
        yield phonemes[:cut]
        phonemes = phonemes[cut:]
    if phonemes:
        yield phonemes

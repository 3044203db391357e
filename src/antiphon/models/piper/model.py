"""Piper as the engine sees it. Only this folder imports `piper`, which is under the GPL-3.0."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from piper import PiperConfig, PiperVoice, SynthesisConfig

from antiphon.core.errors import ModelError
from antiphon.core.events import Samples
from antiphon.core.model import ModelInfo
from antiphon.core.settings import ModelSettings
from antiphon.loading.checkpoint import read_json
from antiphon.loading.onnx import Session
from antiphon.models.piper.graph import open_voice
from antiphon.models.piper.phonemiser import Phonemiser
from antiphon.models.piper.vocoder import Vocoder
from antiphon.streaming.tts.clauses import SLOTS, ClauseModel
from antiphon.text.english import for_phonemiser

_CODES = {"nb": "no", "cmn": "zh", "jv": "jw"}  # as `core.languages` has them


class Piper(ClauseModel):
    def __init__(self, name: str, path: Path, settings: ModelSettings) -> None:
        """path: an .onnx file, or a folder that holds one"""
        graphs = sorted(path.glob("*.onnx")) if path.is_dir() else [path]
        if len(graphs) != 1:
            raise ModelError(f"{path} holds {len(graphs)} Piper voices; name the .onnx file of one")
        described = read_json(graphs[0].with_name(f"{graphs[0].name}.json"))
        self._config = config = PiperConfig.from_dict(described)
        # Some American voices were trained on espeak's British phonemes, so its name for them comes second.
        locale: str = described.get("language", {}).get("code") or config.espeak_voice
        language, _, self._region = locale.lower().replace("_", "-").partition("-")
        self._phonemiser = Phonemiser(config.espeak_voice, config.phoneme_type.value, config.vowel_clusters or ())
        session, self._vocoder = self._open(graphs[0], settings)
        self._piper = PiperVoice(config=config, session=session)
        voices, languages = (graphs[0].stem, *config.speaker_id_map), (_CODES.get(language, language),)
        self.info = ModelInfo(
            name,
            "tts",
            SLOTS,
            "f32",
            config.sample_rate,
            languages=languages,
            voices=voices,
            voice_languages=languages * len(voices),
            own_lane=True,
        )

    def _open(self, graph: Path, settings: ModelSettings) -> tuple[Session, Vocoder | None]:
        return open_voice(graph, settings, self._config.sample_rate)

    def language(self, voice: str | None) -> str:
        return self.info.languages[0]

    def phonemise(self, text: str, voice: str | None) -> list[list[str]]:
        is_english = self.language(voice) == "en"
        return self._phonemiser(for_phonemiser(text, day_first=self._region != "us") if is_english else text)

    def knows(self, phoneme: str) -> bool:
        return phoneme in self._config.phoneme_id_map or self._config.phoneme_type.value == "pinyin"  # its own mapping

    def say(self, phonemes: list[str], voice: str | None, speed: float) -> Samples:
        return np.concatenate([piece() for piece in self.begin(phonemes, voice, speed)])

    def begin(self, phonemes: list[str], voice: str | None, speed: float) -> list[Callable[[], Samples]]:
        # Without noise in the phonemes' durations, a text lasts equally long each time and in every format.
        speaker = self._config.speaker_id_map.get(voice or "")
        settings = SynthesisConfig(speaker, self._config.length_scale / speed, noise_w_scale=0.0)
        made = np.asarray(self._piper.phoneme_ids_to_audio(self._piper.phonemes_to_ids(phonemes), settings), np.float32)
        if self._vocoder:
            return self._vocoder.pieces(made.reshape(len(made), -1))
        return [lambda: made.ravel().clip(-1, 1)]

"""Kokoro as the engine sees it."""

from pathlib import Path

import numpy as np

from antiphon.audio.tempo import Tempo
from antiphon.core.blends import parse_blend
from antiphon.core.errors import ModelError
from antiphon.core.events import Samples
from antiphon.core.model import ModelInfo, check_finite
from antiphon.core.settings import ModelSettings
from antiphon.loading.checkpoint import read_json
from antiphon.models.kokoro.graph import open_graph
from antiphon.models.kokoro.phonemes import Phonemes, accent_of
from antiphon.models.kokoro.spec import GRAPH, VOICES
from antiphon.streaming.tts.clauses import SLOTS, ClauseModel

SAMPLE_RATE = 24_000
STYLE_SIZE = 256
_OWN_SPEEDS = 0.7, 1.2  # it slurs when pushed further, so the rest of the change is made to its audio
_FRAME = 240  # samples
_SILENT = 1 / 200  # of the loudest frame's amplitude
_LEAD_S, _LEAST_PAUSE_S = 0.03, 0.05
_PAUSES_S = dict.fromkeys(".!?", 0.4) | dict.fromkeys(",;:", 0.2)


class Kokoro(ClauseModel):
    def __init__(self, name: str, folder: Path, settings: ModelSettings) -> None:
        self._styles = read_styles(folder)
        self._phonemes = Phonemes()
        self._tokens: dict[str, int] = read_json(folder / "tokenizer.json")["model"]["vocab"]
        self._session = open_graph(folder / GRAPH, settings.threads or 1)
        languages = tuple(accent_of(voice).language for voice in self._styles)
        self.info = ModelInfo(
            name,
            "tts",
            SLOTS,
            "f32",
            SAMPLE_RATE,
            languages=tuple(dict.fromkeys(languages)),
            voices=tuple(self._styles),
            voice_languages=languages,
            blends_voices=True,
            own_lane=True,
        )

    def language(self, voice: str | None) -> str:
        return accent_of(next(iter(self._shares(voice)))).language

    def phonemise(self, text: str, voice: str | None) -> list[list[str]]:
        return [list(sentence) for sentence in self._phonemes(text, accent_of(next(iter(self._shares(voice)))))]

    def knows(self, phoneme: str) -> bool:
        return phoneme in self._tokens

    def say(self, phonemes: list[str], voice: str | None, speed: float) -> Samples:
        tokens = [self._tokens[own] for own in "".join(filter(self.knows, phonemes)).strip()]
        rows = ((self._styles[name], share) for name, share in self._shares(voice).items())
        style = sum(share * styles[min(len(tokens), len(styles)) - 1] for styles, share in rows)
        own_speed = float(np.clip(speed, *_OWN_SPEEDS))
        inputs = {"input_ids": np.array([[0, *tokens, 0]]), "style": style, "speed": np.array([own_speed], np.float32)}
        samples = self._session.run(None, inputs)[0].ravel()
        check_finite(self.info, np.isfinite(samples).all())
        pause_s = _PAUSES_S.get("".join(phonemes).rstrip()[-1], _LEAST_PAUSE_S) / own_speed
        samples = _trimmed(samples, pause_s) / max(1, np.abs(samples).max())  # some voices would clip
        return samples if speed == own_speed else Tempo(speed / own_speed, SAMPLE_RATE).process(samples, final=True)

    def _shares(self, voice: str | None) -> dict[str, float]:
        voice = voice or self.info.voices[0]
        return {voice: 1.0} if voice in self._styles else parse_blend(voice)


def read_styles(folder: Path) -> dict[str, np.ndarray]:
    """The best voice first. Each has a style for every length of text: [phonemes, 1, STYLE_SIZE]."""
    paths = {path.stem: path for path in sorted(folder.glob("voices/[!.]*.bin"))}
    if not paths:
        raise ModelError(f"{folder} has no voices; put Kokoro's .bin files in {folder / 'voices'}")
    styles = {}
    for name in dict.fromkeys([*(own for own in VOICES if own in paths), *paths]):
        if not (data := paths[name].read_bytes()) or len(data) % (4 * STYLE_SIZE):
            raise ModelError(f"{paths[name]} is not a Kokoro voice, or is cut short; download it again")
        styles[name] = np.frombuffer(data, np.float32).reshape(-1, 1, STYLE_SIZE)
    return styles


def _trimmed(samples: Samples, pause_s: float) -> Samples:
    """The model leaves up to half a second of silence at each end, whatever the punctuation."""
    levels = samples[: samples.size // _FRAME * _FRAME].reshape(-1, _FRAME).std(axis=1)
    first, last = np.flatnonzero(levels >= levels.max() * _SILENT)[[0, -1]] * _FRAME
    start, end = max(0, first - int(_LEAD_S * SAMPLE_RATE)), last + _FRAME + int(pause_s * SAMPLE_RATE)
    return np.pad(samples[start:end], (0, max(0, end - samples.size)))

"""`antiphon verify`: for someone who has the real weights. One model is in memory at a time."""

import importlib
from pathlib import Path

from antiphon.audio.decode import read_audio
from antiphon.core.errors import InputError, ModelError
from antiphon.core.events import Audio
from antiphon.core.settings import ModelSettings
from antiphon.kernels import backend
from antiphon.library.engine import Engine
from antiphon.registry import Located
from antiphon.verify.corpus import SENTENCES

# Each family's module of checks, and the rate of the speech that they take.
_CHECKS = {
    **dict.fromkeys(("moshi", "personaplex", "mimi"), ("moshi", 24_000)),
    **{"voxtral": ("voxtral", 16_000), "voxcpm2": ("voxcpm", 16_000)},
}
_LONGEST_S = 8


def run_checks(model: Located, settings: ModelSettings, speech: Path | None) -> bool:
    """Prints each check as it ends, and then the verdict."""
    if model.family not in _CHECKS:
        raise InputError(f"verify is for {', '.join(_CHECKS)}; measure {model.name} with `antiphon bench`")
    module, sample_rate = _CHECKS[model.family]
    audio = _speech(speech, sample_rate)
    backend.start(settings.threads)
    checks = []
    try:
        for check in importlib.import_module(f"antiphon.verify.{module}").checks(model, audio):
            print(f"{check.status:<8}{check.text}", flush=True)
            checks.append(check.status)
    except ModelError as error:
        print(f"{'FAILED':<8}{error}")
        checks.append("FAILED")
    passed = "FAILED" not in checks
    caveat = f", but {checks.count('skipped')} checks were skipped" if passed and "skipped" in checks else ""
    print(f"verdict: {model.name} {'passed' if passed else 'FAILED'}{caveat}")
    return passed


def _speech(path: Path | None, sample_rate: int) -> Audio:
    """With its text, where that is known."""
    if path is None:
        with Engine(allow_slow=True) as engine:
            return engine.speak(SENTENCES[0], sample_rate=sample_rate)
    samples = read_audio(path, sample_rate)[: _LONGEST_S * sample_rate]
    if samples.size < sample_rate or not samples.any():
        raise InputError(f"{path} must start with at least a second of speech")
    return Audio(samples, sample_rate)

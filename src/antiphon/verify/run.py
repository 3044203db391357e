"""`antiphon verify`: for someone who has the real weights. One model is in memory at a time."""

import importlib
import itertools
import logging
from pathlib import Path

from antiphon.audio.decode import read_audio
from antiphon.core.errors import AntiphonError, InputError, as_antiphon_error
from antiphon.core.events import Audio
from antiphon.core.settings import ModelSettings
from antiphon.kernels import backend
from antiphon.library.engine import Engine
from antiphon.registry import Located
from antiphon.verify import machine, served
from antiphon.verify.checks import Check
from antiphon.verify.corpus import SENTENCES, load_clips

log = logging.getLogger(__name__)

# Each family's module of checks, and the rate of the speech that they take.
_CHECKS = {
    **dict.fromkeys(("moshi", "personaplex", "mimi"), ("moshi", 24_000)),
    **{"voxtral": ("voxtral", 16_000), "voxcpm2": ("voxcpm", 16_000)},
}
_LONGEST_S = 8


def run_checks(model: Located, settings: ModelSettings, speech: Path | None) -> bool:
    """Logs each check as it ends. Then prints a report, whose last line is the verdict."""
    if model.family not in _CHECKS:
        raise InputError(f"verify is for {', '.join(_CHECKS)}; measure {model.name} with `antiphon bench`")
    module, sample_rate = _CHECKS[model.family]
    is_folder = speech is not None and speech.is_dir()
    clips = [clip for clip in load_clips(speech) if clip.text] if is_folder or speech is None else []
    audio = _speech(None if is_folder else speech, sample_rate)
    threads, checks = backend.start(settings.threads), []
    try:
        for check in itertools.chain(
            importlib.import_module(f"antiphon.verify.{module}").checks(model, audio),
            served.checks(model, settings, clips, "recorded speech" if is_folder else "synthesised speech"),
        ):
            log.info("%s: %s", *check)
            checks.append(check)
    except Exception as error:  # a crash is what a report is most wanted for
        log.info("FAILED: %s", error, exc_info=not isinstance(error, AntiphonError))
        checks.append(Check("FAILED", str(as_antiphon_error(error))))
    statuses = [check.status for check in checks]
    passed = "FAILED" not in statuses
    caveat = f", but {statuses.count('skipped')} checks were skipped" if passed and "skipped" in statuses else ""
    revision = f", revision {model.path.name}" if model.path.parent.name == "snapshots" else ""
    report = [f"report of antiphon verify: {model.name} ({model.family}{revision})"]
    report += machine.described(threads, "moshi", "voxcpm", "transformers")
    report += [f"{check.status:<8}{check.text}" for check in checks]
    print(*report, f"verdict: {model.name} {'passed' if passed else 'FAILED'}{caveat}", sep="\n")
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

"""What a codec and its precision cost speech: Whisper's errors on recordings that have been through it."""

import io

import soundfile

from antiphon.bench.harness import Figures, Plan
from antiphon.core.events import Audio
from antiphon.library.engine import Engine
from antiphon.verify.corpus import SAMPLE_RATE, Clip, load_clips, with_noise
from antiphon.verify.wer import word_error_rate


def run(plan: Plan) -> Figures:
    return _error_rates(plan, load_clips(plan.speech))


def in_noise(plan: Plan) -> Figures:
    return _error_rates(plan, list(map(with_noise, load_clips(plan.speech))))


def _error_rates(plan: Plan, clips: list[Clip]) -> Figures:
    originals = [_wav(Audio(clip.samples, SAMPLE_RATE)) for clip in clips]
    versions = {"original_": originals}
    for prefix, precision in (("", plan.settings.weights), ("f32_", "f32")):
        with Engine(
            codec=plan.model.path, weights=precision, device=plan.settings.device, threads=plan.threads
        ) as engine:
            versions[prefix] = [_wav(engine.decode(engine.encode(file))) for file in originals]
    said, languages = [clip.text for clip in clips], [clip.language for clip in clips]
    with Engine(device=plan.settings.device, threads=plan.threads) as engine:
        return {
            f"{prefix}wer_percent": word_error_rate(said, [engine.transcribe(file).text for file in files], languages)
            for prefix, files in versions.items()
        }


def _wav(audio: Audio) -> bytes:
    file = io.BytesIO()
    soundfile.write(file, audio.samples, audio.sample_rate, "FLOAT", format="WAV")
    return file.getvalue()

"""Many short files, as `antiphon transcribe` runs them, beside one file that holds the same speech."""

import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from antiphon.bench.harness import Figures
from antiphon.core.events import Audio
from antiphon.core.settings import ModelSettings
from antiphon.library.batch import transcribed
from antiphon.library.engine import Engine
from antiphon.verify.corpus import SAMPLE_RATE, load_clips

_ROUNDS = 3


def run(settings: ModelSettings, speech: Path | None) -> Figures:
    clips, times_s = load_clips(speech), defaultdict(list)
    engine = Engine(allow_slow=True, device=settings.device, threads=settings.threads, weights=settings.weights)
    with tempfile.TemporaryDirectory() as folder, engine:
        long, *short = (Path(folder, f"{number}.wav") for number in range(1 + len(clips)))
        Audio(np.concatenate([clip.samples for clip in clips]), SAMPLE_RATE).save(long)
        for path, clip in zip(short, clips, strict=True):
            Audio(clip.samples, SAMPLE_RATE).save(path)
        engine.transcribe(short[0])
        for _ in range(_ROUNDS):
            for name, files in (("one_file", [long]), ("many_files", short)):
                started_s = time.perf_counter()
                list(transcribed(engine.transcribe, files, lambda *_: None, in_order=False))
                times_s[name].append(time.perf_counter() - started_s)
    audio_s = sum(clip.duration_s for clip in clips)
    speeds = {f"{name}_times_real_time": round(audio_s / statistics.median(own), 1) for name, own in times_s.items()}
    return {"files": len(clips), "audio_s": round(audio_s, 1), **speeds}

"""A voice's time to first audio and its speed, with several callers at once or beside its makers' package."""

import io
import statistics
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import soundfile

from antiphon.bench.harness import Figures, Harness, Plan, in_ms
from antiphon.bench.peers import voices
from antiphon.bench.peers.voices import Pieces
from antiphon.core.events import Audio, Samples
from antiphon.core.inputs import SpeakOptions
from antiphon.library.engine import Engine
from antiphon.verify.corpus import SENTENCES
from antiphon.verify.wer import word_error_rate

_PARAGRAPH = 4  # sentences
_PEERS = {"piper": ("piper-tts", voices.piper), "kokoro": ("kokoro-onnx", voices.kokoro)}


class _Take(NamedTuple):
    first_s: float
    whole_s: float
    samples: Samples


def run(plan: Plan) -> Figures:
    return _beside_peer(plan) if plan.peer else _together(plan)


def _together(plan: Plan) -> Figures:
    with Harness(plan) as harness, ThreadPoolExecutor(harness.plan.streams) as pool:
        started = time.perf_counter()
        takes = list(pool.map(partial(_take, partial(_ours, harness)), SENTENCES * harness.plan.streams))
        speed = _audio_s(takes, harness.info.sample_rate) / (time.perf_counter() - started)
        first_ms = in_ms([take.first_s for take in takes])
        return harness.summary() | {"first_audio_ms_p50": first_ms, "times_real_time": round(speed, 1)}


def _beside_peer(plan: Plan) -> Figures:
    """And how well Whisper understands each."""
    name, peer = _PEERS[plan.model.family]
    plan = replace(plan, streams=1, capacity=False)  # the peer has no way to serve several callers
    texts = [*SENTENCES, " ".join(SENTENCES[:_PARAGRAPH])]
    with Harness(plan) as harness:
        ours: Callable[[str], Pieces] = partial(_ours, harness)
        ours(texts[0])
        figures, rate = harness.summary() | {"peer": name}, harness.info.sample_rate
        sides = {"": ours, "peer_": peer(plan, harness.info.voices[0])}
        sides["peer_"](texts[0])
        takes = [[_take(side, text) for side in sides.values()] for text in texts]  # by turns
    with Engine(threads=plan.threads, allow_slow=True) as engine:
        for prefix, own in zip(sides, zip(*takes, strict=True), strict=True):
            *sentences, paragraph = own
            heard = [engine.transcribe(_wav(take.samples, rate), language="en").text for take in own]
            figures |= {
                f"{prefix}first_audio_ms_p50": in_ms([take.first_s for take in sentences]),
                f"{prefix}sentence_ms_mean": round(1000 * statistics.mean(take.whole_s for take in sentences)),
                f"{prefix}paragraph_first_audio_ms": round(1000 * paragraph.first_s),
                f"{prefix}paragraph_ms": round(1000 * paragraph.whole_s),
                f"{prefix}times_real_time": round(_audio_s(own, rate) / sum(take.whole_s for take in own), 2),
                f"{prefix}wer_percent": word_error_rate(texts, heard, ["en"] * len(texts)),
            }
    # By the time for the same texts, so that longer pauses gain nothing.
    ours_s, theirs_s = (sum(take.whole_s for take in own) for own in zip(*takes, strict=True))
    return figures | {"speedup": round(theirs_s / ours_s, 2)}


def _ours(harness: Harness, text: str) -> Pieces:
    session = harness.sessions.speak(SpeakOptions())
    session.finish([text])
    return [(time.perf_counter(), event.samples) for event in session.events() if isinstance(event, Audio)]


def _take(say: Callable[[str], Pieces], text: str) -> _Take:
    started = time.perf_counter()
    times, pieces = zip(*say(text), strict=True)
    return _Take(times[0] - started, times[-1] - started, np.concatenate(pieces))


def _audio_s(takes: Iterable[_Take], sample_rate: int) -> float:
    return sum(take.samples.size for take in takes) / sample_rate


def _wav(samples: Samples, sample_rate: int) -> bytes:
    soundfile.write(file := io.BytesIO(), samples, sample_rate, "FLOAT", format="WAV")
    return file.getvalue()

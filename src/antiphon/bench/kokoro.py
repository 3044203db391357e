"""Kokoro beside kokoro-onnx on the same graph and voice, and how well Whisper understands each."""

import asyncio
import io
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnxruntime
import soundfile

from antiphon.bench import speech
from antiphon.bench.harness import Figures, Harness, Plan, in_ms
from antiphon.core.events import Audio, Samples
from antiphon.core.inputs import SpeakOptions
from antiphon.library.engine import Engine
from antiphon.models.kokoro.model import SAMPLE_RATE, read_styles
from antiphon.models.kokoro.spec import GRAPH
from antiphon.verify.corpus import SENTENCES
from antiphon.verify.wer import word_error_rate

_PARAGRAPH = 4  # sentences

Pieces = list[tuple[float, Samples]]  # with when each came


class _Take(NamedTuple):
    first_s: float
    whole_s: float
    samples: Samples


def run(plan: Plan) -> Figures:
    if not plan.peer:
        return speech.run(plan)
    plan = replace(plan, streams=1, capacity=False)  # the peer has no way to serve several callers
    texts = [*SENTENCES, " ".join(SENTENCES[:_PARAGRAPH])]
    with Harness(plan) as harness:
        ours: Callable[[str], Pieces] = partial(_ours, harness)
        ours(texts[0])
        figures = harness.summary() | {"peer": "kokoro-onnx"}
        sides = {"": ours, "peer_": _peer(plan, harness.info.voices[0])}
        sides["peer_"](texts[0])
        takes = [[_take(side, text) for side in sides.values()] for text in texts]  # by turns
    with Engine(threads=plan.threads, allow_slow=True) as engine:
        for prefix, own in zip(sides, zip(*takes, strict=True), strict=True):
            *sentences, paragraph = own
            heard = [engine.transcribe(_wav(take.samples), language="en").text for take in own]
            figures |= {
                f"{prefix}first_audio_ms_p50": in_ms([take.first_s for take in sentences]),
                f"{prefix}sentence_ms_mean": round(1000 * statistics.mean(take.whole_s for take in sentences)),
                f"{prefix}paragraph_first_audio_ms": round(1000 * paragraph.first_s),
                f"{prefix}paragraph_ms": round(1000 * paragraph.whole_s),
                f"{prefix}times_real_time": round(_times_real_time(own), 2),
                f"{prefix}wer_percent": word_error_rate(texts, heard, ["en"] * len(texts)),
            }
    # By the time for the same texts, so that longer pauses gain nothing.
    ours_s, theirs_s = (sum(take.whole_s for take in own) for own in zip(*takes, strict=True))
    return figures | {"speedup": round(theirs_s / ours_s, 2)}


def _ours(harness: Harness, text: str) -> Pieces:
    session = harness.sessions.speak(SpeakOptions())
    session.finish([text])
    return [(time.perf_counter(), event.samples) for event in session.events() if isinstance(event, Audio)]


def _peer(plan: Plan, voice: str) -> Callable[[str], Pieces]:
    """Through its streaming call, with ONNX Runtime's defaults and the same number of threads."""
    import kokoro_onnx

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = plan.threads
    session = onnxruntime.InferenceSession(str(plan.model.path / GRAPH), options, ["CPUExecutionProvider"])
    style = read_styles(plan.model.path)[voice]
    with tempfile.NamedTemporaryFile(suffix=".npy") as voices:  # it insists on a file, and is given the style itself
        np.save(Path(voices.name), style)
        peer = kokoro_onnx.Kokoro.from_session(session, voices.name)

    async def stream(text: str) -> Pieces:
        return [(time.perf_counter(), samples) async for samples, _ in peer.create_stream(text, style)]

    return lambda text: asyncio.run(stream(text))


def _take(say: Callable[[str], Pieces], text: str) -> _Take:
    started = time.perf_counter()
    times, pieces = zip(*say(text), strict=True)
    return _Take(times[0] - started, times[-1] - started, np.concatenate(pieces))


def _times_real_time(takes: Iterable[_Take]) -> float:
    audio_s, spent_s = zip(*((take.samples.size / SAMPLE_RATE, take.whole_s) for take in takes), strict=True)
    return sum(audio_s) / sum(spent_s)


def _wav(samples: Samples) -> bytes:
    soundfile.write(file := io.BytesIO(), samples, SAMPLE_RATE, "FLOAT", format="WAV")
    return file.getvalue()

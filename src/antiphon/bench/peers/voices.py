"""The voices as their makers run them."""

import asyncio
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime

from antiphon.bench.harness import Plan
from antiphon.core.events import Samples
from antiphon.core.settings import ModelSettings
from antiphon.loading.onnx import Session
from antiphon.models.kokoro.model import read_styles
from antiphon.models.kokoro.spec import GRAPH
from antiphon.models.piper.model import Piper

Pieces = list[tuple[float, Samples]]  # with when each came


class WholePiper(Piper):
    """The published graph, run by `piper-tts`."""

    def _open(self, graph: Path, settings: ModelSettings) -> tuple[Session, None]:
        return _session(graph, settings.threads or 1), None


def piper(plan: Plan, voice: str) -> Callable[[str], Pieces]:
    """A sentence at a time."""
    peer = WholePiper(plan.model.name, plan.model.path, ModelSettings(threads=plan.threads))

    def say(phonemes: list[str]) -> tuple[float, Samples]:
        samples = peer.say(phonemes, voice, 1.0)
        return time.perf_counter(), samples

    return lambda text: [say(sentence) for sentence in peer.phonemise(text, voice)]


def kokoro(plan: Plan, voice: str) -> Callable[[str], Pieces]:
    """Through its streaming call."""
    import kokoro_onnx

    session = _session(plan.model.path / GRAPH, plan.threads)
    style = read_styles(plan.model.path)[voice]
    with tempfile.NamedTemporaryFile(suffix=".npy") as voices:  # it insists on a file, and is given the style itself
        np.save(Path(voices.name), style)
        peer = kokoro_onnx.Kokoro.from_session(session, voices.name)

    async def stream(text: str) -> Pieces:
        return [(time.perf_counter(), samples) async for samples, _ in peer.create_stream(text, style)]

    return lambda text: asyncio.run(stream(text))


def _session(graph: Path, threads: int) -> Session:
    """With ONNX Runtime's defaults."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return Session(str(graph), options, ["CPUExecutionProvider"])

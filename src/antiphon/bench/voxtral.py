"""Voxtral. A step is all the work for one 80 ms position of every stream."""

import gc
import itertools
import logging
import math
import time
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from antiphon.bench import capacity, lockstep, voxtral_speech
from antiphon.bench.harness import Figures, Plan, in_ms
from antiphon.bench.peers import transcribe_cpp
from antiphon.core.errors import InputError
from antiphon.core.inputs import TranscribeOptions
from antiphon.models.voxtral.config import MAX_ROWS, POSITION_SAMPLES, VoxtralConfig
from antiphon.models.voxtral.model import Voxtral
from antiphon.models.voxtral.stream import VoxtralStream
from antiphon.streaming import profiling
from antiphon.verify import voxtral_reference as reference
from antiphon.verify.corpus import load_clips

log = logging.getLogger(__name__)

_CACHED_POSITIONS = 250
_STEPS, _PEER_STEPS, _PEER_WARM_UP = 16, 8, 2  # in a turn
_DELAY = 6
_NOISE = profiling.noise(MAX_ROWS * POSITION_SAMPLES).reshape(MAX_ROWS, -1)


def run(plan: Plan) -> Figures:
    if plan.peer and VoxtralConfig.read(plan.model.path).layout != "transformers":
        raise InputError("the peer reads only the transformers layout, model.safetensors; leave out --peer")
    script = voxtral_speech.script_of(load_clips(plan.speech))
    figures = _beside_transformers(plan, script)
    if plan.peer and plan.settings.device == "cpu" and transcribe_cpp.is_installed():
        gc.collect()
        log.info("the file in transcribe.cpp")
        speed = script.duration_s / transcribe_cpp.file_s(
            VoxtralConfig.read(plan.model.path), script.samples, plan.threads
        )
        figures["transcribe_cpp_file_times_real_time"] = round(speed, 2)
        figures["transcribe_cpp_speedup"] = round(float(figures["file_times_real_time"]) / speed, 2)
    return figures


def _beside_transformers(plan: Plan, script: voxtral_speech.Script) -> Figures:
    if not plan.peer or _is_too_slow_for_transformers(plan):
        return _ours(plan, lockstep.Race(plan, {}), script)
    race = lockstep.Race(plan, {"alone": partial(_transformers, plan)})
    figures = _ours(plan, race, script)
    return figures | lockstep.beside(figures, "transformers bfloat16", race.peers_ms()["alone"])


def _is_too_slow_for_transformers(plan: Plan) -> bool:
    has_only_avx2 = plan.settings.device == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX2"
    if is_too_slow := has_only_avx2 and VoxtralConfig.read(plan.model.path).encoder == VoxtralConfig().encoder:
        log.warning("transformers is left out: with only AVX2, each of its prompts in bfloat16 takes many minutes")
    return is_too_slow


def _ours(plan: Plan, race: lockstep.Race, script: voxtral_speech.Script) -> Figures:
    model, figures = lockstep.load(plan)
    assert isinstance(model, Voxtral)
    first, stages_s = model.open(0, TranscribeOptions()), Counter[str]()
    _fill(model, first, _CACHED_POSITIONS)
    early = first.snapshot()
    figures = race.run(model.info, partial(_steps_s, model, early)) | figures
    _steps_s(model, early, 1, stages_s)
    for name, kind in {"front_end": "listen", "encoder": "encode", "decoder": "decode"}.items():
        figures[f"one_stream_{name}_ms"] = round(1000 * stages_s[kind] / _STEPS, 1)
    full = _with_full_windows(model, early)
    for prefix, count in (("one_stream_", 1), ("", plan.streams)):
        figures[f"full_windows_{prefix}step_ms_p50"] = in_ms(_steps_s(model, full, count))
    figures |= capacity.by_steps(partial(_steps_s, model, full), model.info) if plan.capacity else {}
    return figures | voxtral_speech.run(model, script)


def _fill(model: Voxtral, stream: VoxtralStream, positions: int) -> None:
    log.info("filling %d positions", positions)
    while stream.run.decoded < positions:
        stream.push(_NOISE[: positions - stream.run.decoded].ravel(), 0)
        while profiling.step(model, [stream]) is not None:
            pass


def _with_full_windows(model: Voxtral, early: Any) -> Any:
    """The encoder's window is full already."""
    stream, window = model.open(0, TranscribeOptions()), model.shared.net.config.decoder.window
    stream.restore((*early[:2], lockstep.repeated(early[2], window)))
    voxtral_speech.move_on(stream.run, max(0, window - stream.run.decoded))
    return stream.snapshot()


def _steps_s(model: Voxtral, snapshot: Any, count: int, stages_s: Counter[str] | None = None) -> list[float]:
    """Each of an encoder pass's positions takes an equal share of the time."""
    streams = lockstep.restored(model, TranscribeOptions(), snapshot, count)
    positions, times_s = model.shared.encoder_positions, []
    for _ in range(math.ceil(_STEPS / positions)):
        started, before = time.perf_counter(), streams[0].run.decoded
        for stream in streams:
            stream.push(_NOISE[:positions].ravel(), 0)
        while profiling.step(model, streams, stages_s) is not None:
            pass
        if done := streams[0].run.decoded - before:
            times_s.append((time.perf_counter() - started) / done)
    return times_s


def _transformers(plan: Plan) -> lockstep.Turn:
    """With as many positions cached. It asks for the next features as soon as it has chosen a token."""
    model, tokens = reference.load(plan.model.path, torch.bfloat16, plan.settings.device), reference.prompt(_DELAY)
    audio = np.resize(_NOISE, (_CACHED_POSITIONS + _PEER_WARM_UP + _PEER_STEPS + 1) * POSITION_SAMPLES)

    def turn() -> list[float]:
        asked_at = []

        def timed() -> Iterator[torch.Tensor]:
            for chunk in reference.chunks(audio, _CACHED_POSITIONS):
                asked_at.append(time.perf_counter())
                yield chunk

        reference.generate(model, tokens + tokens[-1:] * (_CACHED_POSITIONS - len(tokens)), timed(), _DELAY)
        return [end - start for start, end in itertools.pairwise(asked_at[_PEER_WARM_UP:])]

    return turn

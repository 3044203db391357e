"""Voxtral. A step is all the work for one 80 ms position of every stream."""

import gc
import itertools
import logging
import math
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from antiphon.bench import capacity, lockstep
from antiphon.bench import voxtral_reference as reference
from antiphon.bench.rig import Figures, Plan, peak_rss_bytes, percentile, summary
from antiphon.core.errors import InputError
from antiphon.core.inputs import TranscribeOptions
from antiphon.models import pace
from antiphon.models.voxtral.config import MAX_ROWS, POSITION_S, POSITION_SAMPLES, VoxtralConfig
from antiphon.models.voxtral.model import Voxtral
from antiphon.models.voxtral.stream import VoxtralStream
from antiphon.models.voxtral.weights import needs
from antiphon.nn.embedding import table_dtype

log = logging.getLogger(__name__)

_CACHED_POSITIONS = 250
_STEPS, _PEER_STEPS, _PEER_WARM_UP = 48, 20, 3
_DELAY = 6
# Speed does not depend on what is said.
_NOISE = np.random.default_rng(0).normal(0, 0.1, (MAX_ROWS, POSITION_SAMPLES)).astype(np.float32)


def run(plan: Plan) -> Figures:
    if plan.peer and VoxtralConfig.read(plan.model.path).layout != "transformers":
        raise InputError("the peer reads only the transformers layout, model.safetensors; leave out --peer")
    figures = _ours(plan)
    gc.collect()
    figures["bandwidth_gb_s"] = bandwidth = lockstep.bandwidth_gb_s(plan)
    alone_ms = float(figures["one_stream_step_ms_p50"])
    figures["one_stream_bandwidth_share"] = round(float(figures["read_gb_per_step"]) / bandwidth / alone_ms * 1000, 2)
    if not plan.peer:
        return figures
    log.info("the peer")
    torch.set_num_threads(plan.threads)
    peer_ms = _peer_ms(plan)
    return figures | {
        "peer": "transformers bfloat16",
        "peer_one_stream_step_ms": peer_ms,
        "one_stream_speedup": round(peer_ms / alone_ms, 2),
        "speedup": round(plan.streams * peer_ms / float(figures["step_ms_p50"]), 2),
    }


def _ours(plan: Plan) -> Figures:
    model, load_s = lockstep.load(plan)
    assert isinstance(model, Voxtral)
    first, stages_s = model.open(0, TranscribeOptions()), Counter[str]()
    _fill(model, first, _CACHED_POSITIONS)
    alone_s = _steps_s(model, [first], stages_s)
    alone_peak, early = peak_rss_bytes(), first.snapshot()
    together_s = _steps_s(model, _copies(model, early, plan.streams))
    figures = summary(plan, model.info, together_s)
    first.restore(early)
    _fill(model, first, model.shared.net.config.decoder.window)
    full_alone_s = _steps_s(model, [first])
    full = first.snapshot()
    full_s = _steps_s(model, _copies(model, full, plan.streams))
    if plan.capacity:
        figures |= capacity.by_steps(lambda n: _steps_s(model, _copies(model, full, n)), model.info)
    stages = {"front_end": "listen", "encoder": "encode", "decoder": "decode"}
    return figures | {
        "one_stream_step_ms_p50": _median_ms(alone_s),
        **{f"one_stream_{name}_ms": round(1000 * stages_s[kind] / _STEPS, 1) for name, kind in stages.items()},
        "one_stream_peak_rss_bytes": alone_peak,
        "read_gb_per_step": round(_read_bytes(plan, model, early) / 1e9, 2),
        "full_windows_one_stream_step_ms_p50": _median_ms(full_alone_s),
        "full_windows_step_ms_p50": _median_ms(full_s),
        "times_real_time": round(POSITION_S / float(np.median(together_s)), 2),
        "slots": model.info.slots,
        "load_s": load_s,
    }


def _median_ms(times_s: list[float]) -> float:
    return percentile([1000 * seconds for seconds in times_s], 50)


def _fill(model: Voxtral, stream: VoxtralStream, positions: int) -> None:
    log.info("filling %d positions", positions)
    while stream.run.decoded < positions:
        stream.push(_NOISE[: positions - stream.run.decoded].ravel(), 0)
        while pace.step(model, [stream]) is not None:
            pass


def _copies(model: Voxtral, snapshot: Any, count: int) -> list[VoxtralStream]:
    streams = [model.open(slot, TranscribeOptions()) for slot in range(count)]
    for stream in streams:
        stream.restore(snapshot)
    return streams


def _steps_s(model: Voxtral, streams: list[VoxtralStream], stages_s: Counter[str] | None = None) -> list[float]:
    """Each of an encoder pass's positions takes an equal share of the time."""
    positions, times_s = model.shared.encoder_positions, []
    for _ in range(math.ceil(_STEPS / positions)):
        started, before = time.perf_counter(), streams[0].run.decoded
        for stream in streams:
            stream.push(_NOISE[:positions].ravel(), 0)
        while pace.step(model, streams, stages_s) is not None:
            pass
        if done := streams[0].run.decoded - before:
            times_s.append((time.perf_counter() - started) / done)
    return times_s


def _read_bytes(plan: Plan, model: Voxtral, snapshot: Any) -> float:
    """For one stream's position: every weight but the token table, and both caches."""
    config, width = model.shared.net.config, model.info.weights
    weights = needs(config, width, plan.options.encoder_weights or width, None).weight_bytes
    table = config.vocabulary * config.decoder.stack.dim * table_dtype(width).itemsize
    return weights - table + snapshot[1].nbytes + snapshot[2].nbytes


def _peer_ms(plan: Plan) -> float:
    """With as many positions cached. It asks for the next features as soon as it has chosen a token."""
    model, asked_at = reference.load(plan.model.path, torch.bfloat16, plan.options.device), []
    audio = np.resize(_NOISE, (_CACHED_POSITIONS + _PEER_WARM_UP + _PEER_STEPS + 1) * POSITION_SAMPLES)

    def timed() -> Iterator[torch.Tensor]:
        for chunk in reference.chunks(audio, _CACHED_POSITIONS):
            asked_at.append(time.perf_counter())
            yield chunk

    tokens = reference.prompt(_DELAY)
    reference.generate(model, tokens + tokens[-1:] * (_CACHED_POSITIONS - len(tokens)), timed(), _DELAY)
    return _median_ms([end - start for start, end in itertools.pairwise(asked_at[_PEER_WARM_UP:])])

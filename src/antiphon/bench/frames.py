"""Mimi, Moshi and PersonaPlex. A step is all the work for one 80 ms frame of every stream."""

import gc
import itertools
import logging
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from antiphon.bench import capacity, lockstep, moshi_reference
from antiphon.bench.rig import Figures, Plan, percentile, summary
from antiphon.core.errors import InputError
from antiphon.core.events import Codes, Samples
from antiphon.core.inputs import CodecOptions, DuplexOptions
from antiphon.core.model import Model, ModelStream
from antiphon.models import pace
from antiphon.models.mimi.config import FRAME_S, FRAME_SAMPLES, find_weights
from antiphon.models.moshi.config import MoshiConfig

log = logging.getLogger(__name__)

_CACHED_POSITIONS = 250
_CODEBOOKS = 8
_STEPS, _PEER_STEPS, _PEER_WARM_UP = 50, 15, 3


def run(plan: Plan) -> Figures:
    if plan.peer and not moshi_reference.is_installed():
        raise InputError(f"the peer is not installed: {moshi_reference.INSTALL}")
    figures = _ours(plan)
    if not plan.peer:
        return figures
    gc.collect()  # the two do not fit in memory together
    torch.set_num_threads(plan.threads)
    log.info("the peer")
    alone_ms = _peer_ms(plan, 1)
    # The reference serves one call at a time, so only its codec is measured in a batch.
    together_ms = _peer_ms(plan, plan.streams) if plan.model.role == "codec" else plan.streams * alone_ms
    return figures | {
        "peer": f"moshi {'float32' if plan.model.role == 'codec' else 'bfloat16'}",
        "peer_one_stream_step_ms": alone_ms,
        "peer_step_ms": round(together_ms, 3),
        "one_stream_speedup": round(alone_ms / float(figures["one_stream_step_ms_p50"]), 2),
        "speedup": round(together_ms / float(figures["step_ms_p50"]), 2),
    }


def _ours(plan: Plan) -> Figures:
    model, load_s = lockstep.load(plan)
    options = CodecOptions(codebooks=min(_CODEBOOKS, model.info.codebooks)) if model.info.codebooks else DuplexOptions()
    first, frames = model.open(0, options), _noise()
    log.info("filling %d positions", _CACHED_POSITIONS)
    _settle(model, [first])
    for _ in range(_CACHED_POSITIONS - getattr(first, "pinned", 0)):
        _step_s(model, [first], frames)
    alone_s = [_step_s(model, [first], frames) for _ in range(_STEPS)]

    def steps_s(count: int) -> list[float]:
        streams = [model.open(slot, options) for slot in range(count)]
        for stream in streams:
            stream.restore(filled)
        return [_step_s(model, streams, frames) for _ in range(_STEPS)]

    filled = first.snapshot()
    together_s = steps_s(plan.streams)
    figures = summary(plan, model.info, together_s)
    if plan.capacity:
        # Filling a long window takes minutes where one call is already too slow, and cannot change that verdict.
        if model.info.role == "duplex" and np.median(alone_s) < FRAME_S:
            first.restore(filled)
            for _ in range(MoshiConfig.read(plan.model.path).with_context(plan.options.context).context):
                _step_s(model, [first], frames)
            filled = first.snapshot()
        figures |= capacity.by_steps(steps_s, model.info)
    return figures | {
        "one_stream_step_ms_p50": percentile([1000 * seconds for seconds in alone_s], 50),
        "times_real_time": round(FRAME_S / float(np.median(together_s)), 2),
        "slots": model.info.slots,
        "load_s": load_s,
    }


def _noise() -> Iterator[Samples]:
    """Speed does not depend on what is said."""
    return itertools.cycle(np.random.default_rng(0).normal(0, 0.1, (37, FRAME_SAMPLES)).astype(np.float32))


def _step_s(model: Model, streams: list[ModelStream], frames: Iterator[Samples]) -> float:
    started = time.perf_counter()
    for stream in streams:
        stream.push(next(frames), 0)
    _settle(model, streams)
    return time.perf_counter() - started


def _settle(model: Model, streams: list[ModelStream]) -> None:
    """Runs streams that are in lockstep until they wait for audio. A codec decodes what it has encoded."""
    while (outcomes := pace.step(model, streams)) is not None:
        for stream, outcome in zip(streams, outcomes, strict=True):
            for event in outcome:
                if isinstance(event, Codes):
                    stream.push(event, 0)


@torch.no_grad()
def _peer_ms(plan: Plan, streams: int) -> float:
    """From the start of a call: the reference attends over its whole ring however full it is."""
    path, device = plan.model.path, plan.options.device
    speak: Callable[[Any], Any] | None = None
    if plan.model.role == "codec":
        path, codec = find_weights(path)
        mimi = moshi_reference.mimi(path, codec, min(_CODEBOOKS, codec.codebooks), device)
    else:
        config = MoshiConfig.read(path).with_context(plan.options.context)
        mimi = moshi_reference.mimi(path / config.mimi_name, config.codec, config.codebooks, device)
        generator = moshi_reference.generator(moshi_reference.language_model(path, config, torch.bfloat16, device))
        generator.streaming_forever(streams)
        speak = generator.step
    mimi.streaming_forever(streams)
    frames, times_ms = _noise(), []
    for _ in range(_PEER_WARM_UP + (_PEER_STEPS if speak else _STEPS)):
        started = time.perf_counter()
        codes = mimi.encode(torch.from_numpy(np.stack([next(frames) for _ in range(streams)]))[:, None].to(device))
        if speak is None:
            mimi.decode(codes).cpu()
        elif (tokens := speak(codes)) is not None:
            mimi.decode(tokens[:, 1:]).cpu()
        times_ms.append(1000 * (time.perf_counter() - started))
    return percentile(times_ms[_PEER_WARM_UP:], 50)

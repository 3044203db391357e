"""Mimi, Moshi and PersonaPlex. A step is all the work for one 80 ms frame of every stream."""

import copy
import itertools
import logging
import os
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from antiphon.bench import capacity, lockstep
from antiphon.bench.harness import Figures, Plan, in_ms, timed
from antiphon.bench.peers import is_capped
from antiphon.core.errors import InputError
from antiphon.core.events import Codes, Samples
from antiphon.core.inputs import CodecOptions, DuplexOptions
from antiphon.core.model import Model, ModelStream
from antiphon.models.mimi.config import FRAME_SAMPLES, MimiConfig, find_weights
from antiphon.models.moshi.config import MoshiConfig
from antiphon.streaming import profiling
from antiphon.verify import moshi_reference

log = logging.getLogger(__name__)

_CACHED_POSITIONS = 250
_CODEBOOKS = 8
_STEPS = {"codec": 30, "duplex": 12}  # in a turn
_PEER_STEPS, _PEER_WARM_UP = 4, 3


def run(plan: Plan) -> Figures:
    if plan.peer and not moshi_reference.is_installed():
        raise InputError(f"the peer is not installed: {moshi_reference.INSTALL}")
    is_codec, peers = plan.model.role == "codec", {"alone": partial(_moshi, plan, 1)}
    if is_codec:  # the reference serves one call at a time, so only its codec is measured in a batch
        peers["together"] = partial(_moshi, plan, plan.streams)
        if (
            find_spec("rustymimi")
            and plan.settings.device == "cpu"
            and not is_capped()  # it has no such setting
            and find_weights(plan.model.path)[1] == MimiConfig()
        ):
            peers["rustymimi"] = partial(_rustymimi, plan)
    race = lockstep.Race(plan, peers)
    figures = _ours(plan, race)
    if peers_ms := race.peers_ms():
        peer = f"moshi {'float32' if is_codec else 'bfloat16'}"
        figures |= lockstep.beside(figures, peer, peers_ms["alone"], peers_ms.get("together"))
    if step_ms := peers_ms.get("rustymimi"):
        speedup = round(step_ms / float(figures["one_stream_step_ms_p50"]), 2)
        figures |= {"rustymimi_step_ms": step_ms, "rustymimi_speedup": speedup}
    return figures


def _ours(plan: Plan, race: lockstep.Race) -> Figures:
    model, figures = lockstep.load(plan)
    options = CodecOptions(codebooks=min(_CODEBOOKS, model.info.codebooks)) if model.info.codebooks else DuplexOptions()
    first, frames = model.open(0, options), _noise()
    log.info("filling %d positions", _CACHED_POSITIONS)
    _settle(model, [first])
    for _ in range(_CACHED_POSITIONS - getattr(first, "sinks", 0)):
        _step(model, [first], frames)

    def steps_s(snapshot: Any, count: int) -> list[float]:
        streams = lockstep.restored(model, options, snapshot, count)
        return timed(lambda: _step(model, streams, frames), _STEPS[model.info.role])

    filled = first.snapshot()
    figures = race.run(model.info, partial(steps_s, filled)) | figures
    if model.info.role == "duplex":  # the codec's window is full already
        filled = _moved_on(filled, MoshiConfig.read(plan.model.path).with_context(plan.settings.context).context)
        for prefix, count in (("one_stream_", 1), ("", plan.streams)):
            figures[f"full_windows_{prefix}step_ms_p50"] = in_ms(steps_s(filled, count))
    return figures | (capacity.by_steps(partial(steps_s, filled), model.info) if plan.capacity else {})


def _moved_on(snapshot: Any, positions: int) -> Any:
    state, cache, *codec = snapshot
    state = copy.deepcopy(state)
    state.delays.step = max(state.delays.step, positions)
    return state, lockstep.repeated(cache, positions), *codec


def _noise() -> Iterator[Samples]:
    return itertools.cycle(profiling.noise(37 * FRAME_SAMPLES).reshape(-1, FRAME_SAMPLES))


def _step(model: Model, streams: list[ModelStream], frames: Iterator[Samples]) -> None:
    for stream in streams:
        stream.push(next(frames), 0)
    _settle(model, streams)


def _settle(model: Model, streams: list[ModelStream]) -> None:
    """Runs streams that are in lockstep until they wait for audio. A codec decodes what it has encoded."""
    while (outcomes := profiling.step(model, streams)) is not None:
        for stream, outcome in zip(streams, outcomes, strict=True):
            for event in outcome:
                if isinstance(event, Codes):
                    stream.push(event, 0)


def _moshi(plan: Plan, streams: int) -> lockstep.Turn:
    """From the start of a call: the reference attends over its whole ring however full it is."""
    path, device, frames = plan.model.path, plan.settings.device, _noise()
    speak: Callable[[Any], Any] | None = None
    if plan.model.role == "codec":
        path, codec = find_weights(path)
        mimi = moshi_reference.mimi(path, codec, min(_CODEBOOKS, codec.codebooks), device)
    else:
        config = MoshiConfig.read(path).with_context(plan.settings.context)
        mimi = moshi_reference.mimi(path / config.mimi_name, config.codec, config.codebooks, device)
        generator = moshi_reference.generator(moshi_reference.language_model(path, config, torch.bfloat16, device))
        generator.streaming_forever(streams)
        speak = generator.step
    mimi.streaming_forever(streams)

    @torch.no_grad()
    def step() -> None:
        codes = mimi.encode(torch.from_numpy(np.stack([next(frames) for _ in range(streams)]))[:, None].to(device))
        if speak is None:
            mimi.decode(codes).cpu()
        elif (tokens := speak(codes)) is not None:
            mimi.decode(tokens[:, 1:]).cpu()

    timed(step, _PEER_WARM_UP)
    return partial(timed, step, _PEER_STEPS if speak else _STEPS["codec"])


def _rustymimi(plan: Plan) -> lockstep.Turn:
    """From the start of a call, which is its fastest. It knows only the published sizes."""
    os.environ["RAYON_NUM_THREADS"] = str(plan.threads)
    import rustymimi

    with moshi_reference.in_kyutais_layout(*find_weights(plan.model.path)) as file:
        mimi, frames = rustymimi.Tokenizer(str(file), num_codebooks=_CODEBOOKS), _noise()

    def step() -> None:
        mimi.decode_step(mimi.encode_step(next(frames)[None, None]))

    timed(step, _PEER_WARM_UP)
    return partial(timed, step, _STEPS["codec"])

"""VoxCPM2. A step is all the work for one 160 ms patch of every request, its audio included."""

import itertools
import logging
import time
from collections import Counter
from functools import partial

import torch

from antiphon.bench import capacity, lockstep
from antiphon.bench.harness import Figures, Plan
from antiphon.core.errors import InputError
from antiphon.core.events import Audio
from antiphon.core.inputs import Flush, SpeakOptions
from antiphon.core.model import Model, ModelStream
from antiphon.streaming import profiling
from antiphon.verify import voxcpm_reference as reference
from antiphon.verify.corpus import SENTENCES

log = logging.getLogger(__name__)

_PATCHES, _PEER_PATCHES = 10, 4  # in a turn, after the first


def run(plan: Plan) -> Figures:
    if plan.peer and not reference.is_installed():
        raise InputError(f"the peer is not installed: {reference.INSTALL}")
    race = lockstep.Race(plan, {"alone": partial(_voxcpm, plan)})
    figures = _ours(plan, race)
    return figures | (lockstep.beside(figures, "voxcpm bfloat16", race.peers_ms()["alone"]) if plan.peer else {})


def _ours(plan: Plan, race: lockstep.Race) -> Figures:
    (model, figures), stages_s = lockstep.load(plan), Counter[str]()
    figures = race.run(model.info, partial(_patches_s, model), lead=1) | figures
    alone_s = _patches_s(model, 1, stages_s)
    if plan.capacity:
        figures |= capacity.by_steps(lambda count: _patches_s(model, count)[1:], model.info)
        figures["capacity_first_audio_ms"] = round(1000 * _joining_s(model, max(1, int(figures["capacity_by_trial"]))))
    return figures | {
        "one_stream_first_audio_ms": round(1000 * alone_s[0]),
        "one_stream_vae_ms": round(1000 * stages_s["decode"] / len(alone_s), 1),
    }


def _requests(model: Model, count: int) -> list[ModelStream]:
    streams = [model.open(slot, SpeakOptions(seed=0)) for slot in range(count)]
    for stream in streams:
        stream.push(SENTENCES[0], 0)
        stream.push(Flush(), 0)
    return streams


def _joining_s(model: Model, count: int) -> float:
    """The time to first audio of the last request, once the others are under way."""
    *others, last = _requests(model, count)
    started = 0.0
    for group in filter(None, (others, [last])):
        started = time.perf_counter()
        while (work := group[0].next(0)) and work.kind != "patch":
            profiling.step(model, group)
    for _ in ("patch", "decode"):
        profiling.step(model, [*others, last])
    return time.perf_counter() - started


def _patches_s(model: Model, count: int, stages_s: Counter[str] | None = None) -> list[float]:
    """The time to each patch's audio from the one before. With one seed, the requests also end together."""
    streams, times = _requests(model, count), [time.perf_counter()]
    while len(times) <= _PATCHES and (events := profiling.step(model, streams, stages_s)) is not None:
        times += [time.perf_counter() for event in events[0] if isinstance(event, Audio)]
    return [end - start for start, end in itertools.pairwise(times)]


def _voxcpm(plan: Plan) -> lockstep.Turn:
    model = reference.load(plan.model.path, torch.bfloat16, plan.settings.device)
    model.generate("Hello.", max_len=3)  # its first use

    def turn() -> list[float]:
        times = [time.perf_counter() for _ in model.generate_streaming(SENTENCES[0], max_len=1 + _PEER_PATCHES)]
        return [end - start for start, end in itertools.pairwise(times)]

    return turn

"""VoxCPM2. A step is all the work for one 160 ms patch of every request, its audio included."""

import gc
import itertools
import logging
import time
from collections import Counter

import torch

from antiphon.bench import capacity, lockstep
from antiphon.bench import voxcpm_reference as reference
from antiphon.bench.corpus import SENTENCES
from antiphon.bench.rig import Figures, Plan, percentile, summary
from antiphon.core.errors import InputError
from antiphon.core.events import Audio
from antiphon.core.inputs import Flush, SpeakOptions
from antiphon.core.model import Model, ModelStream
from antiphon.models import pace

log = logging.getLogger(__name__)

_PATCHES, _PEER_PATCHES, _PEER_WARM_UP = 24, 12, 2


def run(plan: Plan) -> Figures:
    if plan.peer and not reference.is_installed():
        raise InputError(f"the peer is not installed: {reference.INSTALL}")
    figures = _ours(plan)
    if not plan.peer:
        return figures
    gc.collect()
    log.info("the peer")
    torch.set_num_threads(plan.threads)
    first_ms, *patches_ms = _peer_ms(plan)
    peer_ms = percentile(patches_ms[_PEER_WARM_UP:], 50)
    return figures | {
        "peer": "voxcpm bfloat16",
        "peer_one_stream_step_ms": peer_ms,
        "peer_first_audio_ms": round(first_ms),
        "one_stream_speedup": round(peer_ms / float(figures["one_stream_step_ms_p50"]), 2),
        "speedup": round(plan.streams * peer_ms / float(figures["step_ms_p50"]), 2),  # it serves one request at a time
    }


def _ours(plan: Plan) -> Figures:
    (model, load_s), stages_s = lockstep.load(plan), Counter[str]()
    first_s, *alone_s = _patches_s(model, 1, stages_s)
    together_first_s, *together_s = _patches_s(model, plan.streams, Counter())
    figures = summary(plan, model.info, together_s)
    if plan.capacity:
        figures |= capacity.by_steps(lambda n: _patches_s(model, n, Counter())[1:], model.info)
        figures["capacity_first_audio_ms"] = round(1000 * _joining_s(model, max(1, int(figures["capacity_by_trial"]))))
    return figures | {
        "first_audio_ms": round(1000 * together_first_s),
        "one_stream_step_ms_p50": percentile([1000 * seconds for seconds in alone_s], 50),
        "one_stream_first_audio_ms": round(1000 * first_s),
        "one_stream_vae_ms": round(1000 * stages_s["decode"] / (1 + len(alone_s)), 1),
        "times_real_time": round(model.info.chunk_s / percentile(together_s, 50), 2),
        "slots": model.info.slots,
        "load_s": load_s,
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
            pace.step(model, group)
    for _ in ("patch", "decode"):
        pace.step(model, [*others, last])
    return time.perf_counter() - started


def _patches_s(model: Model, count: int, stages_s: Counter[str]) -> list[float]:
    """The time to each patch's audio from the one before. With one seed, the requests also end together."""
    streams, times = _requests(model, count), [time.perf_counter()]
    while len(times) <= _PATCHES and (events := pace.step(model, streams, stages_s)) is not None:
        times += [time.perf_counter() for event in events[0] if isinstance(event, Audio)]
    return [end - start for start, end in itertools.pairwise(times)]


def _peer_ms(plan: Plan) -> list[float]:
    model = reference.load(plan.model.path, torch.bfloat16, plan.options.device)
    model.generate("Hello.", max_len=3)  # its first use
    times = [time.perf_counter()]
    times += [
        time.perf_counter() for _ in model.generate_streaming(SENTENCES[0], max_len=1 + _PEER_WARM_UP + _PEER_PATCHES)
    ]
    return [1000 * (end - start) for start, end in itertools.pairwise(times)]

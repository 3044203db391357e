"""Runs a model's streams side by side with no scheduler, so that a step is exactly one frame's work."""

import math
import time
from collections import Counter
from collections.abc import Sequence

import torch

from antiphon.bench.rig import Plan
from antiphon.core.errors import InputError
from antiphon.core.events import Event
from antiphon.core.model import Model, ModelStream, finished
from antiphon.kernels import backend
from antiphon.runtime import registry

_BANDWIDTH_BYTES = 1 << 30


def load(plan: Plan) -> tuple[Model, float]:
    """A warm model, and the seconds that it took."""
    started = time.perf_counter()
    model = registry.load(plan.model, plan.options)
    backend.adopt_thread()
    model.warm_up()
    if plan.streams > model.info.slots:
        raise InputError(
            f"there is room for {model.info.slots} streams; lower --streams, or try --kv int8 or --context"
        )
    return model, round(time.perf_counter() - started, 1)


def step(model: Model, streams: Sequence[ModelStream], times_s: Counter[str] | None = None) -> list[list[Event]] | None:
    """The first stream's next work, for all. None if it has none. No listener is taken to have audio in hand."""
    if (work := streams[0].next(math.inf)) is None:
        return None
    started, events = time.perf_counter(), []
    for outcome in finished(model.step(work.kind, streams)):
        if isinstance(outcome, Exception):
            raise outcome
        events.append(outcome)
    if times_s is not None:
        times_s.update({work.kind: time.perf_counter() - started})
    return events


def bandwidth_gb_s(plan: Plan) -> float:
    """How fast the device reads memory, at best."""
    before, data, times_s = torch.get_num_threads(), torch.ones(_BANDWIDTH_BYTES // 4, device=plan.options.device), []
    torch.set_num_threads(plan.threads)
    for _ in range(20):
        started = time.perf_counter()
        data.sum().item()
        times_s.append(time.perf_counter() - started)
    torch.set_num_threads(before)
    return round(_BANDWIDTH_BYTES / min(times_s) / 1e9, 1)

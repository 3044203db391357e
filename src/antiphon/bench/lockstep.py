"""Runs a model's streams side by side with no scheduler, so that a step is exactly one frame's work."""

import time
from dataclasses import replace

import torch

from antiphon.bench.rig import Plan
from antiphon.core.errors import InputError
from antiphon.core.model import Model
from antiphon.kernels import backend
from antiphon.runtime import registry

_BANDWIDTH_BYTES = 1 << 30


def load(plan: Plan) -> tuple[Model, float]:
    """A warm model, and the seconds that it took."""
    started = time.perf_counter()
    model = registry.load(plan.model, plan.options)
    backend.adopt_thread()
    model.warm_up()
    load_s = round(time.perf_counter() - started, 1)
    if plan.capacity:
        model.info = replace(model.info, pace=model.measure())
    if plan.streams > model.info.slots:
        raise InputError(
            f"there is room for {model.info.slots} streams; lower --streams, or try --kv int8 or --context"
        )
    return model, load_s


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

"""What every benchmark shares: one warm model in this process, with its steps timed."""

import resource
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from antiphon.core.cores import usable_cores
from antiphon.core.errors import InputError
from antiphon.core.model import ModelInfo
from antiphon.core.settings import ModelSettings
from antiphon.engine.scheduler import Step
from antiphon.frontend.admission import Admission
from antiphon.frontend.client import EngineClient
from antiphon.kernels import backend
from antiphon.kernels.cuda import self_check
from antiphon.registry import Located
from antiphon.sessions import Sessions
from antiphon.worker.host import Host

Figures = dict[str, float | str]


@dataclass(frozen=True)
class Plan:
    model: Located
    settings: ModelSettings
    streams: int
    peer: bool = False
    speech: Path | None = None
    capacity: bool = False

    @property
    def threads(self) -> int:
        return self.settings.threads or usable_cores()


class Harness:
    def __init__(self, plan: Plan) -> None:
        """It admits any number of callers. With `plan.capacity`, they are as many as a server would admit."""
        self.steps: list[Step] = []
        self.client = EngineClient(
            lambda deliver, fail: Host(deliver, fail, self.steps.append), Admission(allow_slow=True)
        )
        self.client.load(plan.model, plan.settings, plan.capacity)
        self.sessions = Sessions(self.client)
        self.info = self.client.model(plan.model.role)
        self._capacity = admitted([self.info], self.client.admission.free_bytes) if plan.capacity else {}
        self.plan = replace(plan, streams=max(1, int(self._capacity["capacity"]))) if plan.capacity else plan

    def __enter__(self) -> Self:
        if self.plan.streams > self.info.slots:
            self.client.close()
            raise InputError(f"--streams can be at most {self.info.slots}, the slots of {self.info.name}")
        return self

    def __exit__(self, *_: object) -> None:
        self.client.close()

    def summary(self) -> Figures:
        return summary(self.plan, self.info, [step.seconds for step in self.steps]) | self._capacity


def admitted(models: Sequence[ModelInfo], free_bytes: float) -> Figures:
    """What admission makes of models that have been measured."""
    admission = Admission()
    admission.free_bytes = free_bytes
    load = sum(model.costs.load(1) for model in models)
    return {"capacity": admission.capacity(models), "one_stream_load": round(load, 3)}


def summary(plan: Plan, info: ModelInfo, steps_s: Sequence[float]) -> Figures:
    """Take it before a peer is loaded, whose memory would count too."""
    return {
        "model": info.name,
        "weights": info.weights,
        "device": plan.settings.device,
        "kernels": backend.name if plan.settings.device == "cpu" else _gpu_kernels(plan.settings.device),
        "threads": plan.threads,
        "streams": plan.streams,
        "step_ms_p50": in_ms(steps_s),
        "step_ms_p99": in_ms(steps_s, 99),
        "peak_rss_bytes": peak_rss_bytes(),
    }


def _gpu_kernels(device: str) -> str:
    return "triton" if self_check.find(device).attention_kernels else "plain"


def peak_rss_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def percentile(values: Sequence[float], share: float) -> float:
    return round(float(np.percentile(values, share)), 3)


def in_ms(times_s: Sequence[float], share: float = 50) -> float:
    return percentile([1000 * seconds for seconds in times_s], share)


def stream_counts(most: int) -> list[int]:
    """The points of a curve."""
    return sorted({most, *(2**power for power in range(most.bit_length()))})


def timed(step: Callable[[], object], count: int) -> list[float]:
    times_s = []
    for _ in range(count):
        started = time.perf_counter()
        step()
        times_s.append(time.perf_counter() - started)
    return times_s

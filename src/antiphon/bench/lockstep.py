"""Runs a model's streams side by side with no scheduler, so that a step is exactly one frame's work."""

import gc
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from antiphon import registry
from antiphon.bench import machine
from antiphon.bench.harness import Figures, Plan, in_ms, peak_rss_bytes, percentile, stream_counts, summary
from antiphon.core.errors import InputError
from antiphon.core.model import Model, ModelInfo
from antiphon.kernels import backend
from antiphon.loading import memory

log = logging.getLogger(__name__)

_ROUNDS = 3
_PEER_SLACK = 1.3  # its memory, for each byte of the checkpoint

Turn = Callable[[], list[float]]  # takes some warm steps, and gives the seconds of each


def load(plan: Plan) -> tuple[Model, Figures]:
    """A warm model. On the CPU it is loaded twice, so that it runs from the weight cache, as it usually will."""
    figures: Figures = {}
    for name in ("load_s", "second_load_s")[: 2 if plan.settings.device == "cpu" else 1]:
        model = None
        gc.collect()
        started = time.perf_counter()
        model = registry.load(plan.model, plan.settings)
        figures[name] = round(time.perf_counter() - started, 2)
    assert model is not None
    backend.adopt_thread()
    model.warm_up()
    if plan.capacity:
        model.info = replace(model.info, costs=model.measure())
    if plan.streams > model.info.slots:
        raise InputError(
            f"there is room for {model.info.slots} streams; lower --streams, or try --kv int8 or --context"
        )
    return model, figures | {"slots": model.info.slots}


class Race:
    """Every number of streams and every peer take turns, so that a drift in the machine's speed falls on all alike."""

    def __init__(self, plan: Plan, peers: Mapping[str, Callable[[], Turn]]) -> None:
        """Each of `peers` loads one."""
        self._plan, self._unloaded = plan, peers if plan.peer else {}
        self._turns: dict[str, Turn] = {}
        self._peers_s: defaultdict[str, list[float]] = defaultdict(list)

    def run(self, info: ModelInfo, steps_s: Callable[[int], list[float]], lead: int = 0) -> Figures:
        """`steps_s` is our turn with so many streams. Its first `lead` steps are of another kind."""
        plan, counts, peaks = self._plan, stream_counts(self._plan.streams), dict[int, int]()
        meters, turns_s = defaultdict[int, machine.Meter](machine.Meter), defaultdict[int, list[list[float]]](list)
        bandwidths: list[float] = []
        for number in range(_ROUNDS):
            log.info("round %d of %d", number + 1, _ROUNDS)
            for count in counts:
                with meters[count].running():
                    turns_s[count].append(steps_s(count))
                peaks.setdefault(count, peak_rss_bytes())
            if not number and self._peers_fit(info):
                self._load_peers()
            self._run_peers()
            bandwidths += machine.bandwidths_gb_s(info.device, plan.threads)
        times_s = {count: [step for turn in turns_s[count] for step in turn[lead:]] for count in counts}
        figures = summary(plan, info, times_s[plan.streams])
        figures |= {f"step_ms_p50_of_{count}": in_ms(times_s[count]) for count in counts}
        for prefix, count in (("one_stream_", 1), ("", plan.streams)):
            figures |= {f"{prefix}step_ms_p{share}": in_ms(times_s[count], share) for share in (50, 99)}
            figures |= meters[count].rates(sum(map(sum, turns_s[count])), prefix)
            figures[f"{prefix}peak_rss_bytes"] = peaks[count]
        figures["bandwidth_gb_s"] = bandwidth = percentile(bandwidths, 50)
        if read := figures.get("one_stream_read_gb_s"):
            figures["one_stream_bandwidth_share"] = round(float(read) / bandwidth, 2)
        return figures | {"times_real_time": round(1000 * info.chunk_s / float(figures["step_ms_p50"]), 2)}

    def peers_ms(self) -> dict[str, float]:
        """Their median steps. Let go of our model first: a peer that did not fit beside it runs now."""
        if self._unloaded:
            gc.collect()
            self._load_peers()
            for _ in range(_ROUNDS):
                self._run_peers()
        return {name: in_ms(times_s) for name, times_s in self._peers_s.items()}

    def _peers_fit(self, info: ModelInfo) -> bool:
        path = self._plan.model.path
        size = sum(file.stat().st_size for file in (path.iterdir() if path.is_dir() else [path]))
        return info.device == "cpu" and _PEER_SLACK * size < memory.free_host_bytes()

    def _load_peers(self) -> None:
        with machine.all_threads(self._plan.threads):
            self._turns, self._unloaded = {name: load() for name, load in self._unloaded.items()}, {}

    def _run_peers(self) -> None:
        for name, turn in self._turns.items():
            with machine.all_threads(self._plan.threads):
                self._peers_s[name] += turn()


def beside(figures: Figures, peer: str, alone_ms: float, together_ms: float | None = None) -> Figures:
    """Without `together_ms`, the peer serves one stream at a time."""
    together_ms = together_ms or int(figures["streams"]) * alone_ms
    return {
        "peer": peer,
        "peer_one_stream_step_ms": alone_ms,
        "peer_step_ms": round(together_ms, 3),
        "one_stream_speedup": round(alone_ms / float(figures["one_stream_step_ms_p50"]), 2),
        "speedup": round(together_ms / float(figures["step_ms_p50"]), 2),
    }


def restored(model: Model, options: Any, snapshot: Any, count: int) -> list[Any]:
    """So many streams that go on from one snapshot."""
    streams = [model.open(slot, options) for slot in range(count)]
    for stream in streams:
        stream.restore(snapshot)
    if model.info.device != "cpu":  # or the first step would wait for these copies, and be charged with them
        torch.cuda.synchronize(model.info.device)
    return streams


def repeated(cache: Tensor, positions: int) -> Tensor:
    """A snapshot's last keys and values over and over, since filling a long window step by step takes minutes."""
    return cache[:, :, :, -1:].expand(-1, -1, -1, positions, -1)

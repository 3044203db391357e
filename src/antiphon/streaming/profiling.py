"""Measures what a model's live streams cost on this machine. Admission adds these loads up."""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from antiphon.core.events import Event, Samples
from antiphon.core.model import Model, ModelInfo, ModelStream, finished
from antiphon.kernels.rows import Rows, Span
from antiphon.nn.cache import KVCache
from antiphon.nn.graphs import batch_sizes

_USABLE = 0.85  # of the time; the rest is for the front end, for prompts, and for catching up after a stall
_ROUNDS, _LEAST_ROUNDS, _PATIENCE_S = 6, 3, 0.75
_PREFILL_S, _MOST_PREFILL = 0.02, 512  # a quarter of a frame; and positions, which bound a step's memory
SENTENCE = "Thank you for calling, and have a very pleasant day."

Round = Callable[[], object]


class Attention(NamedTuple):
    """How a round reads one cache."""

    cache: KVCache
    heads: int
    rows: int = 1  # of each stream


def noise(samples: int) -> Samples:
    """Speed does not depend on what is said."""
    return np.random.default_rng(0).normal(0, 0.1, samples).astype(np.float32)


def fastest_s(run: Round) -> float:
    """Whatever else the machine is doing only ever adds time."""
    times_s: list[float] = []
    while len(times_s) < (_ROUNDS if sum(times_s) < _PATIENCE_S else _LEAST_ROUNDS):
        started = time.perf_counter()
        run()
        times_s.append(time.perf_counter() - started)
    return min(times_s)


def prefill_size(info: ModelInfo, read: Callable[[int], object], least: int, most: int) -> int:
    """How many positions of a prompt to read in one step. `read` takes so many, and waits for the device.

    On the CPU time grows with them. A GPU spends a short step on launching kernels, so more are free up to a point.
    """
    if info.device == "cpu":
        return least
    size, most = least, min(most, _MOST_PREFILL)
    limit_s = max(_PREFILL_S, 1.25 * fastest_s(partial(read, min(least, most))))
    while 2 * size <= most and fastest_s(partial(read, 2 * size)) <= limit_s:
        size *= 2
    return size


def in_turn(info: ModelInfo, period_s: float, round_s: float) -> tuple[float, ...]:
    """The loads of streams that each need `round_s` to themselves in every period."""
    return tuple(count * round_s / period_s / _USABLE for count in range(1, info.slots + 1))


def in_batches(
    info: ModelInfo, period_s: float, begin: Callable[[list[int]], Round], attention: Sequence[Attention]
) -> tuple[float, ...]:
    """The loads of streams that share one round in every period. `begin` opens them in the slots that it is given.

    Filling their caches would take minutes, so attention over full ones is timed apart, and added.
    """
    loads: list[float] = []
    for size in batch_sizes(info.slots):
        # On the host one slot stands for all, so that the others stay out of memory.
        slots = [0] * size if info.device == "cpu" else list(range(size))
        load = fastest_s(begin(slots)) / period_s / _USABLE
        if load <= 1:
            load += sum(_full_attention_s(own, slots) for own in attention) / period_s / _USABLE
        load, new = max([load, *loads]), size - len(loads)
        # A GPU pads a batch to the next size.
        loads += np.linspace(loads[-1] if loads and info.device == "cpu" else load, load, new + 1)[1:].tolist()
        if load > 1:
            break
    return tuple(loads)


def hearing(model: Model, options: Any, samples: int, lead_samples: int = 0) -> Callable[[list[int]], Round]:
    """For `in_batches`: in a round, each stream is given so many samples and deals with them."""

    def begin(slots: list[int]) -> Round:
        streams = [model.open(slot, options) for slot in slots]

        def hear(audio: Samples) -> None:
            for stream in streams:
                stream.push(audio, 0)
            while step(model, streams) is not None:
                pass

        hear(noise(lead_samples or samples))
        audio = noise(samples)
        return lambda: hear(audio)

    return begin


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


def _full_attention_s(attention: Attention, slots: list[int]) -> float:
    (cache, heads, count), ring = attention, attention.cache.rings[0]
    for slot in set(slots):
        cache.clear(slot)  # memory that was never written is one page of zeros, which reads too fast
    rows = Rows([Span(slot, count, ring.capacity) for slot in slots]).to(ring.data.device)
    queries = torch.zeros(len(slots) * count, heads * ring.head_dim, device=ring.data.device)
    return fastest_s(lambda: [own.attend(queries, rows, heads, None) for own in cache.rings][-1].cpu())

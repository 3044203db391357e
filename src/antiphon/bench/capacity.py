"""How many streams admission lets in, beside how many are kept in real time when that is tried."""

import logging
from collections.abc import Callable

from antiphon.bench.harness import Figures, admitted, in_ms
from antiphon.core.model import ModelInfo
from antiphon.loading import memory

log = logging.getLogger(__name__)


def largest(holds: Callable[[int], bool], most: int) -> int:
    """By doubling and then halving, so that a slow machine is not made to run a large batch."""
    good, bad = 0, most + 1
    while bad - good > 1:
        count = min(max(1, 2 * good), most) if bad > most else (good + bad) // 2
        log.info("trying %d streams", count)
        good, bad = (count, bad) if holds(count) else (good, count)
    return good


def by_steps(steps_s: Callable[[int], list[float]], info: ModelInfo) -> Figures:
    """For a model whose streams all take one step for each chunk: 99 steps in 100 must be shorter than it."""
    slow_ms: dict[int, float] = {}

    def holds(count: int) -> bool:
        slow_ms[count] = in_ms(steps_s(count), 99)
        return slow_ms[count] <= 1000 * info.chunk_s

    figures = admitted([info], memory.free_host_bytes())
    count = largest(holds, info.slots)
    return figures | {"capacity_by_trial": count, "capacity_step_ms_p99": slow_ms[max(1, count)]}

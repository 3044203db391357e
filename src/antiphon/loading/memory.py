"""Whether a model fits in memory, a container's limit included, checked before anything is loaded."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

from antiphon.core.errors import ModelError
from antiphon.core.settings import Precision
from antiphon.kernels import backend, target, weight_cache
from antiphon.nn.cache import storage_dtype

_CPU_SLOTS, _GPU_SLOTS, _SMALL_GPU_SLOTS = 16, 256, 64
_KEPT_FREE_SHARE = 0.15  # of a GPU's memory: no cache takes it, since steps and their graphs work in it
_SMALL_GPU_SHARE = 0.1  # of what is spare, for a small model's caches
# On a GPU. The integers take a little less on a CPU.
_BYTES_PER_WEIGHT: dict[Precision, float] = {"f32": 4, "bf16": 2, "int8": 1 + 2 / 64, "int4": 0.5 + 2 / 32}
_SCRATCH_SHARE = 0.1  # of the weights: copies while loading, and then the cached prompts
_CGROUP, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_LIMITS = {  # by controller: the limit's file, and the line of memory.stat that counts what cannot be reclaimed
    "": ("memory.max", "anon"),
    "memory": ("memory.limit_in_bytes", "total_rss"),
}


class Needs(NamedTuple):
    weight_bytes: int
    stream_bytes: int  # with full caches

    @property
    def scratch_bytes(self) -> int:
        return int(_SCRATCH_SHARE * self.weight_bytes)

    @property
    def least_bytes(self) -> int:
        slots = 1 if target.current().is_host else 2  # a GPU has one for padding
        return self.weight_bytes + self.scratch_bytes + slots * self.stream_bytes


class Budget(NamedTuple):
    """What the model that is being loaded may take of a GPU."""

    slots: int | None = None
    process_bytes: float = math.inf  # with the models that are loaded already
    later: Sequence[Needs] = ()  # of those that are not


_budget = ContextVar("budget", default=Budget())  # noqa: B039 (it is immutable)


@contextmanager
def within(budget: Budget) -> Iterator[None]:
    token = _budget.set(budget)
    try:
        yield
    finally:
        _budget.reset(token)


def packed_bytes(weights: int, precision: Precision) -> int:
    return int(
        weights * _BYTES_PER_WEIGHT["f32" if backend.name == backend.PLAIN and target.current().is_host else precision]
    )


def slots_that_fit(name: str, precision: Precision, wanted: Needs, smaller: Mapping[str, Needs], otherwise: str) -> int:
    """At least one. On a GPU the models after it get room for as many, since a call needs a slot of each."""
    spare = _spare_bytes(name, precision, wanted, smaller, otherwise)
    if target.current().is_host:
        return min(_CPU_SLOTS, 1 + spare // wanted.stream_bytes)
    slots, process_bytes, later = _budget.get()
    spare -= int(_KEPT_FREE_SHARE * min(gpu_bytes()[1], process_bytes)) + sum(own.least_bytes for own in later)
    call_bytes = wanted.stream_bytes + sum(own.stream_bytes for own in later)
    return min(_GPU_SLOTS, slots or _GPU_SLOTS, 1 + max(0, spare) // call_bytes)


def small_model_needs(size: int, table_size: int, stream_bytes: int, precision: Precision) -> Needs:
    """size: of all its tensors. Its token table is kept whole, beside the packed copy that is its head."""
    return Needs(packed_bytes(size, precision) + table_size * storage_dtype(precision).itemsize, stream_bytes)


def check_small_model(name: str, precision: Precision, needs: Callable[[Precision], Needs]) -> None:
    narrower: tuple[Precision, ...] = ("bf16", "int8", "int4")
    _spare_bytes(
        name, precision, needs(precision), {f"--weights {w}": needs(w) for w in narrower}, "choose a smaller model"
    )


def _spare_bytes(name: str, precision: Precision, wanted: Needs, smaller: Mapping[str, Needs], otherwise: str) -> int:
    """Or a `ModelError` that names the first of the `smaller` settings which does fit. A caveat may follow a comma."""
    free = free_bytes()
    if wanted.least_bytes <= free:
        return free - wanted.least_bytes
    for key, needs in smaller.items():
        flags, comma, caveat = key.partition(",")
        if needs.least_bytes <= free:
            advice = f"{flags} fits, in {needs.least_bytes / 1e9:.1f} GB{comma}{caveat}"
            break
    else:
        advice = f"even its smallest setting needs {needs.least_bytes / 1e9:.1f} GB; {otherwise}"
    raise ModelError(
        f"{name} needs {wanted.least_bytes / 1e9:.1f} GB for its {precision} weights and one call, "
        f"but {free / 1e9:.1f} GB of memory is free; {advice}"
    )


def small_model_slots(on_cpu: int, stream_bytes: int) -> int:
    """Once its weights are loaded. On the CPU a slot that is never used takes no memory."""
    if target.current().is_host:
        return on_cpu
    slots, _, later = _budget.get()
    spare = free_bytes() - sum(own.least_bytes for own in later)
    return max(1, min(_SMALL_GPU_SLOTS, slots or _SMALL_GPU_SLOTS, int(_SMALL_GPU_SHARE * spare) // stream_bytes))


def free_bytes() -> int:
    if target.current().is_host:
        return free_host_bytes()
    free, _, ours = gpu_bytes()
    return int(max(0, min(free, _budget.get().process_bytes - ours)))


def gpu_bytes() -> tuple[int, int, int]:
    """What is free, what there is in all, and what this process holds."""
    device = target.current().device
    torch.cuda.empty_cache()
    return *torch.cuda.mem_get_info(device), torch.cuda.memory_reserved(device)


def free_host_bytes() -> int:
    """The system counts mapped weights as a cache that it could drop, but every step reads them."""
    mapped_bytes = weight_cache.mapped_bytes
    free: int = psutil.virtual_memory().available - mapped_bytes[False]
    for folder, limit, held in _cgroups():
        try:
            counts = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
            free = min(free, int((folder / limit).read_text()) - int(counts[held]) - mapped_bytes.total())
        except (OSError, ValueError, KeyError):  # a container sees only its own folder, and a limit may be "max"
            continue
    return free


def _cgroups() -> Iterator[tuple[Path, str, str]]:
    """The process's own and each one above it, since any may hold the limit: systemd's are on a unit or a slice."""
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controller, own = line.split(":", 2)
        if controller in _LIMITS:
            for part in (Path(own), *Path(own).parents):
                yield _CGROUP / controller / part.relative_to("/"), *_LIMITS[controller]

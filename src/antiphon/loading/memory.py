"""Whether a model fits in memory, a container's limit included, checked before anything is loaded."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import psutil
import torch

from antiphon.core.errors import ModelError
from antiphon.core.settings import Precision
from antiphon.kernels import backend, target, weight_cache
from antiphon.nn.cache import storage_dtype

_CPU_SLOTS, _GPU_SLOTS, _SMALL_GPU_SLOTS = 16, 256, 64
# Of a GPU's free memory, for the caches of a flagship model and of a small one. The rest is for steps and other models.
_GPU_SHARE, _SMALL_GPU_SHARE = 0.75, 0.1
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


def packed_bytes(weights: int, precision: Precision) -> int:
    return int(
        weights * _BYTES_PER_WEIGHT["f32" if backend.name == backend.PLAIN and target.current().is_host else precision]
    )


def slots_that_fit(name: str, precision: Precision, wanted: Needs, smaller: Mapping[str, Needs], otherwise: str) -> int:
    """At least one."""
    share, most = (1, _CPU_SLOTS) if target.current().is_host else (_GPU_SHARE, _GPU_SLOTS)
    return min(most, 1 + int(share * _spare_bytes(name, precision, wanted, smaller, otherwise)) // wanted.stream_bytes)


def check_small_model(name: str, precision: Precision, size: int, table_size: int, stream_bytes: int) -> None:
    """size: of all its tensors. Its token table is kept whole, beside the packed copy that is its head."""

    def needs(precision: Precision) -> Needs:
        return Needs(packed_bytes(size, precision) + table_size * storage_dtype(precision).itemsize, stream_bytes)

    narrower: tuple[Precision, ...] = ("bf16", "int8", "int4")
    _spare_bytes(
        name, precision, needs(precision), {f"--weights {w}": needs(w) for w in narrower}, "choose a smaller model"
    )


def _spare_bytes(name: str, precision: Precision, wanted: Needs, smaller: Mapping[str, Needs], otherwise: str) -> int:
    """Or a `ModelError` that names the first of the `smaller` settings which does fit."""
    free = free_bytes()
    if wanted.least_bytes <= free:
        return free - wanted.least_bytes
    for flags, needs in smaller.items():
        if needs.least_bytes <= free:
            advice = f"{flags} fits, in {needs.least_bytes / 1e9:.1f} GB"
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
    return max(1, min(_SMALL_GPU_SLOTS, int(_SMALL_GPU_SHARE * free_bytes()) // stream_bytes))


def free_bytes() -> int:
    if (device := target.current().device).type == "cuda":
        torch.cuda.empty_cache()
        return torch.cuda.mem_get_info(device)[0]
    return free_host_bytes()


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

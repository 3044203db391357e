"""What this machine can do at best, and how much of it a stretch of work used."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from antiphon.bench.harness import Figures, timed
from antiphon.kernels import backend
from antiphon.kernels.linear import Linear

_BANDWIDTH_BYTES = 1 << 30
_SIDE = 2048
_TRIES = 20


def limits(threads: int | None) -> Figures:
    """Each is the better of torch's figure and our kernels', so that a slow yardstick flatters nothing."""
    threads = backend.start(threads)
    data, levels = torch.ones(_BANDWIDTH_BYTES // 4 // _SIDE, _SIDE), torch.ones(_SIDE, _SIDE, dtype=torch.int8)
    rows = data[:_SIDE]
    reader, multiplier = Linear(data, "f32"), Linear(rows, "int8")
    with all_threads(threads):
        read_s = min(_best_s(data.sum), _best_s(lambda: reader(rows[:1])))
        product_s = min(_best_s(lambda: torch._int_mm(levels, levels.T)), _best_s(lambda: multiplier(rows)))
    return {
        "kernels": backend.name,
        "threads": threads,
        "bandwidth_gb_s": round(data.nbytes / read_s / 1e9, 1),
        "int8_gop_s": round(2 * len(rows) * _SIDE**2 / product_s / 1e9),
    }


def bandwidths_gb_s(device: str, threads: int) -> list[float]:
    """Now. On a shared machine it moves from minute to minute."""
    data = torch.ones(_BANDWIDTH_BYTES // 4, device=device)
    with all_threads(threads):
        return [data.nbytes / seconds / 1e9 for seconds in timed(lambda: data.sum().item(), _TRIES // 2)]


def share_of_limit(machine: Figures, figures: Figures, prefix: str = "") -> Figures:
    """Of whichever limit the work is nearer to."""
    shares = {
        "memory": float(figures.get(f"{prefix}read_gb_s", 0)) / float(machine["bandwidth_gb_s"]),
        "int8": float(figures.get(f"{prefix}gop_s", 0)) / float(machine["int8_gop_s"]),
    }
    limit = max(shares, key=shares.__getitem__)
    return {f"{prefix}limit": limit, f"{prefix}limit_share": round(shares[limit], 2)} if shares[limit] else {}


@contextmanager
def all_threads(threads: int) -> Iterator[None]:
    """For a peer's turn. Our own models keep torch to one thread."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)
        time.sleep(0.05)  # lets them stop spinning


class Meter:
    """Adds up the weights and cache that the C kernels read, and their multiplications and additions."""

    def __init__(self) -> None:
        self._bytes = self._operations = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        before = _work()
        yield
        self._bytes += _work()[0] - before[0]
        self._operations += _work()[1] - before[1]

    def rates(self, seconds: float, prefix: str = "") -> Figures:
        rates = {"read_gb_s": self._bytes, "gop_s": self._operations}
        return {prefix + name: round(total / seconds / 1e9, 1) for name, total in rates.items() if total}


def _work() -> tuple[float, float]:
    return (0, 0) if backend.name == backend.PLAIN else backend.native.work()


def _best_s(run: Callable[[], object]) -> float:
    first_s = min(timed(run, 2))
    return min(first_s, *timed(run, _TRIES if first_s < 0.2 else 1))

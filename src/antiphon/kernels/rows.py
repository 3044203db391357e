"""Says whose each row of a packed batch is. Streams bring any number of rows."""

import itertools
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Span(NamedTuple):
    """One stream's part of a batch: `count` consecutive rows, the last of the slot's `end` positions."""

    slot: int
    count: int  # type: ignore[assignment]
    end: int
    sinks: int = 0  # the first positions, which keep their place and stay in view while the rest of the ring rolls
    offset: int = 0  # a sole row's key is kept so many positions further on, because another row's is in its place


class Layout:
    """The spans as a tensor, and what follows from it without reading a value back, for a captured step."""

    def __init__(self, table: Tensor, total: int, longest: int) -> None:
        self.table = table  # [spans, 5]
        self.total, self.longest = total, longest  # rows in all, and in one span

    @property
    def slots(self) -> Tensor:
        """[spans]"""
        return self.table[:, 0]

    @property
    def is_fresh(self) -> Tensor:
        """[spans, 1]: whether its rows are the slot's first."""
        return self.table[:, 1:2] == self.table[:, 2:3]

    @property
    def may_be_fresh(self) -> bool:
        """False only where the host knows that none is."""
        return True

    @cached_property
    def last(self) -> Tensor:
        """[spans]: the number of each one's last row."""
        return self.table[:, 1].cumsum(0) - 1

    @cached_property
    def owners(self) -> Tensor:
        """[rows]: the number of each one's span."""
        return torch.searchsorted(self.last, torch.arange(self.total, device=self.table.device))

    @property
    def row_slots(self) -> Tensor:
        """[rows]"""
        return self.slots[self.owners]

    @cached_property
    def positions(self) -> Tensor:
        """[rows]"""
        return torch.arange(self.total, device=self.table.device) + (self.table[:, 2] - 1 - self.last)[self.owners]

    @cached_property
    def host(self) -> "Rows":
        """For the C kernels and plain torch. On a GPU this waits for it."""
        return Rows([Span(*span) for span in self.table.tolist()])


class Rows(Layout):
    """A layout that the host knows."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self.spans = spans
        table = np.fromiter(itertools.chain.from_iterable(spans), np.int64, 5 * len(spans)).reshape(-1, 5)
        if min(map(min, spans)) < 0:
            raise ValueError(f"negative slot, count or position in {spans}")
        slots, counts, ends, sinks, offsets = zip(*spans, strict=True)
        if any(offsets) and any(span.offset and span.count != 1 for span in spans):
            raise ValueError(f"only a span of one row can have an offset, unlike some of {spans}")
        super().__init__(torch.from_numpy(table), sum(counts), max(counts))
        self.address = table.ctypes.data
        self.slots_needed, self.most_sinks, self.furthest = max(slots) + 1, max(sinks), max(ends)
        self.most_offset = max(offsets)

    @cached_property
    def positions(self) -> Tensor:
        return torch.from_numpy(np.concatenate([np.arange(span.end - span.count, span.end) for span in self.spans]))

    @property
    def row_slots(self) -> Tensor:
        return torch.from_numpy(np.array([span.slot for span in self.spans for _ in range(span.count)], np.int64))

    @property
    def may_be_fresh(self) -> bool:
        return any(span.count == span.end for span in self.spans)

    @property
    def host(self) -> "Rows":
        return self

    def to(self, device: torch.device) -> Layout:
        if device.type == "cpu":
            return self
        if self.most_offset:
            raise ValueError("a GPU's kernels take no offsets")
        return Layout(self.table.to(device), self.total, self.longest)

    def slices(self) -> Iterator[tuple[Span, slice]]:
        first = 0
        for span in self.spans:
            yield span, slice(first, first + span.count)
            first += span.count


@cache  # for good, since a graph may hold on to its tensors
def side_by_side(streams: int, count: int, end: int, device: torch.device) -> Layout:
    """For a scratch ring, whose slots are the rows of the batch."""
    return Rows([Span(slot, count, end) for slot in range(streams)]).to(device)

"""Runs a step's function on its device. Inputs and outputs are the host's.

On a GPU a batch of the usual shape is padded to a bucket, packed into one pinned buffer, and replayed as a CUDA graph.
The function must therefore keep to its inputs and to state that it updates in place, and read no value back.
"""

import contextlib
import itertools
import logging
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from antiphon.core.model import Outcome, Pending
from antiphon.kernels import target
from antiphon.kernels.rows import Layout, Rows

log = logging.getLogger(__name__)

Input = Rows | Tensor
Function = Callable[..., Sequence[Tensor]]  # it is given a `Layout` for each `Rows`
Record = Callable[..., list[Outcome]]

_BUCKETS = (1, 2, 4, 8, 16, 24, 32, 48, 64, 96, 128, 160, 192, 256)
_ALIGNMENT_BYTES = 256


def batch_sizes(slots: int) -> list[int]:
    return [*(size for size in _BUCKETS if size < slots), slots]


class Graphs:
    """One model's steps. Its caches have a slot more than `slots`, which the padding rows share."""

    def __init__(self, slots: int) -> None:
        self.target = target.current()
        self.buckets = batch_sizes(slots)
        self.steps: list[Step] = []

    def add(self, function: Function, *padding: Input, most: int = _BUCKETS[-1]) -> "Step":
        """`padding` is the inputs of one stream in the scratch slot, and so also the shape that is captured.

        No graph is for more than `most` streams, which bounds its memory.
        """
        self.steps.append(Step(self, function, padding, most))
        return self.steps[-1]

    def capture(self) -> None:
        """A step that cannot be captured, or whose replay differs from a plain call, goes on as plain calls."""
        if not self.target.static:
            return
        device = self.target.device
        with torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext():
            shared = _pool_and_stream(device)
            for step in self.steps:
                name = step.function.__qualname__
                # The largest comes first, so that the others fit in the memory that it leaves in the pool.
                for size in sorted({min(size, step.most) for size in self.buckets}, reverse=True):
                    try:
                        step.buckets.insert(0, Bucket(step, size, shared))
                        continue
                    except torch.OutOfMemoryError:
                        log.warning("%s has no memory for a graph of %d streams, so smaller ones run", name, size)
                        may_fit_smaller = True
                    except Exception as error:
                        log.warning("%s is not run as a graph, which is slower: %s", name, error)
                        step.buckets, may_fit_smaller = [], False
                    shared = _pool_and_stream(device)  # a capture that failed may have left its own unusable
                    if not may_fit_smaller:
                        break


def _pool_and_stream(device: torch.device) -> tuple[Any, Any] | None:
    """Graphs share memory only if they are captured into one pool on one stream."""
    if device.type != "cuda":
        return None
    torch.cuda.empty_cache()
    return torch.cuda.graph_pool_handle(), torch.cuda.Stream()


class Step:
    def __init__(self, graphs: Graphs, function: Function, padding: Sequence[Input], most: int = 0) -> None:
        self.device, self.function, self.padding, self.most = graphs.target.device, function, padding, most
        self.buckets: list[Bucket] = []

    def __call__(self, *inputs: Input, then: Record, **unusual: Any) -> list[Outcome] | Pending:
        """The first input is a `Rows`. Only a plain call can take other shapes than the padding's, or `unusual`."""
        streams = len(_tensor(inputs[0]))
        if unusual or not self.buckets or not all(map(_is_like, inputs, self.padding, itertools.repeat(streams))):
            return then(*self.plain(*inputs, **unusual))
        size = self.buckets[-1].size
        if streams <= size:
            return self._launch(inputs, then)
        # A batch that outgrows the largest graph takes several replays.
        pairs = zip(map(_tensor, inputs), map(_tensor, self.padding), strict=True)
        pieces = (given.split(size * len(one)) for given, one in pairs)
        first, *others = zip(*pieces, strict=True)
        started = self._launch(first, _as_they_are)

        def finish() -> list[Outcome]:
            parts: list[Any] = [started.finish(), *(self._launch(own, _as_they_are).finish() for own in others)]
            return then(*map(torch.cat, zip(*parts, strict=True)))

        return Pending(started.is_done, finish)

    def _launch(self, inputs: Sequence[Input], then: Record) -> Pending:
        streams = len(_tensor(inputs[0]))
        return next(bucket for bucket in self.buckets if bucket.size >= streams).launch(inputs, then)

    def plain(self, *inputs: Input, **unusual: Any) -> list[Tensor]:
        named = {name: given.to(self.device) if isinstance(given, Tensor) else given for name, given in unusual.items()}
        return [output.cpu() for output in self.function(*(given.to(self.device) for given in inputs), **named)]


class Packed:
    """Tensors side by side in one buffer on the host and one on the device, so that a single copy moves them all."""

    def __init__(self, like: Sequence[Tensor], device: torch.device) -> None:
        self._like = [(tensor.dtype, tensor.shape, tensor.nbytes) for tensor in like]
        self._sizes = [tensor.nbytes + -tensor.nbytes % _ALIGNMENT_BYTES for tensor in like]
        self.host = torch.empty(sum(self._sizes), dtype=torch.uint8, pin_memory=device.type == "cuda")
        self.device = torch.empty_like(self.host, device=device, pin_memory=False)
        self.on_host, self.on_device = self._views(self.host), self._views(self.device)

    def _views(self, buffer: Tensor) -> list[Tensor]:
        parts = zip(buffer.split(self._sizes), self._like, strict=True)
        return [part[:size].view(dtype).view(shape) for part, (dtype, shape, size) in parts]


class Bucket:
    """A step for one batch size. Without CUDA its replay is a call, over the same buffers."""

    def __init__(self, step: Step, size: int, pool_and_stream: tuple[Any, Any] | None) -> None:
        self.size, self._step = size, step
        self._padding = [torch.cat([_tensor(one)] * size) for one in step.padding]
        self.inputs = Packed(self._padding, step.device)
        self._send([])
        self.outputs = Packed(self._call(), step.device)  # this first call also compiles the kernels
        self.replay: Callable[[], None] = self.run
        self._copier = self._copied = None
        if pool_and_stream:
            graph = torch.cuda.CUDAGraph()
            # If ending a capture raises, torch leaves its stream as the current one. The outer block undoes that.
            with (
                torch.cuda.stream(torch.cuda.current_stream()),
                torch.cuda.graph(graph, *pool_and_stream, capture_error_mode="thread_local"),
            ):
                self.run()
            self.replay = graph.replay
            self._copier, self._copied = torch.cuda.Stream(), torch.cuda.Event()
        self._check()

    def run(self) -> None:
        for buffer, output in zip(self.outputs.on_device, self._call(), strict=True):
            buffer.copy_(output)

    def launch(self, inputs: Sequence[Input], then: Record) -> Pending:
        """The buffers are this batch's until the result has been taken."""
        streams = len(_tensor(inputs[0]))
        self._start(inputs)
        return Pending(lambda: self._copied is None or self._copied.query(), lambda: then(*self._take(streams)))

    def _call(self) -> Sequence[Tensor]:
        inputs = zip(self.inputs.on_device, self._step.padding, strict=True)
        return self._step.function(
            *(Layout(view, self.size * one.total, one.total) if isinstance(one, Rows) else view for view, one in inputs)
        )

    def _send(self, inputs: Sequence[Input]) -> None:
        for view, padding, given in itertools.zip_longest(self.inputs.on_host, self._padding, inputs):
            own = padding[:0] if given is None else _tensor(given)
            view[: len(own)], view[len(own) :] = own, padding[len(own) :]
        self.inputs.device.copy_(self.inputs.host, non_blocking=True)

    def _start(self, inputs: Sequence[Input]) -> None:
        if self._copier is None or self._copied is None:
            self._send(inputs)
            self.replay()
            self.outputs.host.copy_(self.outputs.device)
            return
        with torch.cuda.device(self._step.device):
            self._send(inputs)
            self.replay()
            self._copier.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._copier):  # so that the next step need not wait for it
                self.outputs.host.copy_(self.outputs.device, non_blocking=True)
                self._copied.record()

    def _take(self, streams: int) -> list[Tensor]:
        if self._copied:
            self._copied.synchronize()
        return [view[: len(view) // self.size * streams].clone() for view in self.outputs.on_host]

    def _check(self) -> None:
        """On other values than it was captured with. Every stream gets the same, since they share a slot."""
        inputs: list[Input] = []
        for one in self._step.padding:
            if isinstance(one, Tensor) and one.is_floating_point():
                one = one + 0.1 * torch.rand(one.shape, generator=torch.Generator().manual_seed(0))
            inputs.append(Rows([*one.spans] * self.size) if isinstance(one, Rows) else torch.cat([one] * self.size))
        self._start(inputs)
        for replayed, plain in zip(self._take(self.size), self._step.plain(*inputs), strict=True):
            if not torch.allclose(replayed.float(), plain.float(), rtol=1e-3, atol=1e-3):
                raise RuntimeError(f"its replay for {self.size} streams differs from a plain call")


def _as_they_are(*outputs: Any) -> list[Any]:
    return list(outputs)


def _tensor(given: Input) -> Tensor:
    return given.table if isinstance(given, Rows) else given


def _is_like(given: Input, one: Input, streams: int) -> bool:
    if isinstance(given, Rows) and isinstance(one, Rows):
        return given.longest == one.total and given.total == streams * one.total
    return _tensor(given).shape == (streams * len(_tensor(one)), *_tensor(one).shape[1:])

"""Where the layers that are being built will run, and with which kernels."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Target:
    device: torch.device
    # Triton's kernels. Without them a GPU runs plain torch, and the CPU its own.
    attention_kernels: bool = False
    matmul_kernel: bool = False
    static: bool = False  # steps are padded to a few shapes and run over fixed buffers; on CUDA, as graphs
    tries_shapes: bool = False  # Triton compiles anew for each, so each is tried before it is relied on

    @property
    def is_host(self) -> bool:
        return self.device.type == "cpu"


HOST = Target(torch.device("cpu"))
_current = ContextVar("target", default=HOST)


def current() -> Target:
    return _current.get()


@contextmanager
def using(target: Target) -> Iterator[None]:
    token = _current.set(target)
    try:
        yield
    finally:
        _current.reset(token)


def place(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    """A copy on the target, so that no view keeps a checkpoint's file mapped."""
    return tensor.to(current().device, dtype or tensor.dtype, copy=True, memory_format=torch.contiguous_format)

"""Finds the device that was asked for, and tries each Triton kernel on it before any model relies on it."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import torch
from torch import Tensor

from antiphon.core.errors import InputError
from antiphon.core.settings import ModelSettings, Precision
from antiphon.kernels import target
from antiphon.kernels.attention import Ring, vector_size
from antiphon.kernels.cuda import gpu
from antiphon.kernels.rows import Rows, Span
from antiphon.kernels.target import Target

log = logging.getLogger(__name__)

_TOLERANCE = 0.05  # of outputs near 1; both sides round to bfloat16, at different places
_WINDOW, _HEAD_DIM = 70, 64


def device_name(asked: str) -> str:
    """ "cpu" or "cuda:N". "auto" takes the first GPU if there is one."""
    ModelSettings(asked)  # checks its spelling
    count = torch.cuda.device_count() if asked != "cpu" and torch.cuda.is_available() else 0
    if asked == "cpu" or (asked == "auto" and not count):
        return "cpu"
    if (index := int(asked.partition(":")[2] or 0)) >= count:
        why = f"torch finds {count or 'no'} GPUs" if torch.version.cuda else "this build of torch has no CUDA"
        raise InputError(f"device {asked!r} is not available: {why}; use --device cpu")
    return f"cuda:{index}"


@cache
def find(name: str) -> Target:
    return target.HOST if name == "cpu" else checked(torch.device(name))


def checked(device: torch.device) -> Target:
    """The plain attention reads its lengths on the host, so without the kernels no step can be captured."""
    attention = _agrees("attention", Target(device, attention_kernels=True), _attention)
    matmul = _agrees("low-bit matmul", Target(device, matmul_kernel=True), _products)
    return Target(device, attention, matmul, static=attention)


def _agrees(name: str, tried: Target, run: Callable[[], Tensor]) -> bool:
    results = []
    try:
        for own in (tried, replace(tried, attention_kernels=False, matmul_kernel=False)):
            with target.using(own):
                results.append(run())
        if (error := float((results[0] - results[1]).abs().max())) <= _TOLERANCE:
            return True
        why = f"it differs from plain torch by {error:.3g}"
    except Exception as failure:  # from Triton's import, its compiler, the C compiler that it calls, or the driver
        why = f"{type(failure).__name__}: {failure}"
    log.warning(
        "the %s kernel failed its check on %s, so plain torch is used, which is slower: %s", name, tried.device, why
    )
    return False


def _attention() -> Tensor:
    """Ragged rows with grouped heads, over rings that wrap past attention sinks, and both ways."""
    generator, outputs, device = torch.Generator().manual_seed(0), [], target.current().device
    for dtype in (torch.float32, torch.bfloat16, torch.int8):
        ring = Ring(torch.zeros(3, 2, 1, _WINDOW + 39, vector_size(_HEAD_DIM, dtype), dtype=dtype, device=device))
        ends = [0, 0]
        for step, counts in enumerate(((40, 3), (40, 1), (40, 17), (1, 1))):
            ends = [end + count for end, count in zip(ends, counts, strict=True)]
            rows = Rows([Span(2, counts[0], ends[0], 9 if step else 0), Span(0, counts[1], ends[1])]).to(device)
            x = torch.randn(rows.total, 4 * _HEAD_DIM, generator=generator).to(device)
            angles = torch.randn(rows.total, _HEAD_DIM // 2, generator=generator).to(device)
            angles *= rows.positions[:, None] >= _WINDOW  # as for sinks' keys, there is no turn until the window rolls
            turn = torch.stack([angles.cos(), angles.sin()], dim=1)
            ring.store(x, rows, 2, turn)
            outputs.append(ring.attend(x, rows, 2, _WINDOW if step else None, turn if step else None))
    return torch.cat(outputs)


def _products() -> Tensor:
    generator = torch.Generator().manual_seed(0)
    weight, x = torch.randn(72, 200, generator=generator) / 200**0.5, torch.randn(70, 200, generator=generator)
    precisions: tuple[Precision, ...] = ("int8", "int4")
    layers = [gpu.Product(weight, precision) for precision in precisions]
    return torch.cat([layer(target.place(x[:rows])) for layer in layers for rows in (1, 70)])

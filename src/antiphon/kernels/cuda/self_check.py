"""Tries each Triton kernel on a device before any model is built for it."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from antiphon.core.settings import Precision
from antiphon.kernels import target
from antiphon.kernels.attention import Ring, vector_size
from antiphon.kernels.cuda import gpu
from antiphon.kernels.rows import Rows, Span
from antiphon.kernels.target import Target

_WINDOW, _HEAD_DIM = 70, 64


@cache
def find(name: str) -> Target:
    return target.HOST if name == "cpu" else checked(torch.device(name))


def checked(device: torch.device) -> Target:
    """The plain attention reads its lengths on the host, so without the kernels no step can be captured."""
    attention = _agrees("attention", Target(device, attention_kernels=True), _attention)
    matmul = _agrees("low-bit matmul", Target(device, matmul_kernel=True), _products)
    return Target(device, attention, matmul, static=attention, tries_shapes=attention or matmul)


def _agrees(name: str, tried: Target, run: Callable[[], Tensor]) -> bool:
    def on_target(with_kernel: bool) -> Tensor:
        with target.using(tried if with_kernel else Target(tried.device)):
            return run()

    return gpu.agrees(f"the {name} kernel", tried.device, on_target)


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

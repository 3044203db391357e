"""Attention weights as Kyutai stores them, for Mimi and Moshi alike."""

from collections.abc import Iterator
from functools import partial

from torch import Tensor

from antiphon.kernels.linear import Deferred, stacked
from antiphon.loading.checkpoint import Checkpoint
from antiphon.nn import rope


def attention_weights(file: Checkpoint, at: str, dim: int, steps: int = 1) -> Iterator[tuple[Tensor, Tensor]]:
    """Each step's (qkv, out). The published files stack the steps; the `moshi` package saves them apart."""
    if f"{at}.in_projs.0.weight" in file:
        for step in range(steps):
            yield (
                file.take(f"{at}.in_projs.{step}.weight", 3 * dim, dim),
                file.take(f"{at}.out_projs.{step}.weight", dim, dim),
            )
    else:
        qkv = file.take(f"{at}.in_proj_weight", steps * 3 * dim, dim)
        yield from zip(qkv.chunk(steps), file.take(f"{at}.out_proj.weight", steps * dim, dim).chunk(steps), strict=True)


def for_rope(qkv: Tensor, heads: int) -> Deferred:
    return stacked([qkv], partial(rope.from_adjacent_pairs, head_dim=qkv.shape[1] // heads, heads=2 * heads))

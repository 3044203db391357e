"""What `verify`'s checks share."""

import gc
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from antiphon.core.errors import ModelError
from antiphon.core.settings import Precision
from antiphon.loading import memory

MIN_WORDS_HEARD = 0.7


class Check(NamedTuple):
    status: Literal["ok", "FAILED", "cost", "skipped", "WER", "speed"]
    text: str


def judged(passed: bool, text: str) -> Check:
    return Check("ok" if passed else "FAILED", text)


def fitting(name: str, sizes: Sequence[tuple[Precision, memory.Needs]]) -> Iterator[Precision | Check]:
    """Each precision that fits in memory once the one before has been let go, and a note of each that does not."""
    found = False
    for precision, needs in sizes:
        gc.collect()
        fits = needs.least_bytes <= memory.free_bytes()
        found |= fits
        yield precision if fits else Check("skipped", f"{name} at {precision}, which does not fit in memory")
    if not found:
        raise ModelError(f"{name} could not be checked, since no precision of it fits in memory")


def share_equal(first: Tensor, second: Tensor) -> float:
    return float((first == second).float().mean())


def snr_db(signal: Tensor, copy: Tensor) -> float:
    return float(20 * torch.log10(signal.norm() / (signal - copy).norm().clamp(min=1e-12)))


def divergence(expected: Tensor, actual: Tensor) -> tuple[float, str]:
    """Of logits [steps, tokens]: the mean Kullback-Leibler divergence, and that in words."""
    nats = float((expected.softmax(1) * (expected.log_softmax(1) - actual.log_softmax(1))).sum(1).mean())
    return nats, f"{share_equal(expected.argmax(1), actual.argmax(1)):.1%} same first choice, KL {nats:.4f}"


def words_heard(said: str, heard: str) -> float:
    first, second = ("".join(c for c in text.lower() if c.isalnum() or c.isspace()).split() for text in (said, heard))
    return SequenceMatcher(None, first, second).ratio()

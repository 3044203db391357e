"""Picks the benchmark for a model's job."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager

from antiphon.bench.harness import Figures, Plan
from antiphon.core.errors import InputError

_MODULES = {"asr": "transcription", "llm": "chat", "tts": "speech", "duplex": "frames", "codec": "frames"}
_OWN_MODULES = {"voxtral": "voxtral", "voxcpm2": "voxcpm"}


def run_benchmark(plan: Plan) -> Figures:
    module = _OWN_MODULES.get(plan.model.family) or _MODULES[plan.model.role]
    with needing_extra():
        figures: Figures = importlib.import_module(f"antiphon.bench.{module}").run(plan)
    return figures


@contextmanager
def needing_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f'this benchmark needs {error.name}: run pip install ".[bench]" in the checkout') from None

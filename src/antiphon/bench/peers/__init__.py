"""The other implementations that benchmarks run beside."""

import os
from contextlib import AbstractContextManager
from unittest import mock

from antiphon.kernels import backend

# Ours, torch's, those of the two libraries under torch and CTranslate2, and CTranslate2's own.
_AVX2 = {
    "ANTIPHON_KERNELS": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "CT2_FORCE_CPU_ISA": "AVX2",
}


def can_cap() -> bool:
    """Whether this processor has more than AVX2."""
    return "avx2" in backend.AVAILABLE[1:]


def capped_to_avx2() -> AbstractContextManager[object]:
    """For the processes that start meanwhile."""
    return mock.patch.dict(os.environ, _AVX2)


def is_capped() -> bool:
    return can_cap() and os.environ.get("ANTIPHON_KERNELS") == "avx2"


def program(name: str) -> str:
    """ggml's instructions are chosen when it is built, so a capped run needs a build of its own."""
    return f"{name}-avx2" if is_capped() else name

"""How one model is loaded."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from antiphon.core.errors import InputError

Precision = Literal["f32", "bf16", "int8", "int4"]
PRECISIONS: tuple[Precision, ...] = get_args(Precision)
KVPrecision = Literal["bf16", "int8"]
MIN_CONTEXT = 8


@dataclass(frozen=True)
class ModelSettings:
    """None means the family's default."""

    device: str = "cpu"
    weights: Precision | None = None
    threads: int | None = None  # None: every core that the process may use
    context: int | None = None  # positions
    kv: KVPrecision | None = None  # None: bfloat16, or float32 beside float32 weights
    extra: Mapping[str, Any] = field(default_factory=dict)  # the family's own
    slots: int | None = None  # the most streams that get caches on a GPU; None: as many as fit
    gpu_memory_gb: float | None = None  # for all of this process's models together
    later: tuple[tuple[str, "ModelSettings"], ...] = ()  # the models that load after it, by name; it leaves them room

    def __post_init__(self) -> None:
        if not re.fullmatch("auto|cpu|cuda(:[0-9]{1,3})?", str(self.device)):
            raise InputError(f"the device must be auto, cpu, cuda or cuda:N, not {self.device!r}")
        check_precision(self.weights)
        if self.threads is not None and not 1 <= self.threads <= 256:
            raise InputError(f"threads must be between 1 and 256, not {self.threads}")
        if self.context is not None and (isinstance(self.context, str) or self.context < MIN_CONTEXT):
            raise InputError(f"context must be at least {MIN_CONTEXT} positions, not {self.context}")
        if self.kv not in (None, *get_args(KVPrecision)):
            raise InputError(f"kv must be bf16 or int8, not {self.kv!r}")
        if self.slots is not None and (not isinstance(self.slots, int) or self.slots < 1):
            raise InputError(f"slots must be a whole number from 1, not {self.slots!r}")
        if self.gpu_memory_gb is not None and not 0 < self.gpu_memory_gb < math.inf:
            raise InputError(f"the GPU memory must be a number of GB above 0, not {self.gpu_memory_gb}")

    @property
    def precision(self) -> Precision:
        """Of the weights, once the device "auto" has been resolved."""
        return self.weights or ("int8" if self.device == "cpu" else "bf16")


def check_precision(precision: object) -> None:
    if precision not in (None, *PRECISIONS):
        raise InputError(f"weights must be one of {', '.join(PRECISIONS)}, not {precision!r}")

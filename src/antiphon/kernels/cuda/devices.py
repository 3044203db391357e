"""Finds the device that was asked for, and tells whether a GPU works."""

import logging
from functools import cache

import torch

from antiphon.core.errors import InputError, ModelError
from antiphon.core.settings import ModelSettings

log = logging.getLogger(__name__)

_LEAST_CAPABILITY = (8, 0)  # for products in bfloat16


def device_name(asked: str) -> str:
    """ "cpu" or "cuda:N". "auto" takes the first GPU that is usable."""
    return next(iter(candidates(asked)), "cpu")


def candidates(asked: str) -> list[str]:
    """The GPUs to try, in order."""
    ModelSettings(asked)  # checks its spelling
    if asked in ("cpu", "auto"):
        return [] if asked == "cpu" else _usable()
    if (index := int(asked.partition(":")[2] or 0)) >= len(gpus()):
        raise InputError(f"device {asked!r} is not available: {count_in_words()}; use --device cpu")
    if why := fault(name := f"cuda:{index}"):
        raise InputError(f"device {asked!r} is not available: {why}; use --device cpu")
    return [name]


def gpus() -> list[str]:
    return [f"cuda:{index}" for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]


def count_in_words() -> str:
    return f"torch finds {len(gpus()) or 'no'} GPUs" if torch.version.cuda else "this build of torch has no CUDA"


def why_unusable(name: str) -> str | None:
    if why := fault(name):
        return why
    major, minor = torch.cuda.get_device_capability(name)
    return f"it is sm_{major}{minor}, and the kernels need sm_80" if (major, minor) < _LEAST_CAPABILITY else None


def fault(name: str) -> str | None:
    """Why one small operation fails there, if it does."""
    try:
        _add(name)
    except Exception as error:  # the driver's, a card that torch has no code for, or one that is full or taken
        return f"a small sum on it fails ({str(error).strip().splitlines()[0]})"
    return None


def check_alive(name: str) -> None:
    """After an illegal access or a failed assertion every call in the process fails, and only a new one helps."""
    if name == "cpu":
        return
    try:
        _add(name)
    except torch.OutOfMemoryError:
        return  # that passes
    except Exception as error:
        raise ModelError(f"{name} has stopped working in this process, which must start again: {error}") from None


def _add(name: str) -> None:
    torch.ones(2, device=name).sum().item()


@cache  # so that it is said once
def _usable() -> list[str]:
    reasons = {name: why_unusable(name) for name in gpus()}
    for name in filter(reasons.get, reasons):
        log.warning("%s is not used: %s", name, reasons[name])
    return [name for name, why in reasons.items() if not why]

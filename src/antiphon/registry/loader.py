"""Builds a model from its files. Only now is torch imported."""

import contextlib
import ctypes
import importlib
import logging
import math
import pickle
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from antiphon.core.errors import AntiphonError, ModelError
from antiphon.core.model import Model, Role
from antiphon.core.settings import PRECISIONS, ModelSettings
from antiphon.registry.families import FAMILIES

if TYPE_CHECKING:
    from antiphon.loading.memory import Needs

log = logging.getLogger(__name__)

_REFUSED = 3  # an exit status
_PUBLISHED_SIZES = ("moshi", "personaplex", "voxtral", "voxcpm2")  # these families' `needs` take None for a folder


@dataclass(frozen=True)
class Located:
    name: str
    family: str
    path: Path

    @property
    def role(self) -> Role:
        return FAMILIES[self.family].role


def load(located: Located, settings: ModelSettings) -> Model:
    from antiphon.kernels import backend, weight_cache

    with _on_device(located, _with_device(located, settings)) as (build, settings):
        is_packed = (
            settings.device == "cpu" and backend.name != backend.PLAIN and settings.precision in ("int8", "int4")
        )
        precisions = [f"{name}={value}" for name, value in sorted(settings.extra.items()) if value in PRECISIONS]
        form = " ".join([located.family, settings.precision, *precisions])
        form += " interleaved" if "int4" in form and backend.sums_in_words() else ""
        with weight_cache.using(located.path, form, code_folders(located)) if is_packed else contextlib.nullcontext():
            model: Model = build(located.name, located.path, settings)
    with contextlib.suppress(AttributeError, OSError):  # glibc keeps what quantising freed unless asked
        ctypes.CDLL(None).malloc_trim(0)
    return model


def code_folders(located: Located) -> list[Path]:
    """Of all the code that decides which tensors a load makes, and in what order."""
    family, package = FAMILIES[located.family], Path(__file__).parents[1]
    own = [f"models/{folder}" for folder in (family.constructor.partition(".")[0], *family.builds_on)]
    return [package / folder for folder in ("kernels", "nn", "loading", *own)]


def check_elsewhere(located: Located, settings: ModelSettings) -> None:
    """Whether it will load, by its config. A process of its own asks, since a front end keeps no torch and no GPU."""
    command = [sys.executable, "-P", "-c", f"from {__name__} import _check_input; _check_input()"]
    checked = subprocess.run(command, input=pickle.dumps((located, settings)), capture_output=True)
    if checked.returncode == _REFUSED:  # any other failure is left for the load to report
        raise ModelError(checked.stdout.decode())


def _check_input() -> None:
    located, settings = pickle.load(sys.stdin.buffer)
    try:
        _check(located, _with_device(located, settings))
    except AntiphonError as error:
        sys.stdout.buffer.write(str(error).encode(errors="replace"))
        sys.exit(_REFUSED)


def model_class(family: str) -> Any:
    module, constructor = FAMILIES[family].constructor.split(":")
    return getattr(importlib.import_module(f"antiphon.models.{module}"), constructor)


def _with_device(located: Located, settings: ModelSettings) -> ModelSettings:
    """For "auto", the first usable GPU that has room for the model, or else the CPU."""
    from antiphon.kernels.cuda import devices

    def refusal(device: str) -> str | None:
        try:
            _check(located, replace(settings, device=device))
        except ModelError as error:
            return str(error)
        return None

    gpus = devices.candidates(settings.device)
    if settings.device != "auto" or not gpus:
        return replace(settings, device=next(iter(gpus), "cpu"))
    refusals: list[str] = []
    for device in gpus:
        if not (why := refusal(device)):
            return replace(settings, device=device)
        refusals.append(why)
    if why := refusal("cpu"):
        raise ModelError(why if why == refusals[0] else f"on {gpus[0]}, {refusals[0]}. On the CPU, {why}")
    log.warning("%s runs on the CPU, since it does not fit on %s: %s", located.name, gpus[0], refusals[0])
    return replace(settings, device="cpu")


def _check(located: Located, settings: ModelSettings) -> None:
    with _on_device(located, settings, tries_kernels=False) as (build, settings):
        if hasattr(build, "check"):
            build.check(located.name, located.path, settings)


def _own(family: str, settings: ModelSettings) -> ModelSettings:
    names = FAMILIES[family].extra_names
    return replace(settings, extra={name: value for name, value in settings.extra.items() if name in names})


def _needs_of_later(settings: ModelSettings) -> Iterator["Needs"]:
    """Nothing is downloaded, so a model that is not here yet counts only if its published sizes are known."""
    from antiphon.registry.files import locate

    for name, own in settings.later:
        try:
            located = locate(name, download=False)
            family, folder = located.family, located.path
        except ModelError:
            named = (f.name for f in FAMILIES.values() if name in (*f.short_names, *f.short_names.values()))
            family, folder = next(named, ""), None
        if own.device not in ("auto", settings.device, settings.device.removesuffix(":0")):
            continue
        if family in _PUBLISHED_SIZES or (folder and hasattr(model_class(family), "needs")):
            with contextlib.suppress(ModelError, KeyError):  # its own load will say what is wrong with it
                yield model_class(family).needs(folder, _own(family, replace(own, device=settings.device)))


@contextlib.contextmanager
def _on_device(
    located: Located, settings: ModelSettings, tries_kernels: bool = True
) -> Iterator[tuple[Any, ModelSettings]]:
    """The family's class, and the settings with their threads settled."""
    import torch

    from antiphon.kernels import backend, target
    from antiphon.kernels.cuda import self_check
    from antiphon.loading import memory

    settings = _own(located.family, replace(settings, threads=backend.start(settings.threads)))
    try:
        where = self_check.find(settings.device) if tries_kernels else target.Target(torch.device(settings.device))
        with target.using(where):
            later = [] if where.is_host else list(_needs_of_later(settings))
            with memory.within(memory.Budget(settings.slots, 1e9 * (settings.gpu_memory_gb or math.inf), later)):
                yield model_class(located.family), settings
    except KeyError as error:
        raise ModelError(f"the config of {located.name} lacks {error}; download the model again") from None
    except torch.OutOfMemoryError:
        raise ModelError(
            f"{located.name} does not fit on {settings.device}; try --weights int8 or --device cpu"
        ) from None

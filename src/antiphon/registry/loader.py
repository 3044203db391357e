"""Builds a model from its files. Only now is torch imported."""

import contextlib
import ctypes
import importlib
import pickle
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from antiphon.core.errors import AntiphonError, ModelError
from antiphon.core.model import Model, Role
from antiphon.core.settings import PRECISIONS, ModelSettings
from antiphon.registry.families import FAMILIES

_REFUSED = 3  # an exit status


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

    with _on_device(located, settings) as (build, settings):
        is_packed = (
            settings.device == "cpu" and backend.name != backend.PLAIN and settings.precision in ("int8", "int4")
        )
        precisions = [f"{name}={value}" for name, value in sorted(settings.extra.items()) if value in PRECISIONS]
        form = " ".join([located.family, settings.precision, *precisions])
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
        with _on_device(located, settings) as (build, settings):
            if hasattr(build, "check"):
                build.check(located.name, located.path, settings)
    except AntiphonError as error:
        sys.stdout.buffer.write(str(error).encode(errors="replace"))
        sys.exit(_REFUSED)


@contextlib.contextmanager
def _on_device(located: Located, settings: ModelSettings) -> Iterator[tuple[Any, ModelSettings]]:
    """The family's class, and the settings with their device and threads settled."""
    import torch

    from antiphon.kernels import backend, target
    from antiphon.kernels.cuda import self_check

    family, threads = FAMILIES[located.family], backend.start(settings.threads)
    extra = {name: value for name, value in settings.extra.items() if name in family.extra_names}
    settings = replace(settings, threads=threads, device=self_check.device_name(settings.device), extra=extra)
    module, constructor = family.constructor.split(":")
    try:
        with target.using(self_check.find(settings.device)):
            yield getattr(importlib.import_module(f"antiphon.models.{module}"), constructor), settings
    except KeyError as error:
        raise ModelError(f"the config of {located.name} lacks {error}; download the model again") from None
    except torch.OutOfMemoryError:
        raise ModelError(
            f"{located.name} does not fit on {settings.device}; try --weights int8 or --device cpu"
        ) from None

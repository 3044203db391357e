"""Random checkpoints of full size, so that a machine can be sized before a download."""

import logging
import math
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

from antiphon import registry
from antiphon.core.errors import InputError
from antiphon.core.folders import CACHE_VARIABLE
from antiphon.core.settings import ModelSettings
from antiphon.kernels import backend, target
from antiphon.kernels.cuda import self_check
from antiphon.loading.synthetic import Shapes
from antiphon.models.mimi import layout as mimi
from antiphon.models.mimi.config import MimiConfig
from antiphon.models.moshi import budget
from antiphon.models.moshi import layout as moshi
from antiphon.models.moshi.config import MoshiConfig
from antiphon.models.voxcpm import layout as voxcpm
from antiphon.models.voxcpm import model as voxcpm_model
from antiphon.models.voxcpm.config import VoxConfig
from antiphon.models.voxtral import layout as voxtral
from antiphon.models.voxtral import model as voxtral_model
from antiphon.models.voxtral.config import VoxtralConfig

log = logging.getLogger(__name__)

_CONFIGS: dict[str, MimiConfig | MoshiConfig | VoxtralConfig | VoxConfig] = {
    "mimi": MimiConfig(),
    "moshiko": MoshiConfig(),
    "moshika": MoshiConfig(),
    "personaplex": moshi.PERSONAPLEX,
    "voxtral": VoxtralConfig(),
    "voxcpm2": VoxConfig(),
}


@contextmanager
def located(name: str, synthetic: bool, settings: ModelSettings) -> Iterator[registry.Located]:
    if not synthetic:
        yield registry.locate(name, settings=settings)
        return
    if name not in _CONFIGS:
        raise InputError(f"--synthetic knows {', '.join(_CONFIGS)}, not {name}")
    backend.select()
    with target.using(self_check.find(settings.device)):
        needed, write = _planned(name, settings)
    with tempfile.TemporaryDirectory(prefix="antiphon-") as scratch, own_weight_cache():
        if shutil.disk_usage(scratch).free < needed:
            raise InputError(f"the random checkpoint takes {needed / 1e9:.1f} GB; set TMPDIR to a disk with that room")
        log.info("writing %.1f GB of random weights to %s", needed / 1e9, scratch)
        write(Path(scratch))
        yield replace(registry.locate(scratch), name=f"{name} (synthetic)")


@contextmanager
def own_weight_cache() -> Iterator[None]:
    """It starts empty, and is deleted."""
    with (
        tempfile.TemporaryDirectory(prefix="antiphon-") as folder,
        mock.patch.dict(os.environ, {CACHE_VARIABLE: folder}),
    ):
        yield


def _planned(name: str, settings: ModelSettings) -> tuple[int, Callable[[Path], None]]:
    """The checkpoint's bytes and its writer. A model that would not fit in memory is refused before it is written."""
    match config := _CONFIGS[name]:
        case MoshiConfig():
            budget.slots_that_fit(name, config.with_context(settings.context), settings.precision, settings.kv)
            size = 2 * _count(moshi.tensor_shapes(config)) + 4 * _count(mimi.tensor_shapes(config.codec))
            return size, partial(moshi.write_synthetic, config=config)
        case VoxtralConfig():
            voxtral_model.slots_that_fit(name, config, settings)
            return 2 * _count(voxtral.tensor_shapes(config)), partial(voxtral.write_synthetic, config=config)
        case VoxConfig():
            voxcpm_model.slots_that_fit(name, config, settings)
            size = 2 * _count(voxcpm.tensor_shapes(config)) + 4 * _count(voxcpm.vae_shapes(config.vae))
            return size, partial(voxcpm.write_synthetic, config=config)
    return 4 * _count(mimi.tensor_shapes(config)), partial(mimi.write_synthetic, config=config)


def _count(shapes: Shapes) -> int:
    return sum(map(math.prod, shapes.values()))

"""Random checkpoints of full size, so that a machine can be sized before a download."""

import logging
import math
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from antiphon.core.errors import InputError
from antiphon.core.model import LoadOptions
from antiphon.kernels import backend
from antiphon.models.mimi import layout as mimi
from antiphon.models.mimi.config import MimiConfig
from antiphon.models.moshi import budget
from antiphon.models.moshi import layout as moshi
from antiphon.models.moshi.config import MoshiConfig
from antiphon.runtime import registry

log = logging.getLogger(__name__)

_CONFIGS: dict[str, MimiConfig | MoshiConfig] = {
    "mimi": MimiConfig(),
    "moshiko": MoshiConfig(),
    "moshika": MoshiConfig(),
    "personaplex": moshi.PERSONAPLEX,
}


@contextmanager
def located(name: str, synthetic: bool, options: LoadOptions) -> Iterator[registry.Located]:
    if not synthetic:
        yield registry.locate(name)
        return
    if name not in _CONFIGS:
        raise InputError(f"--synthetic knows {', '.join(_CONFIGS)}, not {name}")
    config, needed = _CONFIGS[name], 4 * sum(map(math.prod, mimi.tensor_shapes(MimiConfig()).values()))
    if isinstance(config, MoshiConfig):
        backend.select()
        budget.slots_that_fit(name, config.with_context(options.context), options.weights or "int8", options.kv)
        needed += 2 * sum(map(math.prod, moshi.tensor_shapes(config).values()))
    with tempfile.TemporaryDirectory(prefix="antiphon-") as scratch:
        if shutil.disk_usage(scratch).free < needed:
            raise InputError(f"the random checkpoint takes {needed / 1e9:.1f} GB; set TMPDIR to a disk with that room")
        log.info("writing %.1f GB of random weights to %s", needed / 1e9, scratch)
        folder = Path(scratch)
        moshi.write_synthetic(folder, config) if isinstance(config, MoshiConfig) else mimi.write_synthetic(
            folder, config
        )
        yield replace(registry.locate(scratch), name=f"{name} (synthetic)")

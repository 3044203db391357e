"""Finds a model's files, and the family that they belong to."""

import re
from pathlib import Path

from antiphon.core.errors import ModelError
from antiphon.core.model import Role
from antiphon.core.settings import ModelSettings
from antiphon.registry import hub
from antiphon.registry.families import DEFAULTS, FAMILIES, JOBS, SHORT_NAMES
from antiphon.registry.loader import Located, check_elsewhere

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def locate(
    name: str, role: Role | None = None, settings: ModelSettings | None = None, *, download: bool = True
) -> Located:
    """Downloads the model if it is not in the cache.

    With `role` it refuses a model for another job, and with `settings` one that will not load with them. It does so
    before it downloads the weights.
    """

    def approve(folder: Path) -> tuple[str, ...]:
        located = _recognised(name, folder, role)
        if settings:
            check_elsewhere(located, settings)
        return FAMILIES[located.family].companions

    known_role, source = SHORT_NAMES.get(name, (None, name))
    _check_role(name, known_role, role)
    if name not in SHORT_NAMES and Path(name).expanduser().exists():
        path = Path(name).expanduser().absolute()
    elif files := next(filter(None, (family.hub_files(source, role) for family in FAMILIES.values())), None):
        path = hub.fetch_files(*files, download)
        path = path.parent if "config.json" in files.names else path
    elif _HUB_ID.fullmatch(source):
        path = hub.fetch_checkpoint(source, download, approve)
    else:
        raise ModelError(f"{name!r} is not a known model, a hub id or an existing folder; `antiphon models` lists them")
    return _recognised(name, path, role)


def _recognised(name: str, path: Path, role: Role | None) -> Located:
    if not (found := [family for family in FAMILIES.values() if family.recognises(path)]):
        raise ModelError(f"{name} does not hold a model of a supported family ({', '.join(FAMILIES)})")
    family = next((family for family in found if family.role == role), found[0])  # a Moshi folder holds a codec too
    _check_role(name, family.role, role)
    return Located(name, family.name, path)


def _check_role(name: str, actual: Role | None, wanted: Role | None) -> None:
    if actual and wanted and actual != wanted:
        example = DEFAULTS.get(wanted) or min(short for short, (role, _) in SHORT_NAMES.items() if role == wanted)
        raise ModelError(f"{name} cannot {JOBS[wanted]}: it is a model to {JOBS[actual]} with; try {example}")

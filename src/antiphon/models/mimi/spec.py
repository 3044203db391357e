from pathlib import Path

from antiphon.core.family import Family, HubFiles, model_type_in
from antiphon.core.model import Role
from antiphon.models.mimi import WEIGHTS_NAME

_REPO = "kyutai/mimi"


def _is_mimi(path: Path) -> bool:
    return path.suffix == ".safetensors" or (path / WEIGHTS_NAME).exists() or model_type_in("mimi")(path)


def _files(source: str, role: Role | None) -> HubFiles | None:
    if source == _REPO:
        return HubFiles(source, ["config.json", "model.safetensors"])
    return HubFiles(source, [WEIGHTS_NAME]) if role == "codec" and "/" in source else None  # not all of a Moshi


FAMILIES = [Family("mimi", "codec", "mimi.model:Mimi", _is_mimi, {"mimi": _REPO}, ("weights",), hub_files=_files)]

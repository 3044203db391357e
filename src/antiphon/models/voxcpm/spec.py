from pathlib import Path

from antiphon.core.family import Family, config_in


def _is_voxcpm(path: Path) -> bool:
    """Its predecessors count too, so that the loader can say why they do not fit."""
    return str(config_in(path).get("architecture")).lower().startswith("voxcpm")


_NAMES, _SETTINGS = {"voxcpm2": "openbmb/VoxCPM2"}, ("weights", "kv")
FAMILIES = [Family("voxcpm2", "tts", "voxcpm.model:VoxCPM", _is_voxcpm, _NAMES, _SETTINGS, companions=("audiovae.*",))]

import re
from pathlib import Path

from antiphon.core.family import Family, HubFiles

_VOICE = re.compile(r"(([a-z]{2,3})_[A-Z]{2})-(\w+)-(x_low|low|medium|high)")


def _is_piper(path: Path) -> bool:
    return path.suffix == ".onnx" or any(path.glob("*.onnx.json"))


def _files(source: str, _: object) -> HubFiles | None:
    if not (voice := _VOICE.fullmatch(source)):
        return None
    locale, language, speaker, quality = voice.groups()
    graph = f"{language}/{locale}/{speaker}/{quality}/{source}.onnx"
    return HubFiles("rhasspy/piper-voices", [f"{graph}.json", graph])


_NAMES = {"piper": "en_US-ljspeech-medium"}
FAMILIES = [Family("piper", "tts", "piper.model:Piper", _is_piper, _NAMES, settings=("weights",), hub_files=_files)]

"""Every model family."""

import importlib

from antiphon.core.family import Family
from antiphon.core.model import Role

# Folders of `antiphon.models`. The first family that recognises a path takes it.
_FOLDERS = "whisper", "voxtral", "llama", "piper", "kokoro", "voxcpm", "moshi", "mimi", "echo"

_SPECS = [importlib.import_module(f"antiphon.models.{folder}.spec") for folder in _FOLDERS]
FAMILIES: dict[str, Family] = {family.name: family for spec in _SPECS for family in spec.FAMILIES}
SHORT_NAMES = {
    name: (family.role, source) for family in FAMILIES.values() for name, source in family.short_names.items()
}
JOBS: dict[Role, str] = {"asr": "transcribe", "llm": "chat", "tts": "speak", "duplex": "converse", "codec": "encode"}
DEFAULTS: dict[Role, str] = {"asr": "whisper-base", "llm": "smollm2", "tts": "piper"}

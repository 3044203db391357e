"""The commands for the models on this machine's disk: pull and models."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.filesize import decimal

from antiphon import registry
from antiphon.cli import flags
from antiphon.core.errors import ModelError
from antiphon.core.folders import cache_folder
from antiphon.registry import DEFAULTS, hub
from antiphon.sessions.config import EngineConfig


@flags.with_engine_flags("asr llm tts duplex model_settings")
def pull(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="M...", help="Without any, the models that serve would load.")
    ] = None,
    **config: Any,
) -> None:
    """Download models, so that this machine can then run offline."""
    for role, name in [(None, name) for name in names] if names else EngineConfig(**config).places():
        located = registry.locate(name, role)  # with no settings, since it may be for another machine
        print(f"{name:<24} {decimal(_size_bytes(located.path)):>9}  {located.path}", flush=True)


def models() -> None:
    """List the short model names, and every model on disk with its size."""
    listed = set()
    for name, (role, source) in registry.SHORT_NAMES.items():
        notes = ["default"] if DEFAULTS.get(role) == name else []
        located = _downloaded(name)
        listed.add(located and located.path)
        _print_row(name, registry.JOBS[role], source, located, notes)
    for located in _on_disk():
        if located.path not in listed:
            _print_row(located.name, registry.JOBS[located.role], located.family, located, [])
    if packed_bytes := _size_bytes(cache_folder()):
        print(f"\nThe cache in {cache_folder()} holds {decimal(packed_bytes)}. It is made again if you delete it.")


def _on_disk() -> Iterator[registry.Located]:
    """The hub's cache is shared with other programs, whose models are left out."""
    for repo, files in hub.cached_files().items():
        names = [repo, *(file.stem for file in files if file.suffix == ".onnx")]  # Piper's voices share one repo
        yield from filter(None, map(_downloaded, dict.fromkeys(names)))


def _downloaded(name: str) -> registry.Located | None:
    try:
        return registry.locate(name, download=False)
    except ModelError:
        return None


def _print_row(name: str, job: str, source: str, located: registry.Located | None, notes: list[str]) -> None:
    size, notes = (decimal(_size_bytes(located.path)), [*notes, "downloaded"]) if located else ("", notes)
    print(f"{name:<23} {job:<11} {source:<40} {size:>9}  {', '.join(notes)}".rstrip())


def _size_bytes(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())

"""What a model family says of itself in its `spec.py`. That is read before any download, and imports no torch."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

from antiphon.core.errors import ModelError
from antiphon.core.model import Role


class HubFiles(NamedTuple):
    repo: str
    names: list[str]  # the last is the model


@dataclass(frozen=True)
class Family:
    name: str
    role: Role
    constructor: str  # folder.module:class, called with (name, path, settings), as is its `check` if it has one
    recognises: Callable[[Path], bool]  # by the files that come before the weights
    short_names: Mapping[str, str] = field(default_factory=dict)  # with their hub ids
    settings: tuple[str, ...] = ("weights", "kv", "context")  # those of `ModelSettings` that it takes
    extra: type[Any] | None = None  # a dataclass of its own settings, which checks them
    companions: tuple[str, ...] = ()  # patterns of other large files that come with its weights
    hub_files: Callable[[str, Role | None], HubFiles | None] = lambda source, role: None  # if not a whole repo
    builds_on: tuple[str, ...] = ()  # other families' folders whose loaders it calls

    @property
    def extra_names(self) -> list[str]:
        return [own.name for own in fields(self.extra)] if self.extra else []


def config_in(folder: Path, name: str = "config.json") -> dict[str, Any]:
    """Empty if there is none."""
    try:
        return dict(json.loads((folder / name).read_bytes()))
    except OSError:
        return {}
    except (ValueError, TypeError) as error:
        raise ModelError(f"{folder / name} is not a JSON object ({error}); download the model again") from None


def model_type_in(*types: str) -> Callable[[Path], bool]:
    return lambda path: config_in(path).get("model_type") in types

"""`--config FILE`: a TOML file with the flags' names as its keys, and tables for models, aliases and limits."""

import contextlib
import json
import os
import re
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn, get_args

from pydantic import TypeAdapter, ValidationError

from antiphon.cli.variables import nearest_to
from antiphon.core.errors import InputError
from antiphon.registry import DEFAULTS, JOBS
from antiphon.server.limits import Limits
from antiphon.sessions.config import MODEL_KEYS
from antiphon.text.files import decode_text

_MAX_BYTES = 1 << 20
_TABLES = ("models", "aliases", "limits")


@dataclass
class ConfigFile:
    flags: dict[str, Any] = field(default_factory=dict)  # by the names of the commands' arguments
    entries: dict[str, list[str]] = field(default_factory=dict)  # NAME=VALUE, for the flags that take those
    models: dict[str, dict[str, Any]] = field(default_factory=dict)  # by role or name
    pronunciations: Mapping[str, str] | None = None


def read_config(path: Path, kinds: Mapping[str, Any]) -> ConfigFile:
    """kinds: the type of each flag"""
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise InputError(f"it is larger than the limit of {_MAX_BYTES} bytes")
        return _Reader(decode_text(data, "it"), path.absolute().parent, kinds).read()
    except OSError as error:
        raise InputError(f"cannot read --config {path}: {error.strerror}") from None
    except (InputError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"in --config {path}, {error}") from None


class _Reader:
    def __init__(self, text: str, folder: Path, kinds: Mapping[str, Any]) -> None:
        self._text, self._folder, self._kinds = text, folder, kinds

    def read(self) -> ConfigFile:
        given, config = tomllib.loads(self._text), ConfigFile()
        for key, value in given.items():
            name = self._known([key], [*self._kinds, *_TABLES])
            if name == "pronunciations" and isinstance(value, dict):
                config.pronunciations = self._valid([key], dict[str, str], value)
            elif name in ("model_settings", "limit"):
                config.entries[name] = self._flag(key, name, value)
            elif name not in _TABLES:
                config.flags[name] = self._flag(key, name, value)
        limits, aliases, models = (self._table(given, name) for name in ("limits", "aliases", "models"))
        for key, value in limits.items():
            name = self._known(["limits", key], Limits.model_fields)
            self._valid(["limits", key], Limits, {name: value})
            config.entries.setdefault("limit", []).append(f"{name}={value}")
        for key, value in aliases.items():
            config.entries.setdefault("aliases", []).append(f"{key}={self._valid(['aliases', key], str, value)}")
        served = [name for role in JOBS for name in _listed(given.get(role, DEFAULTS.get(role, ())))]
        for name in models:
            if name not in (*JOBS, *served):
                nearest = nearest_to(name, [*served, *JOBS])
                self._refuse(["models", name], f"{name} is no role, and no model of this file; did you mean {nearest}?")
            config.models[self._place(name)] = self._model(name, self._table(models, name, "models"))
        return config

    def _model(self, name: str, table: Mapping[str, Any]) -> dict[str, Any]:
        settings = {}
        for key, value in table.items():
            own = self._known(["models", name, key], MODEL_KEYS)
            value = json.dumps(value, default=str) if own == "llm_extra_body" and isinstance(value, dict) else value
            value = self._valid(["models", name, key], self._kinds.get(own, str if own == "source" else Any), value)
            settings[own] = self._place(value) if own == "source" else value
        return settings

    def _flag(self, key: str, name: str, value: Any) -> Any:
        kinds = (self._kinds[name], *get_args(self._kinds[name]))
        if name == "llm_extra_body" and isinstance(value, dict):
            value = json.dumps(value, default=str)
        value = _listed(value) if list[str] in kinds else value
        value = self._valid([key], str if Path in kinds else self._kinds[name], value)
        if name in JOBS:
            return [self._place(own) for own in value or ["none"]] if isinstance(value, list) else self._place(value)
        return str(self._folder / os.path.expanduser(value)) if Path in kinds else value  # noqa: PTH111 (no HOME)

    def _place(self, name: str) -> str:
        """A model's folder counts from the file's, where it is written as one."""
        return str(self._folder / name) if name.startswith(("./", "../")) else name

    def _table(self, within: Mapping[str, Any], name: str, *outer: str) -> dict[str, Any]:
        return self._valid([*outer, name], dict[str, Any], within.get(name, {}))

    def _known(self, keys: list[str], known: Collection[str]) -> str:
        if (name := keys[-1].replace("-", "_")) in known:
            return name
        if len(keys) > 1 and name in self._kinds:
            self._refuse(keys, f"{keys[-1]} does not belong in [{'.'.join(keys[:-1])}]; move it above the first table")
        self._refuse(keys, f"there is no setting {keys[-1]}; did you mean {nearest_to(name, known)}?")

    def _valid(self, keys: list[str], kind: Any, value: Any) -> Any:
        """The message leaves out the value, which may be a key."""
        try:
            return TypeAdapter(kind).validate_python(value, strict=True)
        except ValidationError as error:
            self._refuse(keys, f"{keys[-1]}: {error.errors()[0]['msg']}")

    def _refuse(self, keys: list[str], cause: str) -> NoReturn:
        raise InputError(f"line {_line_of(keys, self._text)}: {cause}")


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _line_of(keys: list[str], text: str) -> int:
    """`tomllib` keeps no lines. A key begins on the line after the longest whole beginning of the file without it."""
    line = 1
    for number, end in enumerate(re.finditer("\n", text), 1):
        with contextlib.suppress(tomllib.TOMLDecodeError):
            found: Any = tomllib.loads(text[: end.end()])
            for key in keys:
                found = found.get(key) if isinstance(found, dict) else None
            if found is not None:
                break
            line = number + 1
    return line

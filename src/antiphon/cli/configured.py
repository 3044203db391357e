"""Commands that take `--config`. Flags win over variables, and those over the file."""

import functools
import os
from collections.abc import Callable
from inspect import Parameter, signature
from pathlib import Path
from typing import Annotated, Any, ClassVar, get_args

import typer
from typer.core import TyperCommand

from antiphon.cli.flags import flag
from antiphon.registry import JOBS

_REPEATED_ROLES = ("asr", "llm", "tts")


class Configured(TyperCommand):
    kinds: ClassVar[dict[str, Any]] = {}  # the type of each flag of all these commands, so that they share one file

    @classmethod
    def add(cls, app: typer.Typer, command: Callable[..., None]) -> None:
        own = signature(command)
        for name, parameter in own.parameters.items():
            kind, info = get_args(parameter.annotation)
            if isinstance(info, typer.models.OptionInfo):
                cls.kinds[name] = kind

        @functools.wraps(command)
        def run(config: None, **flags: Any) -> None:
            command(**flags)

        added = Parameter("config", Parameter.KEYWORD_ONLY, default=None, annotation=_Config)
        run.__signature__ = own.replace(parameters=[*own.parameters.values(), added])  # type: ignore[attr-defined]
        run.__annotations__ = command.__annotations__ | {"config": _Config}
        app.command(cls=cls)(run)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = {argument.partition("=")[0] for argument in args}
        # A variable names one model. Typer would split it at each space of a folder's name.
        variables = {role: os.environ.get(f"ANTIPHON_{role.upper()}") for role in _REPEATED_ROLES}
        args[:0] = [f"--{role}={name}" for role, name in variables.items() if name and f"--{role}" not in given]
        rest = super().parse_args(ctx, args)
        if file := ctx.meta.get("config"):
            _add_tables(file, ctx)
        return rest


def _read(ctx: typer.Context, path: Path | None) -> None:
    if path:
        from antiphon.cli.config_file import read_config

        ctx.meta["config"] = file = read_config(path, Configured.kinds)
        ctx.default_map = file.flags


_Config = Annotated[
    Path | None, flag("config", "A TOML file with any of these settings.", is_eager=True, callback=_read)
]


def _add_tables(file: Any, ctx: Any) -> None:
    """Of NAME=VALUE entries the last wins, so the file's go first."""
    values = ctx.params

    def is_overridden(key: str) -> bool:
        is_given = key in values and ctx.get_parameter_source(key).name in ("COMMANDLINE", "ENVIRONMENT")
        return is_given and not key.startswith("llm_")  # one endpoint's key must not go to another

    served = {*JOBS, *(name for role in _REPEATED_ROLES for name in values[role]), values.get("duplex")}
    own = [
        f"{model}.{key}={value}"
        for model, table in file.models.items()
        for key, value in table.items()
        if model in served and not is_overridden(key)
    ]
    for name, entries in (file.entries | {"model_settings": own + file.entries.get("model_settings", [])}).items():
        if name in values:
            values[name] = [*entries, *(values[name] or ())]
    if file.pronunciations and "pronunciations" in values and not values["pronunciations"]:
        values["pronunciations"] = file.pronunciations

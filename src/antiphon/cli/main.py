"""The commands, and the one place where errors become a line and an exit status."""

import errno
import os
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from antiphon.cli import console, jobs, measure, store, variables, voices
from antiphon.cli.configured import Configured
from antiphon.cli.serve import serve
from antiphon.cli.transcribe import transcribe
from antiphon.core.errors import AntiphonError

app = typer.Typer(help="A real-time speech engine and server.", add_completion=False, pretty_exceptions_enable=False)
Configured.add(app, jobs.converse)
for command in (transcribe, jobs.speak):
    app.command()(command)
Configured.add(app, store.pull)
Configured.add(app, serve)
for command in (store.models, *measure.COMMANDS):
    app.command()(command)
app.add_typer(voices.app, name="voices")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"antiphon {version('antiphon')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    pass


def main() -> None:
    console.set_up()
    root, arguments = typer.main.get_command(app), sys.argv[1:] or ["--help"]
    for warning in variables.warnings_about_unknown(root):
        console.complain("warning", warning)
    try:
        sys.exit(root(arguments, prog_name="antiphon", standalone_mode=False))
    except AntiphonError as error:
        console.complain("error", variables.with_their_names(str(error), root, arguments))
        sys.exit(1)
    except (KeyboardInterrupt, typer.Abort):
        sys.exit(130)
    except Exception as error:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            console.complain("error", f"cannot write {error.filename or 'the output'}: {error.strerror}")
            os._exit(1)  # a normal exit would try to flush it again
        if not hasattr(error, "format_message"):  # typer's usage errors, whose base class it does not export
            raise
        console.complain("error", f"{variables.with_their_names(error.format_message(), root, arguments)} (see --help)")
        sys.exit(2)

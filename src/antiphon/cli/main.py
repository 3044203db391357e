"""The commands, and the one place where errors become a line and an exit status."""

import errno
import os
import sys

import typer

from antiphon import registry
from antiphon.cli import console, jobs, measure, variables, voices
from antiphon.cli.serve import serve
from antiphon.core.errors import AntiphonError, ModelError
from antiphon.registry import DEFAULTS

app = typer.Typer(help="A real-time speech engine and server.", add_completion=False, pretty_exceptions_enable=False)
for job in (jobs.transcribe, jobs.speak, jobs.converse, serve):
    app.command()(job)
app.add_typer(voices.app, name="voices")


@app.command()
def models() -> None:
    """List the short model names. A hub id, a Piper voice's name or a folder works too."""
    for name, (role, source) in registry.SHORT_NAMES.items():
        notes = ["default"] if DEFAULTS.get(role) == name else []
        try:
            registry.locate(name, download=False)
            notes.append("downloaded")
        except ModelError:
            pass
        print(f"{name:<24}{registry.JOBS[role]:<12}{source:<38}{', '.join(notes)}".rstrip())


for command in measure.COMMANDS:
    app.command()(command)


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

"""The commands, and the one place where errors become a line and an exit status."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from antiphon.cli import console, flags, jobs
from antiphon.cli.flags import flag
from antiphon.core.errors import AntiphonError, InputError, ModelError
from antiphon.core.model import LoadOptions, Role
from antiphon.runtime import registry
from antiphon.runtime.registry import DEFAULTS

app = typer.Typer(help="A real-time speech engine and server.", add_completion=False, pretty_exceptions_enable=False)
for job in (jobs.transcribe, jobs.speak, jobs.converse):
    app.command()(job)


@app.command()
def serve(
    host: Annotated[str, flag("host", "The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, flag("port", "0 takes any free port.", min=0, max=65535)] = 8000,
    asr: flags.Asr = DEFAULTS["asr"],
    llm: flags.Llm = DEFAULTS["llm"],
    tts: flags.Tts = DEFAULTS["tts"],
    api_key: Annotated[str | None, flag("api-key", "Clients must send it as a Bearer token.")] = None,
    device: flags.Device = "cpu",
    weights: flags.Weights = None,
    threads: flags.Threads = None,
) -> None:
    """Serve OpenAI's audio and Realtime routes. The model "none" switches a role off."""
    from antiphon.server import run

    options = LoadOptions(device, weights, threads)
    names: dict[Role, str] = {"asr": asr, "llm": llm, "tts": tts}
    if asr == tts == "none":
        raise InputError("there is nothing to serve: give a model to --asr or --tts")
    if api_key == "":
        raise InputError("--api-key is empty: give a key, or leave the flag out")
    with run.listen(host, port) as listener:
        located = [registry.locate(name, role) for role, name in names.items() if name != "none"]
        run.serve(listener, located, options, api_key)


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


@app.command()
def bench(
    model: Annotated[str, typer.Argument(metavar="M", help="A short name, a hub id or a folder.")],
    streams: Annotated[int, flag("streams", "How many callers at once.", min=1)] = 2,
    peer: Annotated[bool, flag("peer", "Measure the peer in the same run.")] = False,
    speech: Annotated[Path | None, flag("speech", "A folder of recordings with a transcripts.tsv.")] = None,
    as_json: Annotated[bool, flag("json", "Print one JSON object.")] = False,
    device: flags.Device = "cpu",
    weights: flags.Weights = None,
    threads: flags.Threads = None,
) -> None:
    """Measure a model's speed and quality on this machine."""
    from antiphon.bench.rig import Plan
    from antiphon.bench.run import run_benchmark

    figures = run_benchmark(Plan(registry.locate(model), LoadOptions(device, weights, threads), streams, peer, speech))
    print(json.dumps(figures) if as_json else "\n".join(f"{name:<28}{value}" for name, value in figures.items()))


def main() -> None:
    console.set_up()
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="antiphon", standalone_mode=False))
    except AntiphonError as error:
        console.complain("error", error)
        sys.exit(1)
    except (KeyboardInterrupt, typer.Abort):
        sys.exit(130)
    except Exception as error:
        if not hasattr(error, "format_message"):  # typer's usage errors, whose base class it does not export
            raise
        console.complain("error", f"{error.format_message()} (see --help)")
        sys.exit(2)

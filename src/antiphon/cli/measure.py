"""The commands that measure and check a model: bench, verify and doctor."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from antiphon import registry
from antiphon.cli import flags
from antiphon.cli.doctor import doctor
from antiphon.cli.flags import flag
from antiphon.core.errors import InputError
from antiphon.core.settings import ModelSettings
from antiphon.registry import DEFAULTS
from antiphon.sessions.config import EngineConfig


@flags.with_engine_flags(flags.LOADING, flags.CACHES, "encoder_weights encoder_positions")
def bench(
    model: Annotated[
        str,
        typer.Argument(
            metavar="M",
            help="A short name, a hub id, a folder, cascade, turns, calls, speakers, files, engine, host or all.",
        ),
    ],
    synthetic: Annotated[bool, flag("synthetic", "Use random weights of full size, with no download.")] = False,
    streams: Annotated[int, flag("streams", "How many callers at once.", min=1)] = 2,
    peer: Annotated[bool, flag("peer", "Measure the peer in the same run.")] = False,
    capacity: Annotated[bool, flag("capacity", "Find how many callers stay in real time.")] = False,
    speech: Annotated[
        list[Path] | None, flag("speech", 'A folder of recordings with a transcripts.tsv. "all" takes several.')
    ] = None,
    results: Annotated[Path, flag("results", 'The folder in which "all" writes its JSON and its plot.')] = Path(
        "bench"
    ),
    as_json: Annotated[bool, flag("json", "Print one JSON object.")] = False,
    **config: Any,
) -> None:
    """Measure a model's speed and quality on this machine."""
    from antiphon.bench.harness import Plan
    from antiphon.bench.run import run_benchmark
    from antiphon.bench.synthetic import located
    from antiphon.kernels.cuda.devices import device_name

    settings = EngineConfig(**config).settings()
    if model == "all":
        from antiphon.bench import report, table

        if capacity or replace(settings, threads=None) not in (ModelSettings("auto"), ModelSettings("cpu")):
            raise InputError(
                "the table is of the CPU, and each row has its own settings: give only --threads and --speech"
            )
        rows = table.run(settings.threads, speech or [], results)
        return print(json.dumps(rows) if as_json else report.markdown(rows))
    if len(speech := speech or []) > 1:
        raise InputError("one model's benchmark takes one --speech")
    settings = replace(settings, device=device_name(settings.device))
    if model == "cascade":
        from antiphon.bench import cascade

        if synthetic or (speech and not capacity):
            raise InputError("the cascade's benchmark takes no --synthetic, and --speech only with --capacity")
        figures = cascade.run(
            Plan(registry.locate(DEFAULTS["asr"]), settings, streams, peer, next(iter(speech), None), capacity)
        )
    elif model == "turns":
        from antiphon.bench import turns

        figures = turns.run(Plan(registry.locate(DEFAULTS["asr"]), settings, 1, speech=speech[0] if speech else None))
    elif model == "calls":
        from antiphon.bench import calls

        figures = calls.run(streams, speech[0] if speech else None)
    elif model in ("speakers", "files"):
        from antiphon.bench import files, speakers

        figures = (files if model == "files" else speakers).run(settings, speech[0] if speech else None)
    elif model == "host":
        from antiphon.bench import host

        figures = host.run()
    elif model == "engine":
        from antiphon.bench import engine

        figures = engine.run(settings, streams)
    else:
        with located(model, synthetic, settings) as found:
            figures = run_benchmark(Plan(found, settings, streams, peer, speech[0] if speech else None, capacity))
    print(json.dumps(figures) if as_json else "\n".join(f"{name:<38}{value}" for name, value in figures.items()))


@flags.with_engine_flags("device threads weights")
def verify(
    model: Annotated[
        str, typer.Argument(metavar="M", help="moshiko, moshika, personaplex, mimi, voxtral, voxcpm2 or a folder.")
    ],
    speech: Annotated[
        Path | None,
        flag("speech", "A recording to check with, or a folder of them with a transcripts.tsv for the WER."),
    ] = None,
    **config: Any,
) -> None:
    """Check a model's weights against its reference package, measure it, and print a report."""
    from antiphon.verify.run import run_checks

    raise typer.Exit(0 if run_checks(registry.locate(model), ModelSettings(**config), speech) else 1)


COMMANDS = bench, verify, doctor

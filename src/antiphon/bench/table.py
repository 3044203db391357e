"""`antiphon bench all`: the table of docs/performance.md."""

import importlib
import json
import logging
import multiprocessing
import platform
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from antiphon.bench import machine, report
from antiphon.bench.harness import Figures, Plan
from antiphon.bench.run import needing_extra
from antiphon.bench.synthetic import located
from antiphon.core.errors import AntiphonError, InputError
from antiphon.core.settings import ModelSettings, Precision

log = logging.getLogger(__name__)

VERSION = 1  # of results.json


class Row(NamedTuple):
    title: str
    function: str  # in this package
    model: str
    streams: int = 1
    weights: Precision | None = None
    synthetic: bool = False
    speech: Path | None = None


def rows(speech: Sequence[Path]) -> list[Row]:
    first, *others = speech or [None]  # type: ignore[list-item]
    base = Row("Whisper base, clip by clip", "transcription.clip_by_clip", "whisper-base", speech=first)
    heard = Row("Mimi, round trip", "round_trip.run", "mimi", speech=first)
    calls = [folder for folder in speech if (folder / "calls/segments.tsv").is_file()]
    return [
        base,
        base._replace(title="Whisper small, clip by clip", model="whisper-small"),
        base._replace(title="Whisper base, in noise", function="transcription.in_noise"),
        *(base._replace(title=f"Whisper base, {folder.resolve().name}", speech=folder) for folder in others),
        base._replace(title="Whisper base, degraded", function="transcription.degraded"),
        base._replace(title="Whisper base, degraded, with keywords", function="transcription.with_keywords"),
        *(
            base._replace(
                title=f"Whisper base, {folder.resolve().name}, live and with a beam",
                function="transcription.other_ways",
                speech=folder,
            )
            for folder in calls
        ),
        base._replace(title="Whisper base, one long file", function="transcription.long_file"),
        base._replace(title="Whisper base, live", function="transcription.calls", streams=4),
        Row("SmolLM2", "chat.run", "smollm2", 8),
        Row("Cascade", "cascade.run", "whisper-base", 3),
        *(
            base._replace(title=f"Turns, {folder.resolve().name}", function="turns.run", speech=folder)
            for folder in calls
        ),
        Row("Mimi", "frames.run", "mimi", 8),
        heard,
        heard._replace(title=f"{heard.title}, in noise", function="round_trip.in_noise"),
        *(heard._replace(title=f"{heard.title}, {folder.resolve().name}", speech=folder) for folder in others),
        Row("Moshi 7B, int4", "frames.run", "moshiko", 8, "int4", synthetic=True),
        Row("Voxtral, int4", "voxtral.run", "voxtral", 8, "int4", synthetic=True, speech=first),
        Row("VoxCPM2", "voxcpm.run", "voxcpm2", 4, synthetic=True),
        Row("Engine", "engine.run", "", 64),
        Row("Start-up, Whisper small", "start_up.run", "whisper-small"),
    ]


def run(threads: int | None, speech: Sequence[Path], folder: Path) -> dict[str, Any]:
    """The files are written again after each row, and a row that fails says why, so a long run loses nothing."""
    _check(speech, folder)
    limits = {"processor": _processor(), **_apart(machine.limits, threads)}
    results: dict[str, Any] = {"version": VERSION, "machine": limits, "rows": []}
    for row in rows(speech):
        log.info("%s", row.title)
        try:
            figures = _apart(_measure, row, threads)
        except AntiphonError as error:
            figures = {"error": str(error)}
        except BrokenProcessPool:
            figures = {"error": "its process died; it may lack memory, or a peer may have crashed"}
        for prefix in ("", "one_stream_"):
            figures |= machine.share_of_limit(limits, figures, prefix)
        results["rows"].append({"title": row.title, **figures})
        (folder / "results.json").write_text(json.dumps(results, indent=1))
        report.draw(results, folder / "steps.png")
    return results


def _check(speech: Sequence[Path], folder: Path) -> None:
    """Now, and not after some minutes."""
    with needing_extra():
        importlib.import_module("matplotlib")
    for own in speech:
        if not (own / "transcripts.tsv").is_file():
            raise InputError(f"{own} has no transcripts.tsv")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "results.json").touch()
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None


def _apart(function: Callable[..., Figures], *arguments: Any) -> Figures:
    """In a process of its own, which has its own peak of memory and no thread left by an earlier peer."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _measure(row: Row, threads: int | None) -> Figures:
    options, (module, name) = ModelSettings("cpu", threads=threads), row.function.split(".")
    with needing_extra():
        function: Callable[..., Figures] = getattr(importlib.import_module(f"antiphon.bench.{module}"), name)
        if not row.model:
            return function(options, row.streams)
        with located(row.model, row.synthetic, options := replace(options, weights=row.weights)) as model:
            return function(Plan(model, options, row.streams, peer=True, speech=row.speech))


def _processor() -> str:
    about = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", about.read_text()) if about.exists() else None
    return found[1] if found else platform.machine()

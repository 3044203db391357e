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

from antiphon.bench import machine, peers, report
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
    capacity: bool = False
    in_avx2: bool = False  # it is measured again, with Antiphon and its peers kept to AVX2


def rows(speech: Sequence[Path]) -> list[Row]:
    """Those with a target for each kind of processor come first."""
    first, *others = speech or [None]  # type: ignore[list-item]
    base = Row("Whisper base, clip by clip", "transcription.clip_by_clip", "whisper-base", speech=first)
    heard = Row("Mimi, round trip", "round_trip.run", "mimi", speech=first)
    calls = [folder for folder in speech if (folder / "calls/segments.tsv").is_file()]
    targets = [
        base,
        base._replace(title="Whisper base, one long file", function="transcription.long_file"),
        base._replace(title="Whisper base, live", function="transcription.calls", capacity=True),
        Row("Conversations", "cascade.run", "whisper-base", speech=next(iter(calls), None), capacity=True),
        Row("Mimi", "frames.run", "mimi", 8),
        Row("VoxCPM2", "voxcpm.run", "voxcpm2", 4, synthetic=True),
        Row("Voxtral, int4", "voxtral.run", "voxtral", 8, "int4", synthetic=True, speech=first),
    ]
    return [
        *(row._replace(in_avx2=True) for row in targets),
        Row("Engine", "engine.run", "", 64),
        Row("Piper", "speech.run", "piper"),
        *(base._replace(title=f"Whisper base, {folder.resolve().name}", speech=folder) for folder in others),
        base._replace(title="Whisper base, in noise", function="transcription.in_noise"),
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
        base._replace(title="Whisper small, clip by clip", model="whisper-small"),
        Row("Start-up, Whisper small", "start_up.run", "whisper-small"),
        Row("SmolLM2", "chat.run", "smollm2", 8),
        Row("Cascade", "cascade.run", "whisper-base", 3),
        heard,
        Row("Moshi 7B, int4", "frames.run", "moshiko", 8, "int4", synthetic=True),
        *(
            base._replace(title=f"Turns, {folder.resolve().name}", function="turns.run", speech=folder)
            for folder in calls
        ),
        heard._replace(title=f"{heard.title}, in noise", function="round_trip.in_noise"),
        *(heard._replace(title=f"{heard.title}, {folder.resolve().name}", speech=folder) for folder in others),
    ]


def run(threads: int | None, speech: Sequence[Path], folder: Path) -> dict[str, Any]:
    """The files are written again after each row, and a row that fails says why, so a long run loses nothing."""
    _check(speech, folder)
    limits = {"processor": _processor(), **_apart(machine.limits, threads)}
    results: dict[str, Any] = {"version": VERSION, "machine": limits, "rows": []}
    for row in rows(speech):
        log.info("%s", row.title)
        figures = _tried(_measure_row, row, threads)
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


def _tried(function: Callable[..., Figures], *arguments: Any) -> Figures:
    try:
        return _apart(function, *arguments)
    except AntiphonError as error:
        return {"error": str(error)}
    except BrokenProcessPool:
        return {"error": "its process died; it may lack memory, or a peer may have crashed"}


def _measure_row(row: Row, threads: int | None) -> Figures:
    """Both columns share the checkpoint. Libraries choose their instructions as they load, so each has a process."""
    settings = ModelSettings("cpu", threads=threads, weights=row.weights)
    if not row.model:
        return _measure(row, settings, row.streams)
    with located(row.model, row.synthetic, settings) as model:
        plan = Plan(model, settings, row.streams, peer=True, speech=row.speech, capacity=row.capacity)
        if not (row.in_avx2 and peers.can_cap()):
            return _measure(row, plan)
        figures = _tried(_measure, row, plan)
        with peers.capped_to_avx2():
            capped = _tried(_measure, row, replace(plan, streams=1))
    return figures | {f"avx2_{name}": value for name, value in capped.items() if not name.endswith("load_s")}


def _measure(row: Row, *arguments: Any) -> Figures:
    module, name = row.function.split(".")
    with needing_extra():
        figures: Figures = getattr(importlib.import_module(f"antiphon.bench.{module}"), name)(*arguments)
    return figures


def _processor() -> str:
    about = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.+)", about.read_text()) if about.exists() else None
    return found[1] if found else platform.machine()

"""Transcribes many recordings at once: finds them, names their outputs, and reports on the whole."""

import os
import secrets
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from antiphon.cli.console import complain, progress_bar
from antiphon.core.errors import InputError
from antiphon.core.events import Transcript
from antiphon.library.batch import transcribed

Write = Callable[[Transcript, str, str], str]  # a transcript, a format and the recording's name

_RECORDINGS = (
    "3gp aac ac3 aif aifc aiff amr ape asf au avi awb caf eac3 flac flv m2ts m4a m4b m4v mka mkv mov mp2 mp3 mp4 mpeg "
    "mpg mpga mts oga ogg ogv opus sph ts vob w64 wav wave weba webm wma wmv wv"
)
_SUFFIXES = {f".{suffix}" for suffix in _RECORDINGS.split()}


@dataclass(frozen=True)
class Job:
    file: str
    outputs: dict[str, Path | None]  # by format, those still to write; None is standard output


def plan(arguments: Sequence[str], formats: Sequence[str], folder: Path | None, overwrite: bool) -> list[Job]:
    found = [pair for argument in arguments for pair in _recordings(argument)]
    if folder is None:
        if formats[0] in ("srt", "vtt") and len(found) > 1:
            raise InputError(f"--format {formats[0]} makes one subtitle file, so give one recording or --output-dir")
        return [Job(file, {formats[0]: None}) for file, _ in found]
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from None
    if not os.access(folder, os.W_OK):
        raise InputError(f"cannot write to the folder {folder}: it is read-only")
    jobs = []
    for file, stem in _stems(found).items():
        paths = {format: folder / f"{stem}.{'txt' if format == 'text' else format}" for format in formats}
        jobs.append(Job(file, {format: path for format, path in paths.items() if overwrite or _is_due(path, file)}))
    return jobs


def run(jobs: Sequence[Job], transcribe: Callable[..., Transcript], write: Write, has_summary: bool) -> int:
    """Returns the number that failed. One bad file does not stop the rest."""
    due, started_s = [job for job in jobs if job.outputs], time.monotonic()
    sources = [sys.stdin.buffer if job.file == "-" else job.file for job in due]
    failures, heard_s = 0, 0.0
    label = Path(due[0].file).name if len(due) == 1 else f"{len(due)} recordings"
    with (
        progress_bar(label) as progress,
        closing(transcribed(transcribe, sources, progress, not has_summary)) as results,
    ):
        for count, (number, result) in enumerate(results, 1):
            job = due[number]
            try:
                if isinstance(result, InputError):
                    raise result
                for format, path in job.outputs.items():
                    _put(write(result, format, job.file), path)
            except InputError as error:
                complain("error", error)
                failures += 1
                continue
            heard_s += result.duration_s
            if has_summary:
                print(f"[{count}/{len(due)}] {job.file}", file=sys.stderr)
    if has_summary:
        heard, took = (timedelta(seconds=round(seconds)) for seconds in (heard_s, time.monotonic() - started_s))
        counts = f"{len(due) - failures} transcribed, {len(jobs) - len(due)} already done, {failures} failed"
        print(f"{counts}; {heard} of audio in {took}", file=sys.stderr)
    return failures


def _recordings(argument: str) -> Iterator[tuple[str, Path]]:
    """Each with its name below the folder that was given."""
    if argument == "-" or not os.path.isdir(argument):  # noqa: PTH112 - `Path` raises for a name that is too long
        yield argument, Path("stdin" if argument == "-" else Path(argument).name or "_")
        return
    names = []
    for parent, folders, files in os.walk(argument, onerror=lambda error: complain("warning", error)):
        folders[:] = [name for name in folders if not name.startswith(".")]
        paths = (Path(parent, name) for name in files if not name.startswith("."))
        names += [path.relative_to(argument) for path in paths if path.suffix.lower() in _SUFFIXES]
    if not names:
        raise InputError(f"the folder {argument} holds no audio or video files")
    yield from ((str(argument / name), name) for name in sorted(names))


def _stems(found: Sequence[tuple[str, Path]]) -> dict[str, Path]:
    """Names that would clash keep their extension, and if need be their folders."""
    by_place = {Path(os.path.abspath(file)): (file, name) for file, name in found}  # noqa: PTH100 - links keep their names
    root = os.path.commonpath([place.parent for place in by_place])
    choices = {file: [name.with_suffix(""), name, place.relative_to(root)] for place, (file, name) in by_place.items()}
    while True:
        counts = Counter(str(own[0]).casefold() for own in choices.values())
        clashing = [own for own in choices.values() if counts[str(own[0]).casefold()] > 1 and len(own) > 1]
        if not clashing:
            return {file: own[0] for file, own in choices.items()}
        for own in clashing:
            del own[0]


def _is_due(output: Path, file: str) -> bool:
    try:
        return not Path(file).is_file() or not output.is_file() or output.stat().st_mtime < Path(file).stat().st_mtime
    except OSError:
        return True


def _put(text: str, path: Path | None) -> None:
    """A file appears only once it is complete, so one that is there is done."""
    if path is None:
        return print(text, end="", flush=True)
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_text(text, "utf-8", "backslashreplace")
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None

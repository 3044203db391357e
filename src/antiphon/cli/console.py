"""Progress, warnings and errors, all on stderr."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from antiphon.core.errors import AudioWarning
from antiphon.sessions.files import Progress


def set_up() -> None:
    logging.basicConfig(format="%(message)s", level=logging.WARNING)
    logging.getLogger("antiphon").setLevel(logging.INFO)
    warnings.simplefilter("always", AudioWarning)
    warnings.showwarning = lambda message, *_, **__: complain("warning", message)
    for stream in (sys.stdin, sys.stdout):
        if hasattr(stream, "reconfigure"):  # transcripts are UTF-8 whatever the locale
            stream.reconfigure(encoding="utf-8", errors="surrogateescape")


def complain(level: str, message: object) -> None:
    print(f"antiphon: {level}: {' '.join(str(message).split())}", file=sys.stderr)


@contextmanager
def progress_bar(label: str) -> Iterator[Progress]:
    """It starts with the first report, which leaves the terminal to a download's own bar until then."""
    console = Console(stderr=True)
    name = bars.TextColumn("{task.description}", markup=False)
    columns = name, bars.BarColumn(), bars.TaskProgressColumn(), bars.TimeRemainingColumn()
    bar = bars.Progress(*columns, console=console, transient=True, redirect_stdout=False)
    task = bar.add_task(label, total=None)

    def report(done: float, total: float | None) -> None:
        if console.is_terminal:
            bar.start()
            bar.update(task, completed=done, total=total)

    try:
        yield report
    finally:
        if console.is_terminal:
            bar.stop()

"""Keeps several recordings in the engine at once, so that their steps are batched."""

import os
import stat
import threading
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import islice
from pathlib import Path

import numpy as np

from antiphon.audio.decode import Source
from antiphon.core.errors import BusyError, InputError
from antiphon.core.events import Transcript
from antiphon.sessions.files import Progress

Result = tuple[int, Transcript | InputError]  # with the recording's place in the list

_AT_ONCE, _MAX_AHEAD = 12, 100
_POLL_S = 0.2


def transcribed(
    transcribe: Callable[..., Transcript], sources: Sequence[Source], progress: Progress, in_order: bool
) -> Generator[Result, None, None]:
    """`transcribe` is `Engine.transcribe` with its options. Progress is counted in the files' bytes."""
    sizes = [_size(source) for source in sources]
    shares, has_stopped = np.zeros(len(sources)), threading.Event()

    def one(number: int, report: Progress) -> Result:
        while True:
            try:
                return number, transcribe(sources[number], progress=report)
            except InputError as error:
                return number, error
            except BusyError:  # the others have all the slots
                time.sleep(_POLL_S)

    def in_pool(number: int) -> Result:
        def note(done_s: float, total_s: float | None) -> None:
            if has_stopped.is_set():
                raise InputError("cancelled")
            shares[number] = 0.9 * min(1, done_s / total_s) if total_s else 0  # reading runs ahead of the model

        result = one(number, note)
        shares[number] = 1
        return result

    if len(sources) < 2 or None in sizes:  # a thread that waits on a pipe would not heed Ctrl-C
        yield from (one(number, progress) for number in range(len(sources)))
        return
    transcribe(np.zeros(1, np.float32), sample_rate=16_000, track=None)  # loads the model, and refuses bad options once
    pool, waiting, weights = ThreadPoolExecutor(_AT_ONCE, "antiphon-files"), iter(range(len(sources))), np.array(sizes)
    running: list[Future[Result]] = []  # in order, with those that are done but not yet due
    try:
        while True:
            running += [pool.submit(in_pool, number) for number in islice(waiting, _MAX_AHEAD - len(running))]
            if not running:
                return
            for future in wait(running[:1] if in_order else running, _POLL_S, FIRST_COMPLETED).done:
                running.remove(future)
                yield future.result()
            progress(float(weights @ shares), float(weights.sum()))
    finally:
        has_stopped.set()
        pool.shutdown(wait=False, cancel_futures=True)


def _size(source: Source) -> int | None:
    """None for a pipe."""
    if not isinstance(source, str | os.PathLike):
        return None
    try:
        status = Path(source).stat()
    except OSError:  # it fails in its turn, with the cause
        return 0
    return status.st_size if stat.S_ISREG(status.st_mode) else None

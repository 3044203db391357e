"""Feeds a recording to a stream as fast as the stream takes it, in flat memory."""

import asyncio
import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import numpy as np

from antiphon.core.events import Event, Samples
from antiphon.core.inputs import Item
from antiphon.frontend.session import Session

Progress = Callable[[float, float | None], None]  # seconds fed, and the total if the file declares it

_ITEMS_AT_ONCE = 8  # decoded in one visit to a thread


class Reader(Protocol):
    sample_rate: int
    duration_s: float | None

    def __iter__(self) -> Iterator[Samples]: ...


def _items(reader: Reader, session: Session, progress: Progress | None, tail_s: float) -> Iterator[Item]:
    count = 0
    for samples in itertools.chain(reader, [np.zeros(round(tail_s * reader.sample_rate), np.float32)]):
        yield from session.intake.items(samples)
        count += samples.size
        if progress:
            progress(count / reader.sample_rate, reader.duration_s)


async def afeed(reader: Reader, session: Session) -> None:
    """It holds a thread while it decodes, and none while it waits for room. A bad file cancels the session."""
    items = _items(reader, session, None, 0)
    try:
        while some := await asyncio.to_thread(lambda: list(itertools.islice(items, _ITEMS_AT_ONCE))):
            await session.apush_items(some)
        session.finish()
    except BaseException:
        session.cancel()
        raise


def run_file(reader: Reader, session: Session, progress: Progress | None = None, tail_s: float = 0) -> list[Event]:
    """All the events of a recording and of `tail_s` of silence after it.

    The caller's thread reads the file, so Ctrl-C works on a silent pipe too.
    """
    with ThreadPoolExecutor(1, "antiphon-events") as pool:
        collected = pool.submit(lambda: list(session.events()))
        try:
            session.push_items(_items(reader, session, progress, tail_s))
            session.finish()
            return collected.result()
        finally:
            session.cancel()

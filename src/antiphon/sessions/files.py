"""Feeds a recording to a stream as fast as the stream takes it, in flat memory."""

import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from antiphon.audio.decode import AudioReader
from antiphon.core.events import Event
from antiphon.frontend.media import AudioInput
from antiphon.frontend.session import Session

Progress = Callable[[float, float | None], None]  # seconds fed, and the total if the file declares it


def feed(reader: AudioReader, session: Session, progress: Progress | None = None, tail_s: float = 0) -> None:
    """Blocks, so someone else has to read the events. `tail_s` of silence follow. A bad file cancels the session."""
    try:
        intake, count = AudioInput(reader.sample_rate, session.channels[0].model.sample_rate), 0
        for samples in itertools.chain(reader, [np.zeros(round(tail_s * reader.sample_rate), np.float32)]):
            session.push(intake.items(samples))
            count += samples.size
            if progress:
                progress(count / reader.sample_rate, reader.duration_s)
        session.finish(intake.rest())
    except BaseException:
        session.cancel()
        raise


def run_file(reader: AudioReader, session: Session, progress: Progress | None = None, tail_s: float = 0) -> list[Event]:
    """All the events of a recording. The caller's thread reads the file, so Ctrl-C works on a silent pipe too."""
    events: Iterator[Event] = session.events()
    with ThreadPoolExecutor(1, "antiphon-events") as pool:
        collected = pool.submit(list, events)
        try:
            feed(reader, session, progress, tail_s)
            return collected.result()
        finally:
            session.cancel()

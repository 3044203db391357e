"""Feeds a recording to a stream as fast as the stream takes it, in flat memory."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from antiphon.audio.decode import AudioReader
from antiphon.core.events import Event
from antiphon.runtime.media import AudioInput
from antiphon.runtime.session import Session

Progress = Callable[[float, float | None], None]  # seconds fed, and the total if the file declares it


def feed(reader: AudioReader, session: Session, progress: Progress | None = None) -> None:
    """Blocks, so someone else has to read the events. If the file is bad the session is cancelled."""
    try:
        intake, count = AudioInput(reader.sample_rate, session.channels[0].model.sample_rate), 0
        for samples in reader:
            session.push(intake.items(samples))
            count += samples.size
            if progress:
                progress(count / reader.sample_rate, reader.duration_s)
        session.finish(intake.rest())
    except BaseException:
        session.cancel()
        raise


def run_file(reader: AudioReader, session: Session, progress: Progress | None = None) -> list[Event]:
    """All the events of a recording. The caller's thread reads the file, so Ctrl-C works on a silent pipe too."""
    events: Iterator[Event] = session.events()
    with ThreadPoolExecutor(1, "antiphon-events") as pool:
        collected = pool.submit(list, events)
        try:
            feed(reader, session, progress)
            return collected.result()
        finally:
            session.cancel()

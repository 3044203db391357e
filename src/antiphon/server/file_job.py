"""One uploaded recording on its way through a transcriber."""

import asyncio
import os
import signal
import threading
from collections.abc import AsyncIterator, Callable
from typing import Any

import psutil
from fastapi.concurrency import run_in_threadpool

from antiphon.audio.decode import AudioReader
from antiphon.audio.format import AudioFormat
from antiphon.core.errors import ModelError
from antiphon.core.events import Notice, Segment, TextDelta, Transcript
from antiphon.core.inputs import TranscribeOptions
from antiphon.sessions import Sessions
from antiphon.sessions.diarization import Diarization, Speakers
from antiphon.sessions.files import afeed

_TICK_S = 1
_IDLE_S = 300  # after which the process that compares voices ends


class FileJob:
    def __init__(
        self, sessions: Sessions, options: TranscribeOptions, reader: AudioReader, speakers: Speakers | None
    ) -> None:
        self.reader = reader
        self._diarization = speakers and Diarization(reader, speakers, _in_background)
        self._session = sessions.transcribe(options, AudioFormat((self._diarization or reader).sample_rate))
        self._feeding = asyncio.ensure_future(self._feed())

    async def stop(self) -> None:
        self._session.cancel()
        await asyncio.gather(self._feeding, return_exceptions=True)  # a thread may be reading the upload
        if self._diarization:
            self._diarization.close()

    async def events(self) -> AsyncIterator[TextDelta | Segment | Notice | Transcript | None]:
        """With speakers, segments take the place of the deltas. None stands for a second without news."""
        speakers = self._diarization
        while True:
            try:
                async with asyncio.timeout(_TICK_S):
                    event = await self._session.next_event()
            except TimeoutError:
                yield None
                continue
            if event is None:
                break
            if speakers and isinstance(event, TextDelta | Transcript):
                is_final = isinstance(event, Transcript)
                for segment in speakers.attribution.add(event._words if isinstance(event, TextDelta) else (), is_final):
                    yield segment
                if isinstance(event, Transcript):
                    yield speakers.attribution.transcript(event.language, speakers.recording_s)
            elif isinstance(event, TextDelta | Notice | Transcript):
                yield event
        await asyncio.shield(self._feeding)  # raises what was wrong with the file

    async def result(self) -> tuple[Transcript, list[str]]:
        """With the warnings."""
        events = [event async for event in self.events() if isinstance(event, Transcript | Notice)]
        finals = [event for event in events if isinstance(event, Transcript)]
        if not finals:
            raise ModelError("the transcription ended without a transcript")
        return finals[0], [*self.reader.warnings, *(event.message for event in events if isinstance(event, Notice))]

    async def _feed(self) -> None:
        try:
            if self._diarization:
                await run_in_threadpool(self._prepare, self._diarization)
        except BaseException:
            self._session.cancel()
            raise
        await afeed(self._diarization or self.reader, self._session)

    def _prepare(self, diarization: Diarization) -> None:
        for _ in diarization.prepare():
            self._session.check_open()


def _in_background(function: Callable[..., Any], *arguments: Any) -> Any:
    """Voices are compared in a process of their own, on one thread and at the lowest priority, so calls come first."""
    from joblib.externals import loky

    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
    pool = loky.get_reusable_executor(1, timeout=_IDLE_S, initializer=_serve, initargs=(os.getpid(),), env=one_thread)
    try:
        return pool.submit(function, *arguments).result()
    except loky.BrokenProcessPool:
        raise ModelError("the process that compares voices died; try again") from None


def _serve(server_pid: int) -> None:
    def end_with_server() -> None:
        psutil.Process(server_pid).wait()
        os._exit(0)

    os.nice(19)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the server finishes its files first
    threading.Thread(target=end_with_server, daemon=True).start()

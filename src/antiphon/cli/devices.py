"""The default microphone and loudspeaker, through the `mic` extra."""

import importlib
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from antiphon.audio.resample import Resampler
from antiphon.cli.console import complain
from antiphon.core.errors import InputError
from antiphon.core.events import Audio, Samples

_PACKET_S = 0.04
_NAMES = {"input": "microphone", "output": "loudspeaker"}


class _Device:
    """Made before the models load, so that a missing one costs no wait."""

    def __init__(self, kind: Literal["input", "output"]) -> None:
        self._name = _NAMES[kind]
        try:
            self._library: Any = importlib.import_module("sounddevice")
        except ImportError:
            raise InputError("--mic needs the mic extra: run pip install '.[mic]' in Antiphon's folder") from None
        except OSError:
            raise InputError("--mic needs the PortAudio library: on Debian, apt install libportaudio2") from None
        try:
            self.sample_rate = round(self._library.query_devices(kind=kind)["default_samplerate"])
        except (self._library.PortAudioError, ValueError):
            raise InputError(f"there is no {self._name}: connect one, or choose one in the sound settings") from None

    @contextmanager
    def _opened(self, kind: Any, **settings: Any) -> Iterator[Any]:
        try:
            with kind(samplerate=self.sample_rate, channels=1, dtype="float32", **settings) as stream:
                yield stream
        except self._library.PortAudioError as error:
            raise InputError(f"the {self._name} failed: {error}; check that it is connected and free") from None


class Microphone(_Device):
    def __init__(self) -> None:
        super().__init__("input")

    @contextmanager
    def recording(self) -> Iterator[Iterator[Samples]]:
        with self._opened(self._library.InputStream) as stream:
            yield self._packets(stream)

    def _packets(self, stream: Any) -> Iterator[Samples]:
        warned = False
        while True:
            samples, overflowed = stream.read(round(_PACKET_S * self.sample_rate))
            if overflowed and not warned:
                warned = True
                complain("warning", "some of the microphone's audio was lost, because this machine fell behind")
            yield samples[:, 0]


class Loudspeaker(_Device):
    def __init__(self) -> None:
        super().__init__("output")
        self._lock = threading.Lock()  # the device asks for audio from a thread of its own
        self._queue: deque[Samples] = deque()
        self._resampler: Resampler | None = None
        self._played = 0

    @contextmanager
    def playing(self) -> Iterator[None]:
        with self._opened(self._library.OutputStream, callback=self._fill):
            yield

    def play(self, audio: Audio) -> None:
        self._resampler = self._resampler or Resampler(audio.sample_rate, self.sample_rate)
        samples = self._resampler.process(audio.samples)
        with self._lock:
            self._queue.append(samples)

    def stop(self) -> float | None:
        """Drops what is waiting. Returns the seconds heard since the last stop, or None if that was everything."""
        with self._lock:
            was_cut, played = bool(self._queue), self._played
            self._queue.clear()
            self._resampler, self._played = None, 0
        return played / self.sample_rate if was_cut else None

    def _fill(self, out: Samples, frames: int, *_: object) -> None:
        out.fill(0)
        filled = 0
        with self._lock:
            while self._queue and filled < frames:
                samples = self._queue.popleft()
                taken = samples[: frames - filled]
                out[filled : filled + taken.size, 0] = taken
                filled += taken.size
                if taken.size < samples.size:
                    self._queue.appendleft(samples[taken.size :])
            self._played += filled

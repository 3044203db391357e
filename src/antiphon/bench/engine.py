"""What the engine itself costs, with a model that does nothing. A step is one 80 ms frame of every stream."""

import asyncio
import contextlib
import json
import logging
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import psutil
from websockets.asyncio.client import connect

from antiphon import registry
from antiphon.audio.pcm import to_pcm16
from antiphon.bench.harness import Figures, Plan, percentile, summary
from antiphon.bench.server import serving
from antiphon.core.errors import InputError, ModelError
from antiphon.core.events import Event
from antiphon.core.inputs import DuplexOptions
from antiphon.core.settings import ModelSettings
from antiphon.frontend.admission import Admission
from antiphon.frontend.client import Channel, EngineClient
from antiphon.models.echo.model import FRAME_S, FRAME_SAMPLES, write_checkpoint
from antiphon.server.protocol import to_base64
from antiphon.streaming import profiling
from antiphon.worker.process import Worker

log = logging.getLogger(__name__)

_FRAMES, _WARM_UP = 150, 10
_PATIENCE_S = 60


def run(settings: ModelSettings, streams: int) -> Figures:
    with tempfile.TemporaryDirectory() as scratch:
        plan = Plan(registry.locate(str(write_checkpoint(Path(scratch)))), settings, streams)
        figures = _through_the_worker(plan) | {"model": "engine"}
        with echo_server() as (process, ports):
            for name, packets in (("", 1), ("packets_of_20_ms_", 4)):
                log.info("%d sockets, with packets of %d ms", streams, 1000 * FRAME_S / packets)
                before_s, started = sum(process.cpu_times()[:2]), time.monotonic()
                delays_ms = round_trips_ms(f"ws://127.0.0.1:{ports['HTTP']}", streams, packets)
                cores = (sum(process.cpu_times()[:2]) - before_s) / (time.monotonic() - started)
                figures[f"{name}front_end_cores"] = round(cores, 2)
                figures |= {f"{name}round_trip_ms_p{share}": percentile(delays_ms, share) for share in (50, 99)}
    return figures


class _Tally:
    """Owns every channel, and only counts."""

    def __init__(self) -> None:
        self.awaited, self.complete = 0, threading.Event()

    def on_event(self, channel: Channel, event: Event) -> None:
        channel.acknowledge()
        self.awaited -= 1
        if not self.awaited:
            self.complete.set()

    def on_room(self) -> None:
        """A frame at a time never fills a window."""

    def wait(self) -> None:
        if not self.complete.wait(_PATIENCE_S):
            raise ModelError("the worker did not answer")
        self.complete.clear()


def _through_the_worker(plan: Plan) -> Figures:
    """From the first stream's push to the last one's answer."""
    tally, frame, steps_s = _Tally(), profiling.noise(FRAME_SAMPLES), []
    client = EngineClient(lambda deliver, fail: Worker(deliver, fail, lambda _: None), Admission(allow_slow=True))
    with contextlib.closing(client):
        client.load(plan.model, plan.settings)
        if plan.streams > (info := client.model("duplex")).slots:
            raise InputError(f"--streams can be at most {info.slots}")
        tally.awaited = plan.streams
        channels = [client.open(tally, [("duplex", DuplexOptions())])[0] for _ in range(plan.streams)]
        tally.wait()
        for _ in range(_WARM_UP + _FRAMES):
            frames, tally.awaited = [frame.copy() for _ in channels], plan.streams
            time.sleep(FRAME_S)
            started = time.perf_counter()
            for channel, own in zip(channels, frames, strict=True):
                channel.push(own)
            tally.wait()
            steps_s.append(time.perf_counter() - started)
    return summary(plan, info, steps_s[_WARM_UP:])


@contextlib.contextmanager
def echo_server(*flags: str) -> Iterator[tuple[psutil.Process, dict[str, int]]]:
    """Its front end, and its ports by their protocols."""
    flags += "--asr", "none", "--llm", "none", "--tts", "none", "--allow-slow"
    with (
        tempfile.TemporaryDirectory() as scratch,
        serving(*flags, "--duplex", str(write_checkpoint(Path(scratch)))) as own,
    ):
        yield own


def round_trips_ms(
    url: str, streams: int, packets: int = 1, frames: int = _FRAMES, compression: str | None = None
) -> list[float]:
    """From the last of a frame's `packets` to its echo, for callers who are spread evenly over a frame's time."""

    async def everyone() -> list[list[float]]:
        all_open = asyncio.Barrier(streams)
        return await asyncio.gather(
            *(_call(url, all_open, n / streams, packets, frames, compression) for n in range(streams))
        )

    return [delay for own in asyncio.run(everyone()) for delay in own[_WARM_UP:]]


async def _call(
    url: str, all_open: asyncio.Barrier, phase: float, packets: int, frames: int, compression: str | None
) -> list[float]:
    audio, sent_at = to_base64(to_pcm16(profiling.noise(FRAME_SAMPLES // packets))), []
    packet = json.dumps({"type": "session.input_audio.append", "audio": audio})
    async with connect(f"{url}/v1/live/sessions", compression=compression, max_queue=None, proxy=None) as socket:
        await socket.send(json.dumps({"type": "session.start", "session": {}}))
        if "session.started" not in (answer := str(await socket.recv())):
            raise ModelError(f"a call was refused: {answer}")
        await all_open.wait()

        async def speak() -> None:
            started = time.perf_counter() + phase * FRAME_S
            for number in range((_WARM_UP + frames) * packets):
                await asyncio.sleep(started + number * FRAME_S / packets - time.perf_counter())
                sent_at.append(time.perf_counter())
                await socket.send(packet)

        speaking, delays_ms = asyncio.ensure_future(speak()), []
        for number in range(1, _WARM_UP + frames + 1):
            await socket.recv()
            delays_ms.append(1000 * (time.perf_counter() - sent_at[number * packets - 1]))
        await speaking
    return delays_ms

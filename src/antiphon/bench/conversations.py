"""How many conversations a server admits, beside how many it holds when callers take turns with it in real time."""

import asyncio
import bisect
import contextlib
import itertools
import json
import logging
import random
import re
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import httpx
import numpy as np
import psutil

from antiphon.audio import g711
from antiphon.audio.format import AudioFormat
from antiphon.audio.resample import Resampler
from antiphon.bench.callers import HOST, OnSocket
from antiphon.bench.harness import Figures, Plan, in_ms
from antiphon.bench.server import serving
from antiphon.core.errors import ModelError
from antiphon.core.events import Samples
from antiphon.server.protocol import Json, from_base64, to_base64
from antiphon.verify.corpus import SAMPLE_RATE
from antiphon.verify.wer import word_error_rate

log = logging.getLogger(__name__)

# A caller more adds about 25 ms to the median wait, which a single minute shows only to within about 60 ms.
_TRIAL_S, _AT_ONCE_S, _GIVE_UP_S = 180, 60, 10
_FIRST_TOKEN_S, _WORD_S = 0.2, 0.02  # of the chat endpoint
_THINKING_S = 0.3, 1.5  # between the end of a reply and the caller's next turn
_GAP_S = 0.02  # that a player's buffer hides
_HELD = {"first_audio_ms_p50": 1000, "first_audio_ms_p95": 1600, "gaps_percent": 1, "unanswered": 0}
_MOST = 16  # the transcriber's slots


class Turn(NamedTuple):
    samples: Samples  # up to its last word
    text: str


def run(plan: Plan, turns: Sequence[Turn], replies: Sequence[str]) -> Figures:
    turns = [Turn(Resampler(SAMPLE_RATE, g711.SAMPLE_RATE).process(own, final=True), text) for own, text in turns]
    with _endpoint(replies) as url:
        flags = ["--asr", str(plan.model.path), "--llm", url, "--device", plan.settings.device]
        flags += ["--threads", str(plan.threads), "--weights", plan.settings.precision]
        with serving(*flags) as (server, ports):
            metrics = httpx.get(f"http://{HOST}:{ports['HTTP']}/metrics", trust_env=False).text
            admitted = int(float(re.findall(r'capacity{job="conversation"} (\S+)', metrics)[0]))
            if not admitted:
                return {"model": "cascade", "capacity": 0}
            figures = asyncio.run(_trial(server, ports["HTTP"], admitted, turns))
            at_once = asyncio.run(_trial(server, ports["HTTP"], admitted, turns, is_at_once=True))
        with serving(*flags, "--allow-slow") as (server, ports):
            untried = range(admitted + 1, _MOST + 1) if _holds(figures) else range(1, admitted)
            more_held = bisect.bisect(
                untried, False, key=lambda count: not _holds(asyncio.run(_trial(server, ports["HTTP"], count, turns)))
            )
    counts: Figures = {"model": "cascade", "capacity": admitted, "capacity_by_trial": untried.start - 1 + more_held}
    return counts | figures | {f"at_once_{name}": value for name, value in at_once.items()}


def _holds(figures: Figures) -> bool:
    return all(float(figures[name]) <= most for name, most in _HELD.items())


@dataclass
class _Tally:
    waits_s: list[float] = field(default_factory=list)
    gaps: int = 0
    unanswered: int = 0
    closed: int = 0  # turns on a call that the server had closed
    said: list[str] = field(default_factory=list)  # by each caller
    transcribed: list[str] = field(default_factory=list)


async def _trial(
    server: psutil.Process, port: int, count: int, turns: Sequence[Turn], is_at_once: bool = False
) -> Figures:
    """At once, the callers wait for one another, and then all take the same turn."""
    tally, processes = _Tally(), [server, *server.children(recursive=True)]
    before_s, started = sum(sum(own.cpu_times()[:2]) for own in processes), time.monotonic()

    async def take_turns(together: list[_Caller], number: int) -> None:
        dice, first, said = random.Random(number), number * len(turns) // count, []
        for turn in itertools.islice(itertools.cycle(turns), first, None):
            if time.monotonic() > started + (_AT_ONCE_S if is_at_once else _TRIAL_S):
                break
            await asyncio.sleep(dice.uniform(*_THINKING_S))
            await asyncio.gather(*(caller.take_turn(turn.samples, tally) for caller in together))
            said.append(turn.text)
        tally.said += [" ".join(said)] * len(together)
        tally.transcribed += [" ".join(caller.transcripts) for caller in together]

    async with contextlib.AsyncExitStack() as calls:
        callers = [await calls.enter_async_context(_Caller(port)) for _ in range(count)]
        groups = [callers] if is_at_once else [[caller] for caller in callers]
        await asyncio.gather(*map(take_turns, groups, range(count)))
    cores = (sum(sum(own.cpu_times()[:2]) for own in processes) - before_s) / (time.monotonic() - started)
    if not tally.waits_s:
        raise ModelError("no turn was answered")
    figures: Figures = {f"first_audio_ms_p{share}": round(in_ms(tally.waits_s, share)) for share in (50, 95)}
    figures |= {"replies": len(tally.waits_s), "gaps_percent": round(100 * tally.gaps / len(tally.waits_s), 1)}
    figures |= {
        "unanswered": tally.unanswered,
        "closed": tally.closed,
        "wer_percent": word_error_rate(tally.said, tally.transcribed),
    }
    log.info("%d callers%s: %s", count, " at once" * is_at_once, figures := figures | {"server_cores": round(cores, 2)})
    return figures


class _Caller(OnSocket):
    """OpenAI Realtime in G.711, with transcripts."""

    _format = AudioFormat(g711.SAMPLE_RATE, g711.MU_LAW)

    async def take_turn(self, samples: Samples, tally: _Tally) -> None:
        """A reply that begins in one of the caller's pauses is talked over, and does not count."""
        self.say(samples)
        while self._unsaid.size and not self.ended.is_set():
            await asyncio.sleep(0.005)
        self.heard.clear()
        self.playout.stop(time.monotonic())
        tally.closed += self.ended.is_set()
        try:
            async with asyncio.timeout(_GIVE_UP_S):
                while not self.heard:
                    await asyncio.sleep(0.05)
        except TimeoutError:
            tally.unanswered += 1
            return
        while (self._is_replying and not self.ended.is_set()) or self.playout.runs_dry > time.monotonic():
            await asyncio.sleep(0.05)
        tally.waits_s.append(self.heard[0][0] - self.said_until)
        silences_s = [
            after - at - own.size / self.heard_rate for (at, own), (after, _) in itertools.pairwise(self.heard)
        ]
        tally.gaps += bool(np.any(np.array(silences_s) > _GAP_S))

    async def _open(self) -> None:
        self.transcripts, self._is_replying = list[str](), False
        await self._connect("/v1/realtime", self._on_message)
        line = {"format": {"type": "audio/pcmu"}}
        audio = {"input": line | {"transcription": {"language": "en"}}, "output": line}
        await self.send({"type": "session.update", "session": {"audio": audio}})

    async def _send(self, frame: Samples) -> None:
        await self.send({"type": "input_audio_buffer.append", "audio": to_base64(self._format.encode(frame))})

    def _on_message(self, event: Json) -> None:
        if event["type"] == "response.output_audio.delta":
            self._hear(self._format.decode(from_base64(event["delta"])))
        elif event["type"] in ("response.created", "response.done"):
            self._is_replying = event["type"] == "response.created"
        elif event["type"].endswith("input_audio_transcription.completed"):
            self.transcripts.append(event["transcript"])


@contextlib.contextmanager
def _endpoint(replies: Sequence[str]) -> Iterator[str]:
    """A chat endpoint that gives these replies in turn, at the pace of a fast hosted model."""
    upcoming = itertools.cycle(replies)

    class Handler(BaseHTTPRequestHandler):
        disable_nagle_algorithm = True

        def do_POST(self) -> None:
            self.rfile.read(int(self.headers["content-length"]))
            time.sleep(_FIRST_TOKEN_S)
            with contextlib.suppress(ConnectionError):  # the caller went on talking
                self.send_response(200)
                self.send_header("content-type", "text/event-stream")
                self.end_headers()
                for word in [*re.findall(r"\s*\S+", next(upcoming)), ""]:
                    choice = {"index": 0, "delta": {"content": word}, "finish_reason": None if word else "stop"}
                    self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())
                    time.sleep(_WORD_S)

        def log_message(self, *_: object) -> None:
            pass

    with ThreadingHTTPServer((HOST, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}/v1"
        finally:
            server.shutdown()

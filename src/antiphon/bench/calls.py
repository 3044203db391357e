"""What each way in adds to a call, beside the WebSocket, and what a bad network does to the words."""

import asyncio
import contextlib
import logging
import time
from pathlib import Path

import numpy as np
import psutil

from antiphon.audio import encode, g711
from antiphon.audio.jitter import JitterBuffer
from antiphon.audio.packets import Decoder, G711Decoder, OpusDecoder, OpusEncoder
from antiphon.audio.resample import Resampler
from antiphon.bench import callers
from antiphon.bench.callers import BadNetwork, FarEnd
from antiphon.bench.engine import echo_server
from antiphon.bench.harness import Figures, in_ms
from antiphon.core.errors import ModelError
from antiphon.core.events import Samples
from antiphon.library.engine import Engine
from antiphon.server.calls.line import FRAME_S
from antiphon.verify.corpus import SAMPLE_RATE, load_clips

log = logging.getLogger(__name__)

_WAYS_IN: dict[str, tuple[type[FarEnd], str]] = {
    "websocket": (callers.SocketCaller, "HTTP"),
    "webrtc": (callers.WebRtcCaller, "HTTP"),
    "twilio": (callers.TwilioCaller, "HTTP"),
    "audiosocket": (callers.AudioSocketCaller, "AudioSocket"),
    "sip": (callers.SipCaller, "SIP"),
}
_BURSTS, _WARM_UP, _BURST_S, _PAUSE_S = 16, 6, 0.5, 0.52
_LEVEL = 0.2


def run(streams: int, speech: Path | None) -> Figures:
    figures: Figures = {"model": "calls", "streams": streams}
    with echo_server("--sip-port", "0", "--audiosocket-port", "0") as (process, ports):
        for name, (kind, port) in _WAYS_IN.items():
            log.info("%d calls by %s", streams, name)
            delays_s, cores = asyncio.run(_measure([kind(ports[port]) for _ in range(streams)], process))
            figures |= {f"{name}_round_trip_ms_p{share}": in_ms(delays_s, share) for share in (50, 95)}
            figures[f"{name}_cores_per_call"] = round(cores / streams, 3)
    return figures | _word_error_rates(speech)


async def _measure(everyone: list[FarEnd], server: psutil.Process) -> tuple[list[float], float]:
    """The model returns what it hears, so a burst of noise comes back after the whole way's delay."""
    async with contextlib.AsyncExitStack() as calls:
        for caller in everyone:
            await calls.enter_async_context(caller)
        await asyncio.gather(*(_bursts(caller, _WARM_UP) for caller in everyone))
        before_s, started = sum(server.cpu_times()[:2]), time.monotonic()
        delays_s = await asyncio.gather(*(_bursts(caller, _BURSTS) for caller in everyone))
        cores = (sum(server.cpu_times()[:2]) - before_s) / (time.monotonic() - started)
    if len(found := [delay_s for own in delays_s for delay_s in own]) < _BURSTS * len(everyone):
        raise ModelError(f"only {len(found)} of {_BURSTS * len(everyone)} sounds came back")
    return found, cores


async def _bursts(caller: FarEnd, count: int) -> list[float]:
    dice, delays_s = np.random.default_rng(), []
    for _ in range(count):
        noise = dice.uniform(-_LEVEL, _LEVEL, round(_BURST_S * g711.SAMPLE_RATE)).astype(np.float32)
        caller.say(Resampler(g711.SAMPLE_RATE, caller.said_rate).process(noise, final=True))
        caller.heard.clear()
        await asyncio.sleep(_BURST_S + _PAUSE_S)
        loud = ((at, np.flatnonzero(np.abs(samples) > _LEVEL / 2)) for at, samples in caller.heard)
        onsets = [at + own[0] / caller.heard_rate for at, own in loud if own.size]
        delays_s += [onset - (caller.said_until - _BURST_S + FRAME_S) for onset in onsets[:1]]
    return delays_s


def _word_error_rates(speech: Path | None) -> Figures:
    from antiphon.verify.wer import word_error_rate

    clips, figures = load_clips(speech), Figures()
    with Engine() as engine:
        for codec in ("g711", "opus"):
            for name, network in {"clean": BadNetwork(0, 0), "bad_network": BadNetwork()}.items():
                log.info("%s, %s", codec, name)
                heard = (carried(clip.samples, codec, network) for clip in clips)
                texts = [engine.transcribe(encode.encode([own], "wav", rate)).text for own, rate in heard]
                figures[f"{codec}_{name}_wer"] = word_error_rate([clip.text for clip in clips], texts)
    return figures


def carried(samples: Samples, codec: str, network: BadNetwork) -> tuple[Samples, int]:
    """As the server gets them, and their rate."""
    decoder: Decoder = OpusDecoder() if codec == "opus" else G711Decoder(g711.MU_LAW)
    rate = SAMPLE_RATE if codec == "opus" else g711.SAMPLE_RATE
    samples, size, opus = (
        Resampler(SAMPLE_RATE, rate).process(samples, final=True),
        round(FRAME_S * rate),
        OpusEncoder(rate),
    )
    frames = np.pad(samples, (0, rate + -samples.size % size)).reshape(-1, size)
    payloads = [bytes(opus.encode(frame)) if codec == "opus" else g711.MU_LAW.encode(frame) for frame in frames]
    delays_s = [network.delay_s() for _ in payloads]
    arrivals = sorted((number * FRAME_S + own, number) for number, own in enumerate(delays_s) if own is not None)
    jitter, step = JitterBuffer(decoder), round(FRAME_S * decoder.sample_rate)
    return np.concatenate([jitter.put(number * step, payloads[number]) for _, number in arrivals]), decoder.sample_rate

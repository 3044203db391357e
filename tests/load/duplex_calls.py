"""A Moshi server at full size is given all the calls that it admits, and one more: make load-duplex-calls

The weights are random. Moshi's windows fill in four minutes, and its steps take longest from then on.
"""

import argparse
import asyncio
import json
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from support.server import Server
from websockets.asyncio.client import connect

from antiphon.audio.pcm import to_pcm16
from antiphon.bench.synthetic import located
from antiphon.core.settings import ModelSettings
from antiphon.kernels.cuda.devices import device_name
from antiphon.models.mimi.config import FRAME_S, FRAME_SAMPLES
from antiphon.server.protocol import to_base64
from antiphon.streaming import profiling

PACKETS = 4  # of 20 ms in a frame
CALLER_PROCESSES, START_S = 4, 10


async def call(url, started, frames):
    """For each frame that came, how long after its input was whole. None if the call was refused."""
    audio = to_base64(to_pcm16(profiling.noise(FRAME_SAMPLES // PACKETS)))
    packet = json.dumps({"type": "session.input_audio.append", "audio": audio})
    async with connect(url, compression=None, max_queue=None, proxy=None) as socket:
        await socket.send(json.dumps({"type": "session.start", "session": {}}))
        if json.loads(await socket.recv())["type"] != "session.started":
            return None

        async def speak():
            for number in range(1, frames * PACKETS + 1):
                await asyncio.sleep(started + number * FRAME_S / PACKETS - time.time())
                await socket.send(packet)

        speaking, delays_s = asyncio.ensure_future(speak()), []
        while len(delays_s) < frames:
            event = json.loads(await socket.recv())
            if event["type"] == "error":
                break
            if event["type"] == "session.output_audio.delta":
                delays_s.append(time.time() - started - (len(delays_s) + 1) * FRAME_S)
        speaking.cancel()
    return delays_s


def calls(url, frames, starts):
    async def everyone():
        return await asyncio.gather(*(call(url, started, frames) for started in starts))

    return asyncio.run(everyone())


def main(model, device, kv, seconds):
    frames, flags = round(seconds / FRAME_S), ("--asr", "none", "--llm", "none", "--tts", "none", "--device", device)
    with (
        located(model, model == "moshiko", ModelSettings(device_name(device), kv=kv)) as found,
        Server(*flags, "--duplex", found.path, "--kv", kv, measured=True) as server,
        ProcessPoolExecutor(CALLER_PROCESSES) as pool,
    ):
        capacity = int(server.metric("capacity", job="duplex"))
        starts = time.time() + START_S + np.random.default_rng(0).uniform(0, FRAME_S, capacity + 1)
        shares = np.array_split(starts, CALLER_PROCESSES)
        done = pool.map(partial(calls, server.socket_url("/v1/live/sessions"), frames), shares)
        admitted = [own for share in done for own in share if own is not None]
    whole = np.array([own for own in admitted if len(own) == frames])  # [calls, frames]
    print(f"a capacity of {capacity}: {len(admitted)} calls admitted, {len(whole)} finished")
    for title, delays_s in (("all frames", whole), ("the last tenth", whole[:, -frames // 10 :])):
        median, p99, most = 1000 * np.percentile(delays_s, [50, 99, 100])
        print(f"{title}: answered after a median {median:.0f} ms, p99 {p99:.0f} ms, at most {most:.0f} ms")
    # A frame waits for the step that is under way, and then for its own.
    return len(whole) == len(admitted) == capacity and np.percentile(whole, 99) < 2 * FRAME_S


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="moshiko", help="or a checkpoint's folder")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--kv", default="int8")
    parser.add_argument("--seconds", type=float, default=270, help="of each call")
    sys.exit(not main(**vars(parser.parse_args())))

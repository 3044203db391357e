"""For tests that talk to a server in real time."""

import asyncio
import contextlib
import functools
import json
import math
import time

import numpy as np
from websockets.asyncio.client import connect

from support.sound import silence, wav


def in_loop(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        return asyncio.run(test(*args, **kwargs))

    return run


async def until(condition, timeout_s=60):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.02)
    return result


def sound_of(caller):
    """With a pause between replies, which a provider is sent no silence for."""
    pieces, end = [silence(0.3, caller.heard_rate)], math.inf
    for at, samples in caller.heard:
        pieces += [silence(float(at - end > 0.3), caller.heard_rate), samples]
        end = at + samples.size / caller.heard_rate
    return np.concatenate(pieces)


def loud_s(caller):
    return sum(samples.size for _, samples in caller.heard if np.abs(samples).max(initial=0) > 0.02) / caller.heard_rate


def text_heard(engine, caller):
    return engine.transcribe(wav(sound_of(caller), caller.heard_rate)).text


def open_calls(server):
    return server.http.get("/v1/realtime/calls", headers={"authorization": f"Bearer {server.api_key}"}).json()["data"]


class Sideband:
    def __init__(self, socket, call):
        self.socket, self.call, self.events = socket, call, []

    def of_type(self, kind):
        return [event for event in self.events if event["type"] == kind]

    async def next(self, kind):
        """The first of its kind that has not been returned before."""
        event = await until(lambda: next((own for own in self.of_type(kind) if "taken" not in own), None))
        event["taken"] = True
        return event

    async def send(self, kind, **fields):
        await self.socket.send(json.dumps({"type": kind, **fields}))

    async def write(self, text):
        item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
        await self.send("conversation.item.create", item=item)
        await self.send("response.create")


@contextlib.asynccontextmanager
async def sideband(server):
    """Of the server's one call."""
    [call] = await until(lambda: open_calls(server))
    url, key = server.socket_url(f"/v1/realtime?call_id={call['id']}"), {"authorization": f"Bearer {server.api_key}"}
    async with connect(url, additional_headers=key) as socket:
        band = Sideband(socket, call)

        async def read():
            with contextlib.suppress(Exception):
                async for message in socket:
                    band.events.append(json.loads(message))

        reading = asyncio.create_task(read())
        await band.next("session.created")
        yield band
        reading.cancel()

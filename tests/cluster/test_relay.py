"""A socket's frames between a proxy and a replica, with a stand-in for Ray between them."""

import asyncio
import contextlib

import pytest

from antiphon.cluster import proxy, relay

FRAMES = [{"text": "héllo"}, {"bytes": b"\0\xff" * 200_000}, {"text": ""}, {"bytes": b""}]
ACCEPT, CLOSE = {"type": "websocket.accept"}, {"type": "websocket.close", "code": 1008}
LEFT = {"type": "websocket.disconnect", "code": 1001}


@pytest.fixture(autouse=True)
def _running(monkeypatch):
    monkeypatch.setattr(proxy.known, "running", 1)


def call(app, said, host="127.0.0.1", before=None):
    """What the client was sent, and the kinds of message that went through Ray."""
    told, through_ray = [], []

    async def ray(scope, receive, send):
        inbox = asyncio.Queue()

        async def read():
            while LEFT["type"] not in through_ray:
                through_ray.append((message := await receive())["type"])
                inbox.put_nowait(message)

        async def write(message):
            through_ray.append(message["type"])
            await send(message)

        reading = asyncio.ensure_future(read())
        if before:
            await before(scope)
        with contextlib.suppress(ChildProcessError):
            await relay.run_relayed(app, scope, inbox.get, write, 5)
        reading.cancel()

    async def run():
        unread = asyncio.Queue()
        unread.put_nowait({"type": "websocket.connect"})

        async def send(message):
            await asyncio.sleep(0.001)  # it is slower than the replica
            told.append(message)
            for own in said if message == ACCEPT else ():
                unread.put_nowait({"type": "websocket.receive", **own})

        scope = {"type": "websocket", "path": "/v1/duplex", "query_string": b"", "headers": [], "subprotocols": []}
        await asyncio.wait_for(proxy.ProxyErrors(ray, host)(scope, unread.get, send), 4)

    asyncio.run(run())
    return told, through_ray


async def echo(scope, receive, send):
    await receive()
    await send(dict(ACCEPT))
    for _ in FRAMES:
        await send({**await receive(), "type": "websocket.send"})
    await send(CLOSE)


ECHOED = [ACCEPT, *({"type": "websocket.send", **frame} for frame in FRAMES), CLOSE]


def test_frames_go_past_ray_and_all_arrive_before_the_close():
    assert call(echo, FRAMES) == (ECHOED, ["websocket.connect", "websocket.accept", "websocket.close"])


def test_a_replica_hears_every_frame_before_it_hears_that_the_client_left():
    heard = []

    async def listen(scope, receive, send):
        await receive()
        await send(dict(ACCEPT))
        while LEFT not in heard:
            heard.append(await receive())

    call(listen, [*FRAMES, LEFT])
    assert heard == [*({"type": "websocket.receive", **frame} for frame in FRAMES), LEFT]


def test_a_replica_that_dies_on_the_relay_is_reported():
    async def die(scope, receive, send):
        await receive()
        await send(dict(ACCEPT))
        await receive()
        raise ChildProcessError

    told, _ = call(die, FRAMES)
    assert "has ended" in told[-2]["text"]
    assert told[-1]["code"] == 1011


def test_a_refused_handshake_does_not_wait_for_the_relay():
    async def refuse(scope, receive, send):
        await send(CLOSE)

    assert call(refuse, [])[0] == [CLOSE]


async def wrong_ticket(scope):
    scope[relay.KEY] = *scope[relay.KEY][:2], bytes(32)


async def used_ticket(scope):
    (await relay._call_back(*scope[relay.KEY])).abort()


@pytest.mark.parametrize("how", [{"host": None}, {"before": wrong_ticket}, {"before": used_ticket}])
def test_without_a_good_ticket_there_is_no_relay_and_ray_carries_the_frames(how):
    told, through_ray = call(echo, FRAMES, **how)
    assert told == ECHOED
    assert through_ray.count("websocket.send") == through_ray.count("websocket.receive") == len(FRAMES)

"""What runs in Ray's proxies, without Ray running."""

import asyncio
import json
import pickle
from types import SimpleNamespace

import pytest

from antiphon.cluster import proxy, router

VLLM_OPENING = json.dumps({"type": "session.update", "model": "whisper-1"})


def scope_of(url):
    path, _, query = url.partition("?")
    return {"type": "websocket", "path": path, "query_string": query.encode(), "headers": [], "subprotocols": []}


class Replica:
    def __init__(self, name, **room):
        self.replica_id, self.routing_stats = router.ReplicaID(name, None), {"room": room, "requests": 0}


def new_router():
    chooser = object.__new__(router.RoomRouter)
    chooser._leaving, chooser._sent, chooser._open_requests = {}, {}, lambda _: asyncio.sleep(0, 0)
    return chooser


def choose(chooser, replicas, url, number=0):
    request = SimpleNamespace(
        args=[pickle.dumps(SimpleNamespace(asgi_scope=scope_of(url)))],
        metadata=SimpleNamespace(internal_request_id=number),
        routing_context=SimpleNamespace(),
    )
    return asyncio.run(chooser.choose_replicas(replicas, request))[0][0].replica_id.unique_id


@pytest.mark.parametrize(
    ("url", "job"),
    [
        ("/v1/realtime", "conversation"),
        ("/v1/realtime?duplex=0", "conversation"),
        ("/v1/realtime?duplex=1", "duplex"),
        ("/v1/realtime?intent=transcription", "transcription"),
        ("/v1/audio/speech/stream", "speech"),
        ("/api/chat", "duplex"),
    ],
)
def test_a_call_goes_where_there_is_room_for_its_own_job(url, job):
    jobs = "conversation", "duplex", "transcription", "speech"
    replicas = [Replica(own, **{**dict.fromkeys(jobs, 1), own: 5}) for own in jobs]
    assert choose(new_router(), replicas, url) == job


@pytest.mark.parametrize("name", ["first", "second"])
def test_a_sideband_goes_to_the_replica_that_holds_its_call(name):
    replicas = [Replica("first", conversation=0), Replica("second", conversation=0), Replica("idle", conversation=9)]
    assert choose(new_router(), replicas, f"/v1/realtime?call_id=rtc_{name}.12ab") == name


@pytest.mark.parametrize(("room", "chosen"), [(1, "prompt"), (0, "slow")])
def test_a_replica_that_is_slow_to_answer_is_tried_before_one_that_is_full(room, chosen):
    chooser, replicas = new_router(), [Replica("prompt", conversation=room), Replica("slow", conversation=5)]
    chooser._open_requests = lambda replica: asyncio.sleep(0, float("inf") if replica is replicas[1] else 0)
    assert choose(chooser, replicas, "/v1/realtime") == chosen


def test_a_proxy_with_one_replica_forgets_old_requests(monkeypatch):
    chooser, now = new_router(), [0]
    monkeypatch.setattr(router, "time", SimpleNamespace(monotonic=lambda: now[0]))
    for now[0] in range(50):
        choose(chooser, [Replica("only")], "/v1/realtime", now[0])
    assert list(chooser._sent) == [48, 49]


def last_words(url, opening=None):
    """With an opening, the replica takes it and dies. Without, there is none."""
    sent = []

    async def replica(scope, receive, send):
        await send({"type": "websocket.accept"})
        await receive()

    async def send(message):
        sent.append(message)

    asyncio.run(
        proxy.ProxyErrors(replica)(
            scope_of(url), lambda: asyncio.sleep(0, {"type": "websocket.receive", "text": opening}), send
        )
    )
    return sent[-2].get("bytes") or json.loads(sent[-2]["text"])


def test_a_missing_replica_is_reported_in_each_protocols_own_format():
    assert last_words("/v1/realtime")["error"]["code"] == "server_busy"
    assert last_words("/v1/audio/speech/stream")["code"] == "server_busy"
    assert last_words("/v1/duplex")["error"]["code"] == "resource_exhausted"
    assert last_words("/v1/realtime?duplex=1")["error"]["code"] == "resource_exhausted"
    assert "client_event_id" in last_words("/v1/live/sessions")
    assert last_words("/api/chat").startswith(b"\5no replica")


def test_a_dead_replica_is_reported_in_the_dialect_that_the_client_opened_with(monkeypatch):
    monkeypatch.setattr(proxy.known, "running", 1)
    assert "has ended" in last_words("/v1/realtime", VLLM_OPENING)["error"]
    assert "has ended" in last_words("/v1/realtime", "{}")["error"]["message"]

"""Two replicas with room for one call each, on one node or on two. The tests run in order, on one cluster."""

import contextlib
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import grpc
import psutil
import pytest
import yaml
from support.isolation import is_isolated
from support.relay import Relay
from support.server import Server, wait_for
from support.sockets import DUPLEX, OPENINGS, append, last_words, opened, until
from support.sound import STORY, babble, pieces, wav
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

import antiphon
from antiphon.models.echo.model import write_checkpoint

assert is_isolated(), "run this through test_ray.py"
NODES, PORT, KEY = int(os.environ.get("NODES", 1)), 8000, "sesame"
BEARER = {"authorization": f"Bearer {KEY}"}
PACKETS = [append(packet) for packet in pieces(babble(STORY[:24], 24_000), 1920)]
BIN = Path(sys.executable).parent


@pytest.fixture(scope="module")
def flags(voxtral, voxcpm, moshi, tmp_path_factory):
    models = "--asr", voxtral, "--tts", voxcpm, "--duplex", moshi, "--llm", "none", "--weights", "f32"
    voices = "--voices-dir", tmp_path_factory.mktemp("voices")
    return *models, *voices, "--threads", 1, "--max-streams", 1, "--limit", "backlog_bytes=3000000"


@pytest.fixture(scope="module")
def nodes():
    if NODES == 1:
        yield ()
        return
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=os.urandom(32).hex())  # for the nodes and the server
    common = "--num-cpus=1", "--object-store-memory=200000000", "--disable-usage-stats"
    head = "--head", "--port=6379", "--node-ip-address=127.0.0.2"
    second = "--address=127.0.0.2:6379", "--node-ip-address=127.0.0.3", "--dashboard-agent-listen-port=0"
    for own in (head, second):
        subprocess.run([BIN / "ray", "start", *own, *common], check=True)
    yield "--ray-address", "127.0.0.2:6379", "--port", PORT


@pytest.fixture(scope="module")
def alone(flags):
    """What a single server answers."""
    with Server(*flags, api_key=KEY) as server:
        return {"routes": every_route(server), "call": Call(server).finish()}


@pytest.fixture(scope="module")
def _cluster(flags, nodes, alone):
    server = Server(
        *flags, *nodes, "--replicas", 2, "--limit", "drain_s=60", "--log-level", "debug", api_key=KEY, may_complain=True
    )
    with server:
        yield server


@pytest.fixture
def cluster(_cluster):
    wait_for(lambda: _cluster.metric("capacity", job="duplex") == 2 and not _cluster.metric("streams_live"), 200)
    time.sleep(1.5)  # for the replicas' reports to reach the routers
    return _cluster


class Call:
    """A duplex call that has sent the first half of its audio."""

    def __init__(self, link):
        self.connection = antiphon.Connection(link.socket_url(DUPLEX), api_key=KEY)
        self.replica = self.connection._terms["token"].rpartition(".")[0]
        self.events = []
        for event in (OPENINGS["omni"][1], *PACKETS[:5]):
            self.connection.send(event)
        while not any(delta for _, delta in self.events):
            self._take(self.connection.receive(60))

    def finish(self):
        with self.connection:
            for event in (*PACKETS[5:], {"type": "session.close"}):
                self.connection.send(event)
            for event in self.connection:
                self._take(event)
        return self.events

    def _take(self, event):
        self.events.append((event["type"], event.get("delta")))


def speech(server, **fields):
    asked = {"input": "Hello.", "voice": "default", "seed": 1, "steps": 2, "response_format": "wav"}
    return server.http.post("/v1/audio/speech", json=asked | fields, headers=BEARER)


def every_route(server):
    upload = {"file": wav(babble(STORY[:30]))}
    answers = [
        server.http.get("/"),
        server.http.get("/static/main.js"),
        server.http.get("/v1/models"),
        server.http.get("/v1/audio/voices", headers=BEARER),
        server.http.post("/v1/audio/transcriptions", files=upload, headers=BEARER),
        server.http.post("/v1/audio/transcriptions", files=upload, data={"stream": "true"}, headers=BEARER),
        server.http.post("/v1/audio/translations", files=upload, headers=BEARER),
        speech(server),
        speech(server, response_format="pcm"),
    ]
    greetings = {}
    for protocol in OPENINGS:
        with opened(server, protocol, additional_headers=BEARER) as link:
            for event in [{"type": "input.text", "text": "Hi."}, {"type": "input.done"}] * (protocol == "speech"):
                link.send(json.dumps(event))
            first = link.recv(60)
            greetings[protocol] = first if isinstance(first, bytes) else json.loads(first)["type"]
        wait_for(lambda: not server.metric("streams_live"))
    with pytest.raises(InvalidStatus, match="401"):
        connect(server.socket_url(DUPLEX))
    return [(answer.status_code, answer.content) for answer in answers], greetings


def replica_processes():
    return [p for p in psutil.process_iter(["cmdline"]) if ":Replica" in " ".join(p.info["cmdline"] or ())]


def test_every_route_answers_as_on_a_single_server(cluster, alone):
    answers, greetings = alone["routes"]
    assert [status for status, _ in answers] == [200, 200, 401, 200, 200, 200, 400, 200, 200]
    assert "error" not in greetings.values()
    assert every_route(cluster) == alone["routes"]
    wait_for(lambda: '"level": "debug"' in cluster.log)  # from a replica


@pytest.mark.skipif(NODES > 1, reason="the cluster was started apart")
def test_a_local_rays_ports_are_on_loopback_or_need_its_token(cluster):
    listening = [link.laddr for link in psutil.net_connections() if link.status == "LISTEN"]
    exposed = [port for address, port in listening if not address.endswith("127.0.0.1")]
    assert len(exposed) == 3  # one in each replica, and one beside the voices
    for port in exposed:
        with grpc.insecure_channel(f"127.0.0.1:{port}") as channel, pytest.raises(grpc.RpcError) as refusal:
            channel.unary_unary("/ray.serve.ASGIService/HandleRequest")(b"", timeout=30)
        assert refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED


def test_calls_that_come_together_spread_and_the_next_is_refused_at_once(cluster, alone):
    with ThreadPoolExecutor(2) as pool:
        calls = list(pool.map(Call, [cluster] * 2))
    assert calls[0].replica != calls[1].replica
    assert len({process.ppid() for process in replica_processes()}) == NODES
    with pytest.raises(antiphon.BusyError, match="limit of 1 live"):
        Call(cluster)
    refused = speech(cluster, response_format="pcm")
    assert (refused.status_code, refused.json()["error"]["code"]) == (503, "server_busy")
    for call in calls:
        wait_for(lambda own=call: cluster.metric("streams_live", replica=own.replica) == 1)
    assert "Ray carries this call" not in cluster.log
    assert len(set(alone["call"])) > 10
    assert [call.finish() for call in calls] == [alone["call"]] * 2


def test_a_call_resumes_on_the_replica_that_holds_it(cluster, alone):
    with Relay(cluster) as relay:
        call = Call(relay)
        for _ in range(4):  # the other replica has the room, so chance would not pass
            links = relay.links
            relay.cut()
            wait_for(lambda before=links: relay.links > before)
            time.sleep(0.3)
        assert call.finish() == alone["call"]


def test_a_client_secret_and_a_saved_voice_work_on_every_replica(cluster):
    secret = cluster.http.post("/v1/realtime/client_secrets", headers=BEARER).json()["value"]
    clip = {"audio_sample": wav(babble(STORY[:20]))}
    for status in (200, 409):
        assert (
            cluster.http.post("/v1/audio/voices", files=clip, data={"name": "Ada"}, headers=BEARER).status_code
            == status
        )
    spoken = []
    with contextlib.ExitStack() as stack:
        url, protocols = cluster.socket_url("/v1/realtime"), ["realtime", f"openai-insecure-api-key.{secret}"]
        links = [stack.enter_context(connect(url, subprotocols=protocols)) for _ in range(2)]
        assert [json.loads(link.recv(60))["type"] for link in links] == ["session.created"] * 2
        for number in range(2):  # with one call left, speech goes to the other replica
            # The metrics are up to 2 s old, so the 1 below could otherwise be from before the last call came.
            wait_for(lambda: cluster.metric("streams_live") == 2)
            links[number].close()
            wait_for(lambda: cluster.metric("streams_live") == 1)
            spoken.append(speech(cluster, voice="Ada", response_format="pcm"))
            links[number] = stack.enter_context(connect(url, subprotocols=protocols))
            until(links[number], "session.created")
    assert [answer.status_code for answer in spoken] == [200, 200]
    assert spoken[0].content == spoken[1].content != speech(cluster).content[44:]
    assert cluster.http.delete("/v1/audio/voices/Ada", headers=BEARER).status_code == 200
    assert {speech(cluster, voice="Ada").status_code for _ in range(4)} == {400}


def test_a_client_that_sends_far_ahead_is_told_and_closed(cluster):
    with opened(cluster, "omni", additional_headers=BEARER) as link:
        with contextlib.suppress(Exception):
            for _ in range(200):
                link.send(json.dumps(append(babble(STORY[:6], 24_000).repeat(8))))
        said, code = last_words(link)
    assert (json.loads(said)["error"]["code"], code) == ("too_large", 1008)


def test_a_killed_replica_ends_only_its_own_call_and_is_replaced(cluster, alone):
    calls, outcomes = [Call(cluster), Call(cluster)], []
    replica_processes()[0].kill()
    for call in calls:
        try:
            outcomes.append(call.finish())
        except antiphon.ModelError as error:
            outcomes.append(str(error))
            dead = call.replica
    assert alone["call"] in outcomes
    assert "the replica that held this call has ended; connect again" in outcomes
    wait_for(
        lambda: not cluster.metric("capacity", replica=dead) and cluster.metric("capacity", job="duplex") == 2, 200
    )


def test_stopping_lets_calls_finish_and_refuses_new_ones(cluster, alone):
    call = Call(cluster)
    cluster.process.terminate()
    wait_for(lambda: cluster.http.get("/health").status_code == 503)
    with pytest.raises(antiphon.BusyError, match="no replica is running"):
        Call(cluster)
    assert call.finish() == alone["call"]
    assert cluster.process.wait(60) == 0


@pytest.mark.skipif(NODES == 1, reason="`serve deploy` needs a cluster that was started apart")
@pytest.mark.timeout(600)
def test_the_example_config_scales_with_its_calls_and_an_update_loses_none(tmp_path, nodes):
    config = yaml.safe_load((Path(__file__).parents[3] / "examples" / "ray_serve.yaml").read_text())
    config["http_options"]["host"] = "127.0.0.1"
    args = config["applications"][0]["args"]
    args |= {"asr": "none", "llm": "none", "tts": "none", "duplex": str(write_checkpoint(tmp_path)), "api_key": KEY}
    args |= {"replicas": 1, "max_replicas": 2, "threads": 1, "max_streams": 1, "allow_slow": True}

    def deploy():
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
        subprocess.run([BIN / "serve", "deploy", tmp_path / "config.yaml"], check=True, capture_output=True)

    def call_when_there_is_room():
        with contextlib.suppress(antiphon.AntiphonError):
            return Call(relay)
        time.sleep(1)

    subprocess.run([BIN / "serve", "shutdown", "--yes"], check=True, capture_output=True)
    deploy()
    with Relay(SimpleNamespace(url=f"http://127.0.0.1:{PORT}")) as relay:
        expected = wait_for(call_when_there_is_room, 200).finish()
        calls = [wait_for(call_when_there_is_room, 200) for _ in range(2)]  # the second needs a second replica
        assert calls[0].replica != calls[1].replica
        args["limit"] = ["idle_s=200"]
        deploy()
        wait_for(lambda: b"STOPPING" in subprocess.run([BIN / "serve", "status"], capture_output=True).stdout, 100)
        time.sleep(25)  # longer than Ray would wait by default
        relay.cut()
        assert [call.finish() for call in calls] == [expected] * 2
        assert wait_for(call_when_there_is_room, 200).finish() == expected

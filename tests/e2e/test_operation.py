import contextlib
import json

import httpx
import psutil
import pytest
from support.realtime import call
from support.server import Server, wait_for
from support.sockets import last_words, opened, until
from support.sound import FRANCE, wav
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect


def socket_url(server):
    return f"ws{server.url[4:]}/v1/realtime"


def test_a_full_server_refuses_at_once_and_recovers(server):
    server.wait_until_idle()
    with contextlib.ExitStack() as calls:
        for number in range(16):
            calls.enter_context(call(server, transcription=number >= 8))
        with connect(socket_url(server)) as socket:
            assert json.loads(socket.recv())["error"]["code"] == "server_busy"
            with pytest.raises(ConnectionClosedError, match="1013"):
                socket.recv()
        response = server.http.post("/v1/audio/transcriptions", files={"file": wav([0.0] * 100)})
        assert (response.status_code, response.headers["retry-after"]) == (503, "1")
    server.wait_until_idle()


def test_a_dead_worker_fails_its_callers_and_its_successor_takes_an_upload_that_was_arriving(say):
    with Server("--llm", "none", "--tts", "none") as server:
        form = httpx.Request("POST", server.url, files={"file": wav(say(FRANCE))})

        def arriving_meanwhile():
            yield form.read()[:1000]
            with call(server) as caller:
                server.processes()[1].kill()
                assert "process ended" in caller.receive()["error"]["message"]
            assert server.http.get("/health").status_code == 503
            yield form.read()[1000:]

        upload = server.http.post("/v1/audio/transcriptions", content=arriving_meanwhile(), headers=form.headers)
        assert (upload.json()["text"], server.http.get("/health").status_code) == (FRANCE, 200)
        assert server.http.post("/v1/audio/transcriptions", files={"file": wav(say(FRANCE))}).json()["text"] == FRANCE


def test_the_worker_does_not_outlive_a_killed_server():
    server = Server("--asr", "none", "--llm", "none").__enter__()
    worker, phonemiser = server.processes()[1:]
    server.process.kill()
    server.process.wait()

    def gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert wait_for(lambda: gone(worker) and gone(phonemiser))


def test_a_key_guards_every_route_but_health(agent):
    for headers, status in [
        ({}, 401),
        ({"authorization": "Bearer wrong"}, 401),
        ({"authorization": "Bearer sesame"}, 200),
    ]:
        assert agent.http.get("/v1/models", headers=headers).status_code == status
    with pytest.raises(InvalidStatus, match="401"), connect(socket_url(agent)):
        pass
    with connect(socket_url(agent), subprotocols=["realtime", "openai-insecure-api-key.sesame"]) as socket:
        assert (socket.subprotocol, json.loads(socket.recv())["type"]) == ("realtime", "session.created")
    assert "sesame" not in agent.log


@pytest.mark.slow
def test_the_server_states_its_capacity_and_refuses_the_next_caller_in_each_protocol(steady_voice):
    with Server(
        "--asr", "whisper-tiny", "--llm", "none", "--tts", steady_voice(), "--max-streams", 1, measured=True
    ) as server:
        assert "room for live streams of one kind: transcription 1, speech 1" in server.log
        assert server.metric("capacity", job="transcription") == 1
        with opened(server, "speech") as first:
            for speed in (1.1, 1.2):  # each takes the place of the last
                first.send(json.dumps({"type": "session.config", "speed": speed}))
            first.send(json.dumps({"type": "input.done"}))
            assert len(until(first, "session.done")) == 1
            assert server.metric("load") > 0
            for protocol in ("realtime", "vllm", "speech"):
                with opened(server, protocol) as refused:
                    words, code = last_words(refused)
                assert ("server_busy" in words, "limit of 1 live" in words, code) == (True, True, 1013)
            streamed = server.http.post("/v1/audio/speech", json={"input": "Hello."})
            assert (streamed.status_code, streamed.headers["retry-after"]) == (503, "1")
            file = server.http.post("/v1/audio/speech", json={"input": "Good morning.", "response_format": "wav"})
            assert "morning" in server.http.post("/v1/audio/transcriptions", files={"file": file.content}).text
        server.wait_until_idle()
        assert (server.metric("load"), server.metric("streams_refused_total")) == (0, 4)

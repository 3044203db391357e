import contextlib
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import psutil
import pytest
from support.relay import Relay
from support.server import Server, wait_for
from support.sockets import OPENINGS, TRANSCRIPTION, append, last_words, opened, until
from support.sound import FRANCE, STORY, babble, silence, wav
from websockets.exceptions import ConnectionClosed

import antiphon
from antiphon.core.settings import ModelSettings
from antiphon.worker import host

slow = pytest.mark.slow
FINAL = "conversation.item.input_audio_transcription.completed"


def health(server):
    response = server.http.get("/health")
    assert (response.status_code == 200) == (response.json()["status"] == "ok")
    return response.json()["status"]


def finish_a_turn(call):
    for event in (append(babble(FRANCE, 24_000)), {"type": "input_audio_buffer.commit"}):
        call.send(json.dumps(event))
    assert until(call, FINAL)


@contextlib.contextmanager
def every_protocol(server):
    with contextlib.ExitStack() as stack:
        calls = {protocol: stack.enter_context(opened(server, protocol)) for protocol in OPENINGS}
        calls["speech"].send(json.dumps({"type": "input.text", "text": STORY * 50}))
        calls["speech"].send(json.dumps({"type": "input.done"}))
        wait_for(lambda: server.streams() == {"asr": 2, "tts": 1, "duplex": 3})
        yield calls


def test_a_lane_that_is_stuck_in_a_step_stops_the_pulse(monkeypatch):
    entered, release = threading.Event(), threading.Event()
    model = SimpleNamespace(info=SimpleNamespace(key="m", own_lane=False), warm_up=lambda: None)
    monkeypatch.setattr(host.registry, "load", lambda *_: model)
    monkeypatch.setattr(host.Scheduler, "tick", lambda *_: entered.set() or not release.wait(60))
    engine = host.Host(print, print)
    engine.load(None, ModelSettings(), measure=False)
    assert entered.wait(60)
    assert not engine.has_moved()
    release.set()
    wait_for(engine.has_moved)
    wait_for(engine.has_moved)  # and again with nothing to do
    engine.close()


@slow
def test_every_protocol_hears_of_a_killed_worker_and_of_the_shutdown(tiny_flags):
    with Server(*tiny_flags) as server:
        long_speech = {"input": STORY * 20, "response_format": "pcm"}
        with every_protocol(server) as calls, server.http.stream("POST", "/v1/audio/speech", json=long_speech) as audio:
            server.processes()[1].kill()
            with pytest.raises(httpx.RemoteProtocolError, match="incomplete"):
                audio.read()
            for protocol, call in calls.items():
                words, code = last_words(call)
                assert ("process ended" in words, code) == (True, 1011), protocol
        assert health(server) == "loading"
        wait_for(lambda: health(server) == "ok", 120)
        assert (server.metric("worker_restarts_total"), server.metric("streams_live")) == (1, 0)
        assert server.metric("streams_failed_total", code="model_error") == len(OPENINGS) + 1

        with every_protocol(server) as calls, ThreadPoolExecutor(1) as pool:
            processes = server.processes()
            processes[1].suspend()  # so that the request has no audio yet
            speaking = pool.submit(server.http.post, "/v1/audio/speech", json={"input": "Hello there."})
            wait_for(lambda: server.metric("streams_live") == len(OPENINGS) + 1)
            server.process.terminate()
            for protocol, call in calls.items():
                words, code = last_words(call)
                assert ("shutting down" in words, code) == (True, 1013), protocol
            assert (speaking.result().status_code, speaking.result().headers["retry-after"]) == (503, "1")
        assert not psutil.wait_procs(processes[1:], 30)[1]
        server.process.wait(30)


@slow
def test_a_hung_worker_is_replaced_even_if_its_successor_dies_while_loading(asr_flags):
    with Server(*asr_flags, "--limit", "hang_s=4") as server:
        with opened(server, "realtime") as call:
            until(call, "session.updated")
            (hung := server.processes()[1]).suspend()
            wait_for(lambda: health(server) == "stalled")
            words, code = last_words(call)
        assert ("hung for 4 s" in words, code) == (True, 1011)
        wait_for(lambda: [child for child in server.processes()[1:] if child != hung])[0].kill()
        wait_for(lambda: health(server) == "ok", 120)
        assert (hung.is_running(), "trying again" in server.log) == (False, True)
        with opened(server, "realtime") as call:
            finish_a_turn(call)


@slow
def test_sigterm_refuses_new_calls_and_lets_an_open_one_finish_and_resume(asr_flags):
    with Server(*asr_flags, "--limit", "drain_s=200") as server, Relay(server) as relay:
        with antiphon.Connection(relay.socket_url(TRANSCRIPTION)) as call:
            server.process.terminate()
            wait_for(lambda: health(server) == "draining")
            with pytest.raises(antiphon.BusyError, match="shutting down"):
                antiphon.Connection(server.socket_url(TRANSCRIPTION))
            relay.cut()
            call.send(append(babble(FRANCE, 24_000)))
            call.send({"type": "input_audio_buffer.commit"})
            assert any(event["type"] == FINAL for event in call)
        assert server.process.wait(30) == 0


@slow
def test_at_the_drains_deadline_no_client_can_keep_the_server(asr_flags):
    with Server(*asr_flags, "--limit", "drain_s=2") as server, Relay(server) as relay:
        address = "127.0.0.1", int(server.url.rpartition(":")[2])
        with antiphon.Connection(relay.socket_url(TRANSCRIPTION)), socket.create_connection(address) as upload:
            upload.sendall(b"POST /v1/audio/speech HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{")
            wait_for(lambda: server.metric("connections") == 3)
            relay.is_down = True
            relay.cut()
            started = time.monotonic()
            server.process.terminate()
            assert server.process.wait(30) == 0
            assert time.monotonic() - started >= 2
        assert "Cancel" not in server.log


@slow
def test_fifty_clients_vanish_and_a_full_disk_refuses_only_the_upload(asr_flags):
    with Server(*asr_flags, "--limit", "ping_s=1", "--limit", "resume_s=1") as server, Relay(server) as relay:
        with opened(server, "realtime") as steady, contextlib.ExitStack() as gone:
            for wave in range(10):
                for _ in range(5):
                    call = gone.enter_context(opened(relay, "realtime", close_timeout=0, ping_interval=None))
                    call.send(json.dumps(append(babble("Cut off", 24_000))))
                    until(call, "session.updated")
                relay.cut() if wave % 5 else relay.freeze()
                finish_a_turn(steady)
                wait_for(lambda: server.streams() == {"asr": 1})
            with pytest.raises(ConnectionClosed):
                until(call, "nothing")

            if hasattr(psutil, "RLIMIT_FSIZE"):
                server.processes()[0].rlimit(psutil.RLIMIT_FSIZE, (1 << 19, 1 << 19))
                response = server.http.post("/v1/audio/transcriptions", files={"file": wav(silence(60))})
                assert (response.status_code, "no room on its disk" in response.text) == (503, True)
                finish_a_turn(steady)
        server.wait_until_idle()
        assert (server.metric("streams_admitted_total"), server.metric("streams_live")) == (51, 0)

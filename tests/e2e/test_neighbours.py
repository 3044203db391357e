"""What one caller or one endpoint does must not hurt the others."""

import contextlib
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest
from support.endpoint import WEATHER, Whole, assistant, chunk, text_chunks
from support.realtime import call
from support.server import wait_for
from support.sockets import opened, until
from support.sound import FRANCE, silence, wav
from websockets.sync.client import connect

from antiphon.core.errors import ModelError
from antiphon.worker.process import Worker

UPLOAD = "/v1/audio/transcriptions"


def field(name, value, filename=""):
    disposition = f'form-data; name="{name}"' + f'; filename="{filename}"' * bool(filename)
    return f"--b\r\nContent-Disposition: {disposition}\r\n\r\n".encode() + value + b"\r\n"


def test_a_form_is_refused_at_the_first_field_past_its_limit(tiny):
    keyword = field("keywords[]", ("😀" + "x" * 999_000).encode())
    head = f"POST {UPLOAD} HTTP/1.1\r\nHost: localhost\r\nContent-Type: multipart/form-data; boundary=b\r\n"
    with socket.create_connection(("127.0.0.1", int(tiny.url.rpartition(":")[2])), 60) as upload:
        upload.sendall(f"{head}Content-Length: {100 * len(keyword)}\r\n\r\n".encode() + keyword + keyword[:100])
        assert upload.recv(100).startswith(b"HTTP/1.1 400")
    many = tiny.http.post(UPLOAD, data={"keywords[]": ["x" * 400] * 100}, files={"file": wav(silence(1))})
    assert (many.json()["error"]["param"], "32768" in many.text) == ("keywords", True)


def test_fields_that_nobody_reads_take_no_memory(tiny):
    unread, peaks = field("other", ("😀" + "x" * 999_000).encode()), []

    def body():
        for _ in range(100):
            peaks.append(tiny.processes()[0].memory_info().rss)
            yield unread
        yield field("file", wav(silence(1)), "a.wav") + b"--b--\r\n"

    assert tiny.http.post(
        UPLOAD, content=body(), headers={"content-type": "multipart/form-data; boundary=b"}
    ).is_success
    assert max(peaks) - peaks[0] < 50e6  # of 400 MB


def answers_to_others_during(server, work):
    """How many requests were served while it ran. A server that is held up serves one or two."""
    with ThreadPoolExecutor(1) as pool:
        working, answers = pool.submit(work), 0
        while not working.done():
            answers += server.http.get("/health").is_success
        working.result()
    return answers


def test_a_burst_of_frames_lets_others_in_between(tiny):
    def frame(session):
        data = json.dumps({"type": "session.update", "session": session}).encode()
        return bytes([0x81, 0x80 | len(data), 0, 0, 0, 0]) + data

    with opened(tiny, "realtime") as hog:
        until(hog, "session.updated")
        hog.send(json.dumps({"type": "session.update", "session": {"tools": [WEATHER] * 100}}))
        until(hog, "session.updated")

        def burst():
            hog.socket.sendall(frame({}) * 1000)
            assert all(json.loads(hog.recv(60))["type"] == "session.updated" for _ in range(1000))

        assert answers_to_others_during(tiny, burst) > 15


def test_a_text_of_many_sentences_lets_others_in_between(tiny):
    with opened(tiny, "speech") as hog:
        hog.send(json.dumps({"type": "session.config", "split_granularity": "sentence", "steps": 2}))

        def burst():
            for event in ({"type": "input.text", "text": "No. " * 32_768}, {"type": "input.cancel"}):
                hog.send(json.dumps(event))
            while "input.cancelled" not in str(hog.recv(60)):
                pass

        assert answers_to_others_during(tiny, burst) > 8


def test_a_sessions_settings_have_a_bound(tiny):
    with opened(tiny, "realtime") as caller:
        until(caller, "session.updated")
        for number in range(4):
            caller.send(json.dumps({"type": "session.update", "session": {"truncation": {str(number): "x" * 100_000}}}))
        answers = [json.loads(caller.recv(60)) for _ in range(4)]
    assert [answer["type"] for answer in answers] == ["session.updated"] * 2 + ["error"] * 2
    assert "262144" in answers[-1]["error"]["message"]
    for path, kind in [("/v1/live/sessions", "session.start"), ("/v1/duplex", "session.update")]:
        with connect(tiny.socket_url(path)) as caller:
            caller.send(json.dumps({"type": kind, "session": {"instructions": "x" * 300_000}}))
            assert "262144" in caller.recv(60)


@pytest.mark.parametrize("number", ["1e999", "-1e999", "NaN"])
def test_a_number_that_json_cannot_hold_is_refused(tiny, number):
    with opened(tiny, "realtime") as caller:
        tool = '{"name": "f", "parameters": {"a": [{"maximum": %s}]}}' % number  # noqa: UP031
        caller.send('{"type": "session.update", "session": {"tools": [%s]}}' % tool)  # noqa: UP031
        assert until(caller, "error")[-1]["error"]["code"] == "invalid_json"


def test_a_failed_reply_shows_in_the_log_the_metrics_and_the_health(agent, endpoint):
    def state():
        return agent.http.get("/health").json()["llm_endpoint"]

    failed, logged = agent.metric("replies_failed_total", cause="unauthorized"), len(agent.log)
    with call(agent) as caller:
        endpoint.script = lambda _: Whole(401, "no")
        assert (caller.respond()[-1]["response"]["status"], state()) == ("failed", "unauthorized")
        endpoint.script = assistant
        caller.respond()
        wait_for(lambda: state() == "ok")
        endpoint.script = lambda _: Whole(400, "this caller's request is odd")
        assert (caller.respond()[-1]["response"]["status"], state()) == ("failed", "ok")
    agent.wait_until_idle()
    lines = [json.loads(line) for line in agent.log[logged:].splitlines() if line.startswith("{")]
    assert [line.get("cause") or line.get("outcome") for line in lines[1:]] == [
        "unauthorized",
        "rejected",
        "reply_failed",
    ]
    assert agent.metric("replies_failed_total", cause="unauthorized") == failed + 1


@pytest.mark.parametrize(("reason", "status"), [("content_filter", "incomplete"), ("error", "failed")])
def test_a_reply_that_the_endpoint_cut_short_is_not_completed(agent, endpoint, reason, status):
    endpoint.script = lambda _: [*text_chunks("Well"), chunk(reason), b"data: [DONE]\n\n"]
    with call(agent) as caller:
        response = caller.respond()[-1]["response"]
    assert (response["status"], reason in str(response["status_details"])) == (status, True)


def test_uploads_wait_their_turn_in_a_bounded_queue_and_leave_slots_for_calls(tiny):
    def upload(_):
        return httpx.post(tiny.url + UPLOAD, files={"file": wav(silence(0.5))}, timeout=120, verify=False).status_code

    worker = tiny.processes()[1]
    with ThreadPoolExecutor(40) as pool, contextlib.ExitStack() as stalled:
        worker.suspend()
        stalled.callback(worker.resume)
        statuses = pool.map(upload, range(40))
        wait_for(lambda: tiny.metric("files_waiting") == 32)
        assert (tiny.streams()["asr"], upload(0)) == (8, 503)
        with opened(tiny, "realtime") as caller:
            assert until(caller, "session.updated")
        stalled.close()
        assert list(statuses) == [200] * 40


def test_text_that_would_crash_the_phonemiser_is_spoken_and_a_crash_harms_no_call(server):
    restarts = server.metric("worker_restarts_total")
    with call(server) as caller:
        for text in ("a." * 97, "U.S." * 49, "語." * 33):
            response = server.http.post("/v1/audio/speech", json={"input": text, "response_format": "wav", "speed": 4})
            assert response.status_code == (400 if "語" in text else 200)
        [phonemiser] = server.processes()[1].children()
        phonemiser.kill()
        wait_for(lambda: phonemiser.status() == psutil.STATUS_ZOMBIE)
        item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": FRANCE}]}
        assert "output_audio.delta" in str(caller.respond(instructions="Read this verbatim.", input=[item]))
    assert server.metric("worker_restarts_total") == restarts


def test_a_message_that_cannot_be_sent_ends_the_worker_and_tells_its_callers():
    errors = []
    with contextlib.closing(Worker(print, errors.append, print)) as worker:
        worker.send(threading.Lock())
        wait_for(lambda: len(errors) == 2)
    assert (type(errors[0]), "link" in str(errors[0]), psutil.pid_exists(worker.pid)) == (ModelError, True, False)


@pytest.mark.parametrize(("number", "blames_memory"), [(9, True), (11, False)])
def test_only_a_killed_worker_is_said_to_lack_memory(number, blames_memory):
    errors = []
    with contextlib.closing(Worker(print, errors.append, print)) as worker:
        psutil.Process(worker.pid).send_signal(number)
        wait_for(lambda: errors)
    assert (f"signal {number}" in str(errors[0]), "memory" in str(errors[0])) == (True, blames_memory)

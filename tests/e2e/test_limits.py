import contextlib
import json
import re
import socket
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from support.server import Server, wait_for
from support.sockets import OPENINGS, TRANSCRIPTION, append, last_words, opened, until
from support.sound import babble, silence, wav
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from antiphon import InputError
from antiphon.audio.decode import AudioReader, Bounds
from antiphon.server.limits import Limits

slow = pytest.mark.slow
UPLOAD = "/v1/audio/transcriptions"
TIGHT = (
    "upload_bytes=200000 audio_s=2 channels=2 rate_hz=48000 text_chars=10 json_bytes=5000 message_bytes=100000 "
    "json_values=1000 nesting=8 history_items=2 connections=3 idle_s=3"
)


def limited(flags, limits):
    return Server(*flags, *(f"--limit={limit}" for limit in limits.split()))


@pytest.fixture(scope="module")
def tight(asr_flags):
    with limited(asr_flags, TIGHT) as server:
        yield server


@pytest.mark.parametrize("setting", ["idle=3", "idle_s", "idle_s=soon", "idle_s=0", "idle_s=nan", "nesting=1.5"])
def test_a_bad_limit_is_named(setting):
    with pytest.raises(InputError, match=r"idle|nesting"):
        Limits.from_flags([setting])


def test_the_manual_has_every_limit_with_its_default():
    rows = dict(
        re.findall(
            r"^\| `(\w+)` \| ([\d,]+)", (Path(__file__).parents[2] / "docs/reference/server.md").read_text(), re.M
        )
    )
    assert {name: int(value.replace(",", "")) for name, value in rows.items()} == Limits().model_dump()


def test_a_recording_that_does_not_declare_its_length_is_stopped_at_the_limit():
    with AudioReader(wav(silence(20), subtype=None, format="AU"), Bounds(seconds=2)) as reader:
        blocks = []
        with pytest.raises(InputError, match="limit of 2 s"):
            blocks.extend(reader)
        assert sum(block.size for block in blocks) <= 32_000


def test_an_upload_that_points_at_another_file_is_refused(tiny, tmp_path):
    (target := tmp_path / "real.wav").write_bytes(wav(silence(1)))
    for name, text in {
        "a.m3u8": f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST\n",
        "a.ffconcat": f"ffconcat version 1.0\nfile '{target}'\n",
        "a.pls": f"[playlist]\nFile1={target}\n",
    }.items():
        response = tiny.http.post(UPLOAD, files={"file": (name, text.encode())})
        assert (response.status_code, "not audio" in response.text) == (400, True)


@slow
def test_requests_past_a_limit_are_refused_with_it(tight):
    for data, status, cause in [
        (wav(silence(1)), 200, "text"),
        (wav(silence(7)), 413, "200000 bytes"),
        (wav(silence(3)), 400, "limit of 2 s"),
        (wav(silence(600), format="FLAC"), 400, "limit of 2 s"),
        (wav(np.zeros((100, 3))), 400, "3 channels"),
        (wav(np.zeros((100, 3)), endian="BIG"), 400, "3 channels"),
        (wav(silence(0.1), 96_000), 400, "96000 Hz"),
    ]:
        response = tight.http.post(UPLOAD, files={"file": data})
        assert (response.status_code, cause in response.text) == (status, True), response.text
    assert "limit is 10" in tight.http.post("/v1/audio/speech", json={"input": "x" * 11}).text
    assert "1000 values" in tight.http.post("/v1/audio/speech", json={"input": "x", "a": [0] * 1000}).text
    assert tight.http.post("/v1/realtime/client_secrets", content=iter([b" " * 5001])).status_code == 413


@slow
def test_events_past_a_limit_are_refused_with_it(tight):
    with opened(tight, "realtime") as call:
        for frame, cause in [('{"a":' * 9 + "0" + "}" * 9, "limit of 8"), (json.dumps({"a": [0] * 1001}), "1000")]:
            call.send(frame)
            assert cause in until(call, "error")[-1]["error"]["message"]
        for name in "abc":
            item = {"id": name, "type": "message", "role": "user", "content": [{"type": "input_text", "text": "Hi"}]}
            call.send(json.dumps({"type": "conversation.item.create", "item": item}))
        for name in "ba":
            call.send(json.dumps({"type": "conversation.item.retrieve", "item_id": name}))
        assert until(call, "error")[-2]["item"]["id"] == "b"
        call.send(" " * 100_001)
        assert last_words(call)[1] == 1009


@slow
def test_a_connection_too_many_is_told_in_its_own_protocol(tight):
    wait_for(lambda: tight.metric("connections") == 1)
    refused = tight.metric("streams_refused_total")
    with contextlib.ExitStack() as calls:
        held = [calls.enter_context(opened(tight, "realtime")) for _ in range(3)]
        for protocol in OPENINGS:
            for call in held:
                call.send("{}")  # so that none is idle
            with opened(tight, protocol) as extra:
                words, code = last_words(extra)
            assert ("3 connections" in words, code) == (True, 1013)
        response = tight.http.post("/v1/audio/speech", json={"input": "Hi"})
        assert (response.status_code, response.headers["retry-after"]) == (503, "1")
    assert tight.metric("streams_refused_total") == refused + len(OPENINGS) + 1


@slow
def test_an_idle_socket_or_upload_is_closed_with_the_reason(tight):
    with socket.create_connection(("127.0.0.1", int(tight.url.rpartition(":")[2])), 60) as upload:
        upload.sendall(b"POST /v1/audio/speech HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{")
        with opened(tight, "realtime") as call:
            words, code = last_words(call)
        assert (json.loads(words)["error"]["code"], code) == ("idle_timeout", 1008)
        assert upload.recv(100).startswith(b"HTTP/1.1 408")
    tight.wait_until_idle()


@slow
def test_a_fast_sender_is_held_back_past_the_keepalive_and_loses_nothing(asr_flags):
    packet, count, sent = json.dumps(append(babble("Some words to send again", 24_000)[:24_000])), 250, []
    with limited(asr_flags, "ping_s=0.5") as server, opened(server, "realtime", ping_interval=None) as call:
        call.send(json.dumps({"type": "session.update", "session": {"audio": {"input": {"turn_detection": None}}}}))
        worker = server.processes()[1]
        worker.suspend()
        sender = threading.Thread(target=lambda: sent.extend(call.send(packet) for _ in range(count)))
        sender.start()
        wait_for(lambda: sent)
        time.sleep(3)
        held_at = len(sent)
        worker.resume()
        sender.join()
        assert held_at < count == len(sent)
        call.send(json.dumps({"type": "input_audio_buffer.commit"}))
        final = until(call, "conversation.item.input_audio_transcription.completed")[-1]
        assert final["usage"]["seconds"] == pytest.approx(count, abs=0.01)


@slow
def test_a_client_that_stops_reading_costs_bounded_memory_and_is_let_go(asr_flags):
    """Each event that it sends asks for 30 kB."""
    update = json.dumps(
        {"type": "session.update", "session": {"audio": {"input": {"transcription": {"prompt": "x" * 30_000}}}}}
    )
    with limited(asr_flags, "idle_s=3") as server:
        for query in ("", "&resume=new"):
            before = server.metric("memory_bytes", process="server")
            with connect(server.socket_url(TRANSCRIPTION + query), max_queue=1, close_timeout=0) as call:
                call.send(update)
                with contextlib.suppress(ConnectionClosed):
                    for _ in range(10_000):
                        call.send('{"type": "session.update", "session": {}}')
                peaks = [server.metric("memory_bytes", process="server")]
                while server.streams()["asr"]:
                    peaks.append(server.metric("memory_bytes", process="server"))
                    time.sleep(0.1)
                assert max(peaks) - before < 40e6  # of 300 MB
        assert server.metric("streams_admitted_total") == 2

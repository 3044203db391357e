"""The three duplex routes, on a tiny PersonaPlex. Each must carry exactly what the library's stream gives."""

import base64
import contextlib
import json
from urllib.parse import urlencode

import numpy as np
import pytest
import sphn
from openai.types.live import ServerEvent
from pydantic import TypeAdapter
from support.server import Server
from support.sound import FRANCE, JAPAN, STORY, pieces, silence, wav
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect

import antiphon
from antiphon.audio import g711
from antiphon.audio.pcm import Pcm16Reader, to_pcm16

ONLY_DUPLEX = "--asr", "none", "--llm", "none", "--tts", "none", "--weights", "f32"
_LIVE_EVENT = TypeAdapter(ServerEvent)


@pytest.fixture(scope="module")
def duplex(personaplex):
    with Server(*ONLY_DUPLEX, "--duplex", personaplex) as server:
        yield server


@pytest.fixture(scope="module")
def speech(say):
    return say(STORY, 24_000)[: 20 * 1920]


@pytest.fixture(scope="module")
def greedy(personaplex, speech):
    with antiphon.Engine(duplex=personaplex, weights="f32") as engine:
        return engine.converse(wav(speech, 24_000, "FLOAT"), prompt="Hi", voice="NATM1", temperature=0)


def open_socket(server, path, **query):
    return connect(f"ws{server.url[4:]}{path}?{urlencode(query)}", max_queue=None)


def encoded(data):
    return base64.b64encode(data).decode()


def joined(events, kind):
    return b"".join(base64.b64decode(event["delta"]) for event in events if event["type"] == kind)


def text_of(events, kind):
    return "".join(event["delta"] for event in events if event["type"] == kind)


# /v1/live/sessions


def live_until(connection, kind):
    events = []
    while not events or events[-1]["type"] != kind:
        events.append(json.loads(connection.recv_bytes()))
        _LIVE_EVENT.validate_python(events[-1])
        assert kind == "error" or events[-1]["type"] != "error", events[-1]
    return events


@pytest.mark.parametrize(
    ("coding", "rate"), [("audio/pcm", 24_000), ("audio/pcm", 16_000), ("audio/pcmu", 8000), ("audio/pcma", 8000)]
)
def test_live_gives_a_frame_for_each_frame_in_every_format(duplex, say, coding, rate):
    encode = {"audio/pcm": to_pcm16, "audio/pcmu": g711.MU_LAW.encode, "audio/pcma": g711.A_LAW.encode}[coding]
    data = encode(say(STORY, rate)[: 2 * rate])
    with duplex.openai.live.connect() as connection:
        audio = {"format": {"type": coding, "rate": rate}, "output": {"voice": "marin"}}
        connection.session.start(session={"model": "gpt-live-1", "instructions": "Hi", "audio": audio}, event_id="go")
        assert live_until(connection, "session.started")[0]["client_event_id"] == "go"
        for part in pieces(data, 999):
            connection.session.input_audio.append(audio=encoded(part))
        connection.session.close()
        events = live_until(connection, "session.closed")
    assert len(joined(events, "session.output_audio.delta")) == pytest.approx(len(data), abs=50)
    assert len(text_of(events, "session.output_transcript.delta").split()) > 3
    assert events[-1]["usage"]["seconds"] == 2
    duplex.wait_until_idle()


def test_live_errors_leave_the_call_going(duplex):
    with duplex.openai.live.connect() as connection:
        for event, code in [
            ({"type": "session.input_audio.append", "audio": ""}, "invalid_state"),
            (
                {"type": "session.start", "session": {"audio": {"format": {"type": "audio/pcm", "rate": 44_100}}}},
                "invalid_value",
            ),
            ({"type": "session.start", "session": {"audio": {"output": {"voice": "/etc/hostname"}}}}, "invalid_value"),
            ({"type": "session.start", "session": {"instructions": ""}}, None),
            ({"type": "session.start", "session": {}}, "invalid_state"),
            ({"type": "session.input_audio.append", "audio": "!"}, "invalid_base64"),
            ({"type": "session.instructions.append", "content": "Be brief."}, "unsupported_event"),
            ({"type": 7}, "unknown_event"),
        ]:
            connection.send({**event, "event_id": "mine"})
            answer = live_until(connection, "error" if code else "session.started")[-1]
            assert (answer.get("error", {}).get("code"), answer["client_event_id"]) == (code, "mine")
        connection.session.input_audio.append(audio=encoded(bytes(3840)))
        assert live_until(connection, "session.output_audio.delta")


def test_the_cascade_answers_on_live_and_stops_when_spoken_over(server, engine, say):
    def speak(samples):
        connection.session.input_audio.append(audio=encoded(to_pcm16(np.concatenate([samples, silence(1, 24_000)]))))

    with server.openai.live.connect() as connection:
        connection.session.start(session={"model": "gpt-live-1"})
        connection.session.input_audio.mute()
        speak(say(JAPAN, 24_000))
        connection.session.input_audio.unmute()
        speak(say("Tell me a long story about a dragon.", 24_000))
        story = live_until(connection, "session.output_audio.delta")
        speak(say(FRANCE, 24_000))
        story += live_until(connection, "session.input_transcript.delta")
        answer = []
        while "Paris" not in text_of(answer, "session.output_transcript.delta"):
            answer += live_until(connection, "session.output_transcript.delta")
        while (
            "Paris"
            not in engine.transcribe(wav(Pcm16Reader().read(joined(answer, "session.output_audio.delta")), 24_000)).text
        ):
            answer += live_until(connection, "session.output_audio.delta")
        connection.session.close()
        live_until(connection, "session.closed")
    assert "dragon" in text_of(story, "session.input_transcript.delta")
    assert "Japan" not in text_of(story, "session.input_transcript.delta")
    assert len(joined(story, "session.output_audio.delta")) < 2 * 24_000 * 5


# /api/chat


def chat(server, speech, **query):
    """As Moshi's Python client does it: audio first, without waiting for the handshake."""
    writer, reader, heard, text = sphn.OpusStreamWriter(24_000), sphn.OpusStreamReader(24_000), [], ""
    with open_socket(server, "/api/chat", **query) as socket:
        for frame in pieces(np.append(speech, silence(0.16, 24_000)), 1920):
            socket.send(b"\1" + writer.append_pcm(frame))
        assert socket.recv(30) == b"\0"
        while len(heard) < len(speech) // 1920:
            message = socket.recv(30)
            assert message[0] in (1, 2), message
            if message[0] == 1:
                heard.append(reader.append_bytes(message[1:]))
            else:
                text += message[1:].decode()
    return np.concatenate(heard), text


def test_chat_speaks_ogg_opus_and_honours_its_query(duplex, speech):
    query = {
        "text_prompt": "Hi",
        "voice_prompt": "NATM1.pt",
        "text_seed": 1,
        "audio_seed": 2,
        "pad_mult": 0,
        "worker_auth_id": "",
    }
    samples, text = chat(duplex, speech, **query)
    assert samples.size == pytest.approx(speech.size, abs=1920)
    assert samples.std() > 0.01
    assert len(text.split()) > 3
    assert chat(duplex, speech, **query)[1] == text
    for change in ({"text_seed": 3}, {"audio_topk": 1}, {"voice_prompt": "VARF0.pt"}, {"text_prompt": "Ho"}):
        assert chat(duplex, speech, **query | change)[1] != text
    assert chat(duplex, speech, **query | {"pad_mult": 20})[1] == ""


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({"voice_prompt": "../x.pt"}, b"no voice"),
        ({"text_topk": "many"}, b"text_topk"),
        ({"text_prompt": "word " * 99}, b"shorten"),
    ],
)
def test_chat_refuses_a_bad_query_in_an_error_frame(duplex, query, cause):
    with open_socket(duplex, "/api/chat", **query) as socket:
        message = socket.recv(30)
        assert (message[0], cause in message) == (5, True)
        with pytest.raises(ConnectionClosedError, match="1008"):
            socket.recv(30)


def test_chat_survives_bad_frames(duplex, speech):
    with open_socket(duplex, "/api/chat", text_prompt="") as socket:
        assert socket.recv(30) == b"\0"
        for frame in ("text", b"\x09", b"\1" + b"not ogg " * 9):
            socket.send(frame)
            assert socket.recv(30)[0] == 5
        writer = sphn.OpusStreamWriter(24_000)
        for frame in (b"", b"\6", b"\3\0", *(b"\1" + writer.append_pcm(part) for part in pieces(speech[:5760], 1920))):
            socket.send(frame)
        assert socket.recv(30)[0] == 1


def test_chat_takes_the_key_from_its_query_and_moshi_says_its_prompt(moshi, speech):
    with Server(*ONLY_DUPLEX, "--duplex", moshi, "--api-key", "sesame") as server:
        with pytest.raises(Exception, match="401"):
            chat(server, speech, worker_auth_id="wrong")
        assert chat(server, speech, worker_auth_id="sesame", text_prompt="Hi you")[1].startswith(" Hi you")
        assert "sesame" not in server.log


# /v1/duplex


class Omni:
    def __init__(self, socket):
        self.socket = socket

    def send(self, kind, **fields):
        self.socket.send(json.dumps({"type": kind, **fields}))

    def append(self, frame, **fields):
        self.send(
            "input_audio_buffer.append",
            **{"audio": encoded(frame.tobytes()), "format": "pcm_f32le", "sample_rate_hz": 24_000} | fields,
        )

    def until(self, kind):
        events = [json.loads(self.socket.recv(30))]
        while events[-1]["type"] != kind:
            assert events[-1]["type"] != "error", events[-1]
            events.append(json.loads(self.socket.recv(30)))
        return events


@contextlib.contextmanager
def omni(server, path="/v1/duplex", query=None, **session):
    with open_socket(server, path, **query or {}) as socket:
        client, formats = Omni(socket), dict.fromkeys(("input_audio_format", "output_audio_format"), "pcm_f32le")
        client.send("session.update", session={**formats, "voice": "NATM1.pt", "instructions": "Hi", **session})
        client.until("session.created")
        yield client


def assert_is_the_greedy_call(events, greedy):
    samples = np.frombuffer(joined(events, "response.output_audio.delta"), "<f4")
    np.testing.assert_allclose(samples, greedy.audio.samples, atol=1e-5)
    assert text_of(events, "response.output_audio_transcript.delta").strip() == greedy.text


def test_omni_is_greedy_by_default_and_its_output_carries_the_fence(duplex, speech, greedy):
    with omni(duplex, "/v1/realtime", {"duplex": 1, "autostart": 0}, extra_body={"auto_response": True}) as client:
        for frame in pieces(speech, 1920):
            client.append(frame, duration_ms=80)
        client.send("playback.ack", played_ms=80)
        client.send("session.close")
        *events, _ = client.until("session.closed")
    assert_is_the_greedy_call(events, greedy)
    assert (events[0]["type"], events[-1]["type"]) == ("response.created", "response.done")
    assert len({(e["session_id"], e["incarnation"], e["epoch"], e["turn_id"], e["response_id"]) for e in events}) == 1
    assert [event["response_seq"] for event in events] == list(range(len(events)))


def test_omni_gives_each_bad_append_its_own_error_and_the_call_is_unharmed(duplex, speech, greedy):
    frames = pieces(speech, 1920)
    with omni(duplex) as client:
        client.socket.send("[1]")
        assert client.until("error")[-1]["error"]["code"] == "invalid_json"
        for fields, code in [
            ({"payload": "text"}, "invalid_payload"),
            ({"format": "mp3"}, "unsupported_format"),
            ({"sample_rate_hz": 16_000}, "unsupported_sample_rate"),
            ({"audio": encoded(bytes(7676))}, "invalid_audio_length"),
            ({"audio": encoded(bytes(2 * 7680))}, "invalid_audio_length"),
            ({"audio": "no!"}, "invalid_base64"),
            ({"mode": "append_tokens"}, "unsupported_input_mode"),
            ({"audio": encoded(np.full(1920, np.nan, "<f4").tobytes())}, "invalid_value"),
            ({"epoch": 1}, "stale_fence"),
            ({"incarnation": 3}, "stale_fence"),
        ]:
            client.append(frames[5], seq=0, event_id="mine", **fields)
            error = client.until("error")[-1]["error"]
            assert (error["code"], error["event_id"]) == (code, "mine")
        for number, frame in enumerate(frames):
            for _ in ("sent", "repeated"):
                client.append(frame, incarnation=0, epoch=0, seq=number, final=number == len(frames) - 1)
        assert_is_the_greedy_call(client.until("response.done"), greedy)


def test_omni_cancel_raises_the_epoch_and_starts_again_from_the_prompts(duplex, speech, greedy):
    with omni(duplex) as client:
        for frame in pieces(speech, 1920) * 5:
            client.append(frame)
        client.until("response.output_audio.delta")
        client.send("response.cancel")
        *_, done, cancelled = client.until("input.cancelled")
        assert (done["response"]["status"], cancelled["epoch"]) == ("cancelled", 1)
        client.append(speech[:1920], epoch=0, seq=200)
        assert client.until("error")[0]["error"]["code"] == "stale_fence"
        for frame in pieces(speech, 1920):
            client.append(frame, epoch=1)
        client.send("input_audio_buffer.append", final=True)
        events = client.until("response.done")
    assert_is_the_greedy_call(events, greedy)
    assert {(event["epoch"], event["turn_id"]) for event in events} == {(1, 1)}


def test_omni_final_flushes_a_partial_frame_of_pcm16(duplex, say):
    with omni(duplex, input_audio_format="pcm16", output_audio_format="pcm16") as client:
        client.send("input_audio_buffer.append", audio=encoded(to_pcm16(say(STORY)[:3000])), final=True)
        assert len(joined(client.until("response.done"), "response.output_audio.delta")) == 2 * 3 * 1920


def test_omni_says_resource_exhausted_when_full_and_needs_a_duplex_model(duplex, server):
    duplex.wait_until_idle()
    with contextlib.ExitStack() as calls:
        for _ in range(16):
            calls.enter_context(omni(duplex))
        with pytest.raises(AssertionError, match="resource_exhausted"), omni(duplex):
            pass
    with open_socket(server, "/v1/duplex") as socket:
        assert "duplex is switched off" in json.loads(socket.recv(30))["error"]["message"]

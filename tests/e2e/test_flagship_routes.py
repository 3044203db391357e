"""Voxtral and VoxCPM2 behind the routes, and the routes that came with them, which serve Whisper and Piper too."""

import base64
import contextlib
import io
import json
import struct

import numpy as np
import pytest
import soundfile
from openai.types.audio import Voice
from support import realtime
from support.server import Server
from support.sound import COUNTING, FRANCE, JAPAN, STORY, pieces, wav, words
from websockets.sync.client import connect

from antiphon.audio.decode import read_audio
from antiphon.audio.pcm import to_pcm16

SPEECH, VOICES = "/v1/audio/speech", "/v1/audio/voices"
QUICK = {"seed": 1, "steps": 3}


class Socket:
    def __init__(self, connection):
        self.connection = connection

    def send(self, kind, **fields):
        self.connection.send(json.dumps({"type": kind, **fields}))

    def until(self, kind):
        messages = []
        while not messages or isinstance(messages[-1], bytes) or messages[-1]["type"] != kind:
            frame = self.connection.recv(60)
            messages.append(frame if isinstance(frame, bytes) else json.loads(frame))
            assert kind == "error" or isinstance(frame, bytes) or messages[-1]["type"] != "error", frame
        return messages


@contextlib.contextmanager
def socket(server, path):
    with connect(server.url.replace("http", "ws") + path, max_size=None) as connection:
        yield Socket(connection)


def pcm(server, text=FRANCE, **fields):
    response = server.http.post(SPEECH, json={"input": text, "response_format": "pcm", **QUICK, **fields})
    assert response.status_code == 200, response.text
    return np.frombuffer(response.content, "<i2")


def same(first, second):
    return first.shape == second.shape and np.abs(first.astype(int) - second).max() <= 1


def audio_in(messages):
    return np.frombuffer(b"".join(message for message in messages if isinstance(message, bytes)), "<i2")


def vllm_turn(caller, samples):
    caller.send("input_audio_buffer.commit")
    for packet in pieces(to_pcm16(samples), 4095):  # cut in mid-sample
        caller.send("input_audio_buffer.append", audio=base64.b64encode(packet).decode())
    caller.send("input_audio_buffer.commit", final=True)
    *deltas, done = caller.until("transcription.done")
    assert "".join(delta["delta"] for delta in deltas) == done["text"]
    assert done["usage"]["completion_tokens"] > 0
    return done["text"]


def test_voxtral_gives_one_text_on_every_route(tiny, voxtral, say):
    file = ("speech.wav", wav(say(FRANCE)))
    whole = tiny.openai.audio.transcriptions.create(file=file, model="whisper-1", response_format="verbose_json")
    assert len(whole.text.split()) > 10
    *deltas, done = tiny.openai.audio.transcriptions.create(file=file, model="whisper-1", stream=True)
    assert "".join(event.delta for event in deltas) == done.text == whole.text
    with socket(tiny, "/v1/realtime") as caller:
        caller.until("session.created")
        caller.send("session.update", model=str(voxtral))
        assert [vllm_turn(caller, read_audio(file[1], 16_000)) for _ in range(2)] == [whole.text] * 2


def test_five_turns_on_openais_realtime(tiny, say):
    with realtime.call(tiny, transcription=True) as caller:
        caller.update(type="transcription", **realtime.MANUAL)
        for turn in pieces(say(STORY, 24_000), 24_000)[:5]:
            caller.speak(turn)
            caller.send("input_audio_buffer.commit")
            events = caller.until(realtime.COMPLETED)
            assert (
                "".join(e["delta"] for e in realtime.of_type(realtime.DELTA, events)) == events[-1]["transcript"] != ""
            )


def test_vllms_dialect_on_the_default_server_with_its_flat_errors(server, say):
    with socket(server, "/v1/realtime") as caller:
        (created,) = caller.until("session.created")
        assert isinstance(created["id"], str) and isinstance(created["created"], int)
        for kind, fields, code in [
            ("session.update", {"model": "another"}, "model_not_found"),
            ("input_audio_buffer.commit", {}, "model_not_validated"),
            ("response.create", {}, "unknown_event"),
        ]:
            caller.send(kind, **fields)
            (error,) = caller.until("error")
            assert (error["code"], type(error["error"])) == (code, str)
        caller.send("session.update", model="openai/whisper-base")
        caller.send("input_audio_buffer.append", audio="?")
        assert caller.until("error")[0]["code"] == "invalid_audio"
        assert words(vllm_turn(caller, say(JAPAN))) == words(JAPAN)
        assert server.streams()["tts"] == 0


def test_every_format_lasts_as_long_at_the_documented_rate(tiny):
    raw = pcm(tiny, COUNTING)
    assert raw.size % 3840 == 0  # a patch of 160 ms at 24 kHz
    for name in ("wav", "flac", "mp3", "opus", "aac"):
        data = tiny.http.post(SPEECH, json={"input": COUNTING, "response_format": name, **QUICK}).content
        assert abs(read_audio(data, 24_000).size - raw.size) <= 2400
        if name == "wav":
            assert (data.count(b"RIFF"), struct.unpack("<I", data[4:8])[0]) == (1, len(data) - 8)
            assert same(soundfile.read(io.BytesIO(data), dtype="int16")[0], raw)


def test_each_setting_changes_the_audio_and_a_seed_repeats_it(tiny, say):
    clip = base64.b64encode(wav(say(JAPAN))).decode()
    cloned = {"ref_audio": clip}
    variants = [{}, {"seed": 2}, {"instructions": "Calm"}, {"guidance": 1}, cloned, cloned | {"ref_text": JAPAN}]
    assert len({pcm(tiny, **fields)[:9000].tobytes() for fields in variants}) == len(variants)
    assert same(pcm(tiny, **cloned), pcm(tiny, ref_audio=f"data:audio/wav;base64,{clip}", voice="alloy"))
    assert not same(pcm(tiny, seed=None), pcm(tiny, seed=None))


def test_bad_requests_beside_a_good_stream_and_no_path_or_url_is_opened(tiny, server, say, tmp_path):
    (path := tmp_path / "clip.wav").write_bytes(wav(say(JAPAN)))
    body = {"input": STORY, "response_format": "pcm", **QUICK}
    with tiny.http.stream("POST", SPEECH, json=body) as good:
        for fields in [
            *({"input": " "}, {"ref_text": "Hello"}, {"ref_audio": ""}, {"ref_audio": "AAAA"}, {"steps": 0}),
            *({"ref_audio": str(path)}, {"ref_audio": path.as_uri()}, {"ref_audio": f"{tiny.url}/health"}),
            {"voice": str(path)},
        ]:
            assert tiny.http.post(SPEECH, json={"input": "Hi", **fields}).status_code == 400, fields
        assert not any(pcm(tiny, text).any() for text in ("...", "😀"))
        assert same(np.frombuffer(good.read(), "<i2"), pcm(tiny, STORY))
    refusal = server.http.post(VOICES, data={"name": "Anna"}, files={"audio_sample": path.read_bytes()})
    assert (refusal.status_code, "cannot clone" in refusal.text) == (400, True)


def test_voices_are_added_used_kept_over_a_restart_and_deleted(tiny, tiny_flags, say):
    clip, name = wav(say(JAPAN)), "../Zoë"

    def add(data=clip, **fields):
        return tiny.http.post(VOICES, data={"name": name, **fields}, files={"audio_sample": data}).status_code

    assert [add(b"text"), add(name=""), add(consent="form 7"), add()] == [400, 400, 200, 409]
    expected = pcm(tiny, ref_audio=base64.b64encode(clip).decode())
    with Server(*tiny_flags) as later:
        listed = later.http.get(VOICES).json()
        assert (listed["voices"], listed["uploaded_voices"][0]["consent"]) == ([name], "form 7")
        assert same(pcm(later, voice={"id": name}), expected)
    assert [tiny.http.delete(f"{VOICES}/..%2FZo%C3%AB").status_code for _ in range(2)] == [200, 404]
    assert tiny.http.post(SPEECH, json={"input": "Hi", "voice": name}).status_code == 400


def test_openais_client_creates_a_voice_and_speaks_with_it(tiny, say):
    voice = tiny.openai.audio.voices.create(audio_sample=("a.wav", wav(say(JAPAN))), consent="form 7", name="Ada")
    assert Voice.model_validate(voice.model_dump()).name == "Ada"
    assert pcm(tiny, voice={"id": voice.id}).size
    assert tiny.http.delete(f"{VOICES}/{voice.id}").is_success


def test_streamed_text_waits_for_the_flush_and_equals_the_http_route(tiny):
    with socket(tiny, f"{SPEECH}/stream") as caller:
        caller.send("input.text", text="Too early.")
        assert "session.config" in caller.until("error")[0]["message"]
        caller.send("session.config", response_format="pcm", **QUICK)
        for piece in pieces(STORY, 7):
            caller.send("input.text", text=piece)
        caller.send("input.done")
        start, *_, done, end = messages = caller.until("session.done")
        assert (start["type"], start["sentence_text"], end["total_sentences"]) == ("audio.start", STORY, 1)
        assert done["total_bytes"] == audio_in(messages).nbytes
        assert same(audio_in(messages), pcm(tiny, STORY))
        caller.send("session.close")
    tiny.wait_until_idle()


def test_piper_speaks_each_sentence_as_soon_as_it_is_complete(server, engine):
    with socket(server, f"{SPEECH}/stream") as caller:
        caller.send("session.config", voice="alloy", split_granularity="sentence")
        caller.send("input.text", text=f"{JAPAN} Dr. Lee")
        start, file, _ = caller.until("audio.done")
        assert (start["format"], words(engine.transcribe(file).text)) == ("wav", words(JAPAN))
        caller.send("input.text", text=" paid 3.14 for it")
        caller.send("input.done")
        start, *_, end = caller.until("session.done")
        assert (start["sentence_index"], start["sentence_text"]) == (1, "Dr. Lee paid 3.14 for it")
        assert end["total_sentences"] == 2


@pytest.mark.parametrize("which", ["tiny", "server"])
def test_no_audio_follows_a_cancel_and_the_socket_goes_on(request, which):
    server = request.getfixturevalue(which)
    with socket(server, f"{SPEECH}/stream") as caller:
        caller.send("session.config", response_format="pcm")
        caller.send("input.text", text=f"{STORY} " * 500)
        caller.send("input.done")
        received = 0
        while received < 48_000:
            received += len(frame) if isinstance(frame := caller.connection.recv(60), bytes) else 0
        caller.send("input.cancel")
        caller.until("input.cancelled")
        caller.send("input.text", text="Hello.")
        caller.send("input.done")
        messages = caller.until("session.done")
        assert messages[0]["sentence_text"] == "Hello."
        assert 0 < audio_in(messages).size < 24_000 * 8
    server.wait_until_idle()

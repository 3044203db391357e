"""One server with two transcribers, two chat endpoints and voices in two languages, set up by a file."""

import base64
import json
import re

import numpy as np
import pytest
from support.endpoint import KEY, ScriptedEndpoint, says
from support.server import Server, wait_for
from support.sound import FRANCE, wav

import antiphon

GERMAN = "Guten Morgen, wie kann ich Ihnen heute bei Ihrer Bestellung helfen?"
CONFIG = """
asr = ["whisper-tiny", "careful"]
llm = ["fast", "smart"]
tts = ["english", "german"]
llm_api_key = "{key}"

[models]
careful = {{ source = "{voxtral}", weights = "f32" }}
english.source = "{english}"
german.source = "./deutsch.onnx"
fast = {{ source = "{url}", llm_model = "small" }}
smart = {{ source = "{url}", llm_model = "large" }}

[aliases]
gpt-4o-transcribe = "careful"
hans = "deutsch"
"""


@pytest.fixture(scope="module")
def chat():
    with ScriptedEndpoint() as endpoint:
        yield endpoint


@pytest.fixture(scope="module")
def several(steady_voice, voxtral, chat, tmp_path_factory):
    """The German voice is the English one with a German phonemiser."""
    folder, english = tmp_path_factory.mktemp("several"), steady_voice()
    settings = json.loads(english.with_name("steady.onnx.json").read_text()) | {"espeak": {"voice": "de"}}
    (folder / "deutsch.onnx.json").write_text(json.dumps(settings | {"language": {"code": "de_DE", "family": "de"}}))
    (folder / "deutsch.onnx").symlink_to(english)
    (folder / "antiphon.toml").write_text(CONFIG.format(key=KEY, voxtral=voxtral, english=english, url=chat.url))
    with Server("--config", folder / "antiphon.toml") as server:
        yield server


def used_by(server, ask):
    names = "whisper-tiny", "careful", "english", "german"
    before = {name: server.metric("step_seconds_count", model=name) for name in names}
    ask()
    return [name for name in names if server.metric("step_seconds_count", model=name) > before[name]]


def until(call, kind):
    events = []
    while not events or events[-1]["type"] != kind:
        events.append(call.receive(60))
        assert events[-1]["type"] != "error", events[-1]
    return events


def test_the_list_tells_what_each_model_is(several):
    models = several.http.get("/v1/models").json()["data"]
    assert [(own["id"], own["role"], own["device"], own["precision"]) for own in models] == [
        ("whisper-tiny", "asr", "cpu", "int8"),
        ("careful", "asr", "cpu", "f32"),
        ("fast", "llm", "endpoint", None),
        ("smart", "llm", "endpoint", None),
        ("english", "tts", "cpu", "f32"),
        ("german", "tts", "cpu", "f32"),
    ]
    assert (models[-1]["languages"], "fr" in models[0]["languages"]) == (["de"], True)
    assert several.http.get("/v1/audio/voices").json()["voices"] == ["steady", "deutsch"]


@pytest.mark.parametrize(
    ("model", "used"), [("whisper-1", "whisper-tiny"), ("careful", "careful"), ("gpt-4o-transcribe", "careful")]
)
def test_an_upload_picks_its_transcriber(several, say, model, used):
    def ask():
        several.openai.audio.transcriptions.create(model=model, file=("a.wav", wav(say(FRANCE))))

    assert used_by(several, ask) == [used]


@pytest.mark.parametrize(
    ("fields", "used"),
    [
        ({"voice": "nova"}, "english"),
        ({"model": "german"}, "german"),
        ({"voice": "hans"}, "german"),
        ({"voice": "alloy", "input": GERMAN}, "german"),
        ({"language": "de"}, "german"),
        ({"voice": "steady", "input": GERMAN}, "english"),
    ],
)
def test_speech_picks_its_voice_by_name_or_by_language(several, fields, used):
    def ask():
        several.http.post("/v1/audio/speech", json={"input": "Hello.", **fields}).raise_for_status()

    assert used_by(several, ask) == [used]


def test_a_call_changes_its_models_after_it_has_opened(several, chat):
    chat.reset()
    chat.script = lambda _: says("Yes.")
    update = {
        "model": "smart",
        "audio": {"input": {"transcription": {"model": "careful"}}, "output": {"voice": "hans"}},
    }
    with antiphon.Connection(several.socket_url("/v1/realtime")) as call:

        def ask():
            call.send({"type": "session.update", "session": update})
            call.send({"type": "response.create"})
            assert any(own["type"] == "response.output_audio.delta" for own in until(call, "response.done"))
            call.send({"type": "input_audio_buffer.append", "audio": base64.b64encode(np.ones(24_000, "<i2")).decode()})
            call.send({"type": "input_audio_buffer.commit"})
            until(call, "conversation.item.input_audio_transcription.completed")

        assert used_by(several, ask) == ["careful", "german"]
    assert [request["model"] for request in chat.requests] == ["large"]
    several.wait_until_idle()
    assert several.metric("streams_live", model="english") == several.metric("streams_live", model="german") == 0


def test_one_id_names_a_call_for_the_client_the_log_and_the_endpoint(several, chat):
    chat.reset()
    with antiphon.Connection(several.socket_url("/v1/realtime")) as call:
        name = call.receive(60)["session"]["id"]
        chat.script = lambda _: [b"data: nonsense\n\n"]
        call.send({"type": "response.create"})
        while call.receive(60)["type"] != "response.done":
            pass
    assert chat.ids[-1] == name
    wait_for(lambda: f'"{name}", "event": "closed"' in several.log)
    lines = [json.loads(line) for line in several.log.splitlines() if f'"{name}"' in line]
    assert [(own["event"], own["level"]) for own in lines] == [
        ("opened", "info"),
        ("reply_failed", "warning"),
        ("closed", "info"),
    ]
    assert f" warning {name} a reply failed" in several.log
    start = r'20\S+ (info|warning) \S+ |{"time": "20[^"]+", "level": "(info|warning)", "id": "\w'
    assert [line for line in several.log.splitlines() if not re.match(start, line)] == []


@pytest.mark.parametrize(("given", "is_kept"), [("order-17:a", True), ('a" b', False), ("a" * 129, False)])
def test_a_clients_own_id_is_kept_unless_it_could_break_a_line(several, given, is_kept):
    answer = several.http.post("/v1/audio/speech", json={"input": "Hi.", "model": "x"}, headers={"x-request-id": given})
    assert (answer.status_code, answer.headers["x-request-id"] == given) == (404, is_kept)
    assert f'"{answer.headers["x-request-id"]}", "event": "answered"' in several.log

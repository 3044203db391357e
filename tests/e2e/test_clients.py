"""The unmodified third-party clients and the examples, each in a process of its own against a server on loopback."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.endpoint import TALE
from support.realtime import RATE, of_type, validated
from support.sound import FRANCE, wav

from antiphon.audio.pcm import to_pcm16

ROOT = Path(__file__).resolve().parents[2]
SAID = {"france": FRANCE, "story": "Please tell me a story.", "weather": "How is the weather in Paris?"}
NO_REPORTS = {"OPENAI_AGENTS_DISABLE_TRACING": "1", "OTEL_SDK_DISABLED": "true", "ORT_DISABLE_TELEMETRY": "1"}

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def clients_python():
    python = ROOT / ".venv-clients/bin/python"
    if not python.exists():
        pytest.skip("`make test-slow` installs the clients")
    return python


def run(python, script, *arguments, **variables):
    own = {name: value for name, value in os.environ.items() if not name.startswith(("OPENAI_", "LIVEKIT_", "OTEL_"))}
    command = [python, ROOT / script, *arguments]
    done = subprocess.run(command, env=own | NO_REPORTS | variables, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr[-6000:]
    return done.stdout


@pytest.mark.parametrize(("client", "transcripts"), [("openai", 1), ("agents", 2), ("pipecat", 2), ("livekit", 2)])
def test_a_client_converses_interrupts_calls_a_function_transcribes_and_speaks(
    clients_python, agent, endpoint, engine, say, tmp_path, client, transcripts
):
    for name, text in SAID.items():
        (tmp_path / f"{name}.pcm").write_bytes(to_pcm16(say(text, RATE)))
    (tmp_path / "france.wav").write_bytes(wav(say(FRANCE)))
    run(clients_python, f"tests/e2e/clients/with_{client}.py", agent.url, agent.api_key, tmp_path)

    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["errors"], report["cities"]) == ([], ["Paris"])
    assert [text.strip() for text in report["transcripts"]] == [FRANCE] * transcripts
    for name, expected in {"first": "Paris", "last": "sunny", "synthesis": "close the kitchen window"}.items():
        assert expected in engine.transcribe(wav(np.fromfile(tmp_path / f"{name}.pcm", "<i2"), RATE)).text
    if client != "pipecat":  # which shows no raw events, and stops at one that its own types refuse
        done = of_type("response.done", map(validated, report["events"]))
        assert [event["response"]["status"] for event in done][:3] == ["completed", "cancelled", "completed"]

    *_, answer, story, tale, weather, made, result = endpoint.requests[-1]["messages"]
    assert answer["content"] == "The capital of France is Paris."
    assert ("story" in story["content"], "weather" in weather["content"]) == (True, True)
    assert TALE.startswith(tale["content"]) and 0 < len(tale["content"]) < len(TALE) * 0.75
    assert made["tool_calls"][0]["id"] == result["tool_call_id"]


@pytest.mark.parametrize("example", ["library", "openai_client", "pipecat_bot", "livekit_agent"])
def test_an_example_answers_aloud_with_the_default_chat_model(request, server, engine, say, tmp_path, example):
    python = sys.executable if example == "library" else request.getfixturevalue("clients_python")
    question, reply = tmp_path / "question.wav", tmp_path / "reply.wav"
    question.write_bytes(wav(say(FRANCE)))
    asked = FRANCE if example == "openai_client" else question
    assert "Paris" in run(python, f"examples/{example}.py", asked, reply, ANTIPHON_URL=server.url)
    assert "capital" in engine.transcribe(reply).text


def test_the_openai_example_runs_its_function(clients_python, agent, tmp_path):
    where = {"ANTIPHON_URL": agent.url, "ANTIPHON_API_KEY": agent.api_key}
    assert "sunny" in run(clients_python, "examples/openai_client.py", SAID["weather"], tmp_path / "reply.wav", **where)

"""The protocols, run with no socket and no server."""

import asyncio
import json
import threading
from types import SimpleNamespace

import pytest
from support.endpoint import KEY, ScriptedEndpoint
from support.sockets import OPENINGS
from support.sound import FRANCE, wav

import antiphon
from antiphon.frontend.voices import VoiceStore
from antiphon.server.limits import Limits
from antiphon.server.protocol import Caller
from antiphon.server.routes import ROUTES
from antiphon.server.transport.exchange import DisconnectedError, Exchange

LIVE = "/v1/live/sessions"


@pytest.fixture(scope="module")
def endpoint():
    with ScriptedEndpoint() as endpoint:
        yield endpoint


@pytest.fixture(scope="module")
def everything(voxtral, voxcpm, moshi, endpoint, say, tmp_path_factory):
    VoiceStore(voices := tmp_path_factory.mktemp("voices")).add("anna", wav(say(FRANCE)))
    models = {"asr": voxtral, "tts": voxcpm, "duplex": moshi, "llm": endpoint.url, "llm_model": "scripted"}
    with antiphon.Engine(**models, llm_api_key=KEY, weights="f32", voices_dir=voices, allow_slow=True).load() as engine:
        yield engine


class Script:
    """A transport. Its client takes the steps in turn: an event is sent, and a type is waited for."""

    def __init__(self, steps):
        self.steps, self.events, self.arrivals = list(steps), [], asyncio.Queue()

    async def receive(self):
        while self.steps:
            if isinstance(step := self.steps.pop(0), dict):
                return json.dumps(step)
            while await asyncio.wait_for(self.arrivals.get(), 60) != step:
                pass
        raise DisconnectedError

    async def send(self, frame):
        self.events.append({"type": "binary"} if isinstance(frame, bytes) else json.loads(frame))
        self.arrivals.put_nowait(self.events[-1]["type"])

    async def close(self, code, last=None):
        raise AssertionError(last)


def converse(engine, route, *steps):
    if isinstance(route, str):
        route = next(row for row in ROUTES if row.path == route.partition("?")[0] and not row.when)
    sessions = engine._sessions
    service = SimpleNamespace(
        limits=Limits(), sessions=lambda: sessions, running_sessions=lambda: asyncio.sleep(0, sessions)
    )

    async def run():
        script = Script(steps)
        await Exchange(script, await route.serve(Caller(service)), route, service.limits).run()
        return script.events

    events = asyncio.run(run())
    assert not any(engine._client.admission.taken.values())
    return events


def start(**session):
    return {"type": "session.start", "session": session}


def update(**session):
    return {"type": "session.update", "session": session}


@pytest.mark.parametrize(
    ("protocol", "steps"),
    [
        ("realtime", ["session.updated"]),
        ("vllm", [{"type": "input_audio_buffer.commit", "final": True}, "transcription.done"]),
        ("live", ["session.started"]),
        ("omni", ["session.created"]),
        ("speech", [{"type": "input.text", "text": "Hi."}, {"type": "input.done"}, "session.done"]),
        ("moshi", ["binary"]),
    ],
)
def test_every_protocol_runs_over_any_transport(everything, protocol, steps):
    path, opening = OPENINGS[protocol]
    kinds = [event["type"] for event in converse(everything, path, *filter(None, [opening, *steps]))]
    assert steps[-1] in kinds
    assert "error" not in kinds


@pytest.mark.parametrize(
    ("named", "answer"), [(None, "error"), ("duplex", "error"), ("llm", "session.thinking.appended")]
)
def test_live_answers_with_the_model_that_is_named(everything, named, answer):
    """Only the cascade takes text during a call."""
    model = everything._sessions.model(named).name if named else "gpt-live-1"
    inject = {"type": "session.thinking.append", "content": "Hm."}
    assert converse(everything, LIVE, start(model=model), inject, answer)[-1]["type"] == answer


def test_a_live_update_takes_effect_on_the_cascade(everything, endpoint):
    endpoint.reset()
    changes = update(instructions="Be brief.", audio={"output": {"voice": "anna"}})
    ask = {"type": "session.commentary.append", "content": "Greet them."}
    opening = start(model="scripted", instructions="Be long.", audio={"format": {"type": "audio/pcmu"}})
    events = converse(everything, LIVE, opening, changes, ask, "session.output_audio.delta")
    told = next(event["session"] for event in events if event["type"] == "session.updated")
    assert (told["instructions"], told["audio"]["output"]["voice"]) == ("Be brief.", "anna")
    assert told["audio"]["format"]["type"] == "audio/pcmu"
    assert endpoint.requests[0]["messages"][0]["content"].startswith("Be brief.")


@pytest.mark.parametrize(
    ("model", "change", "cause"),
    [
        ("scripted", {"audio": {"format": {"type": "audio/pcmu"}}}, "the format cannot change"),
        ("scripted", {"model": "gpt-live-1"}, "the model cannot change"),
        ("scripted", {"audio": {"output": {"voice": "nobody"}}}, "no voice 'nobody'"),
        ("gpt-live-1", {"instructions": "Be brief."}, "the instructions cannot change"),
    ],
)
def test_a_live_update_that_cannot_take_effect_is_refused(everything, model, change, cause):
    same = update(model=model, delegation={"type": "client"})
    started, refusal, updated = converse(
        everything, LIVE, start(model=model), update(**change), same, "session.updated"
    )
    assert cause in refusal["error"]["message"]
    assert updated["session"] == started["session"]


@pytest.mark.parametrize(
    ("path", "event", "answer"),
    [
        ("/v1/realtime", update(audio={"output": {"voice": "anna"}}), "session.updated"),
        ("/v1/realtime", {"type": "response.create", "response": {"voice": "anna"}}, "response.created"),
        (LIVE, start(model="scripted", audio={"output": {"voice": "anna"}}), "session.started"),
    ],
)
def test_a_saved_voice_is_loaded_off_the_event_loop(everything, monkeypatch, path, event, answer):
    threads, load = [], VoiceStore.load
    monkeypatch.setattr(VoiceStore, "load", lambda *given: threads.append(threading.current_thread()) or load(*given))
    converse(everything, path, event, answer)
    assert threads
    assert threading.current_thread() not in threads


def test_the_manuals_example_of_a_protocol_speaks(everything, request):
    page, example = request.config.rootpath / "docs/internals/adding-a-protocol.md", {}
    exec(page.read_text().partition("```python")[2].partition("```")[0], example)
    events = converse(everything, example["ROW"], {"sing": "Hi."}, {"say": "Hi."}, "binary")
    assert [event["type"] for event in events[:3]] == ["error", "accepted", "binary"]

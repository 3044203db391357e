"""A chat endpoint in the place of the chat model: a scripted one, and a real server."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
from support.endpoint import HANG, KEY, ScriptedEndpoint, Whole, chunk, says, text_chunks
from support.realtime import RATE, call, heard_in
from support.server import Server, wait_for
from support.sound import FRANCE, only, wav

import antiphon
from antiphon import InputError, ModelError, TextDelta, registry
from antiphon.core.events import OutputEnded, Refused, ToolCall
from antiphon.core.inputs import Chat, ChatOptions, Message
from antiphon.frontend.endpoint.settings import ChatEndpoint

SYSTEM, QUESTION = Message("system", "Be brief."), Message("user", FRANCE)
HISTORY = [Message(["user", "assistant"][number % 2], f"turn {number}. " * 10) for number in range(41)]


@pytest.fixture
def endpoint():
    with ScriptedEndpoint() as endpoint:
        yield endpoint


def ask(url, messages=(SYSTEM, QUESTION), **settings):
    with antiphon.Engine(asr=None, tts=None, llm=url, **{"llm_api_key": KEY, **settings}).load() as engine:
        session = engine._sessions.chat(ChatOptions())
        session.finish([Chat(tuple(messages))])
        events = list(session.events())
    return "".join(event.text for event in only(TextDelta, events)), events


def test_a_recording_is_answered_through_an_endpoint_and_its_failure_is_raised(endpoint, say):
    with antiphon.Engine(llm=endpoint.url, llm_model="mine", llm_api_key=KEY) as engine:
        reply = engine.converse(wav(say(FRANCE)))
        assert (reply.text, endpoint.requests[0]["model"]) == ("The capital of France is Paris.", "mine")
        assert reply.audio.samples.size > reply.audio.sample_rate
        endpoint.script = lambda _: Whole(503, {"error": {"message": "warming up"}})
        with pytest.raises(ModelError, match=r"503.*warming up"):
            engine.converse(wav(say(FRANCE)))


@pytest.mark.parametrize(
    ("script", "text"),
    [
        (says("Line\u2028and 日本語."), "Line\u2028and 日本語."),
        (says("<think>\nLet me see.</think>\n\nYes."), "Yes."),
        (says("<"), "<"),
        ([bytes([byte]) for byte in 'data:{"choices":[{"delta":{"content":"é"}}]}\n\ndata: [DONE]'.encode()], "é"),
        (Whole(200, {"choices": [{"message": {"content": "At once."}, "finish_reason": "stop"}]}), "At once."),
    ],
)
def test_text_arrives_whole_however_it_is_sent(endpoint, script, text):
    endpoint.script = lambda _: script
    said, events = ask(endpoint.url)
    assert (said, events[-1].reason) == (text, "stop")


def test_calls_without_numbers_stay_apart_and_one_that_is_cut_short_is_not_made(endpoint):
    pieces = [chunk(tool_calls=[{"id": name, "function": {"name": name, "arguments": {"n": 1}}}]) for name in "ab"]
    endpoint.script = lambda _: [*pieces, chunk("tool_calls")]
    calls = only(ToolCall, ask(endpoint.url)[1])
    assert [(made.name, made.arguments) for made in calls] == [("a", '{"n": 1}'), ("b", '{"n": 1}')]
    endpoint.script = lambda _: [*pieces, chunk("length")]
    assert ask(endpoint.url)[1] == [OutputEnded("length")]


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (HANG, "no text for 0.5 s"),
        ([*text_chunks("Well"), HANG], "no text for 0.5 s"),
        (text_chunks("Well"), "broke off"),
        ([b"data: <html>\n\n"], "something other"),
        ([{"error": {"message": f"out of memory for {KEY}"}}], "out of memory"),
        (Whole(404, {"error": "no model of that name"}), "404.*no model"),
        ([chunk(content="word " * 1000)] * 20, "ran past"),
        ([b"x" * (9 << 20)], "more than"),
    ],
)
def test_each_failure_is_named_and_never_shows_the_key(endpoint, script, cause):
    endpoint.script = lambda _: script
    [refused] = only(Refused, ask(endpoint.url, llm_timeout_s=0.5 if "no text" in cause else 60)[1])
    with pytest.raises(ModelError, match=cause):
        raise refused.error
    assert KEY not in str(refused.error)


def test_a_wrong_key_and_a_closed_port_name_the_flag_to_check(endpoint):
    assert "--llm-api-key" in str(ask(endpoint.url, llm_api_key="wrong")[1][-1].error)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert "connection" in str(ask(f"http://127.0.0.1:{deaf.getsockname()[1]}")[1][-1].error)


def test_fields_that_the_endpoint_refuses_by_name_are_left_out(endpoint):
    def fussy(request):
        if "max_tokens" in request:
            return Whole(400, {"error": {"message": "Use 'max_completion_tokens' instead."}})
        return Whole(400, {"error": {"param": "temperature"}}) if "temperature" in request else says("Fine.")

    endpoint.script = fussy
    assert ask(endpoint.url)[0] == "Fine."
    assert endpoint.requests[-1]["max_completion_tokens"] == 256


@pytest.mark.parametrize("context", [400, None])
def test_history_is_trimmed_to_the_context_whether_that_is_given_or_found(endpoint, context):
    full = Whole(400, {"error": {"message": "This model's maximum context length is 400 tokens."}})
    endpoint.script = lambda request: (
        full if sum(len(m["content"]) for m in request["messages"]) > 1200 else says("Ok.")
    )
    assert ask(endpoint.url, [SYSTEM, *HISTORY], context=context)[0] == "Ok."
    first, second, *_, last = endpoint.requests[-1]["messages"]
    assert (first["content"], second["role"], last["content"]) == (SYSTEM.content, "user", HISTORY[-1].content)
    assert (len(endpoint.requests) == 1) == bool(context)
    refusal = ask(endpoint.url, [SYSTEM, Message("user", "long " * 500)], context=context)[1][-1]
    assert isinstance(refusal.error, InputError)


@pytest.mark.parametrize("path", ["", "/", "/v1", "/v1/", "/v1/chat/completions"])
def test_the_url_may_be_written_in_any_of_the_usual_ways(path):
    assert ChatEndpoint(f"http://127.0.0.1:1{path}?v=2").chat_url == "http://127.0.0.1:1/v1/chat/completions?v=2"


@pytest.mark.parametrize(
    "settings",
    [
        {"llm": "ws://127.0.0.1:1"},
        {"llm": "http://"},
        {"llm": "http://127.0.0.1:port"},
        {"llm": "http://127.0.0.1:1", "llm_timeout_s": 0},
        {"llm": "http://127.0.0.1:1", "llm_api_key": "two\nlines"},
        {"llm_model": "needs-a-url"},
    ],
)
def test_bad_settings_are_refused_before_any_request(settings):
    with pytest.raises(InputError, match="endpoint"):
        antiphon.Engine(**settings)


@pytest.fixture
def transformers_serve(tmp_path):
    folder = str(registry.locate("smollm2").path)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [Path(sys.executable).with_name("transformers"), "serve", folder, "--device", "cpu", "--dtype", "float32"]
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "OMP_NUM_THREADS": "1"}
    log = tmp_path / "log"
    with log.open("wb") as output:
        address = ["--host", "127.0.0.1", "--port", str(port)]
        process = subprocess.Popen([*command, *address], env=os.environ | offline, stdout=output, stderr=output)

    def is_up():
        assert process.poll() is None, log.read_text()
        try:
            return httpx.get(f"http://127.0.0.1:{port}/health").is_success
        except httpx.TransportError:
            return False

    try:
        wait_for(is_up, 180)
        yield f"http://127.0.0.1:{port}/v1", folder
    finally:
        process.kill()
        process.wait()


@pytest.mark.long
def test_a_conversation_through_a_real_server(transformers_serve, steady_voice, engine, say):
    url, model = transformers_serve
    flags = "--tts", steady_voice(), "--llm", url, "--llm-model", model, "--llm-timeout-s", 120
    with Server(*flags) as server, call(server) as caller:
        caller.speak(say(FRANCE, RATE), then_silence_s=1.2)
        assert "Paris" in heard_in(engine, caller.until("response.done"))
        caller.write("What is the most famous tower in that city?")
        assert "Eiffel" in str(caller.respond()[-1])
        caller.write("Tell me a long story about a dragon.")
        caller.send("response.create")
        caller.until("response.output_audio.delta")
        caller.send("response.cancel")
        assert caller.until("response.done")[-1]["response"]["status"] == "cancelled"
        caller.write("Tell me more.")
        cut = caller.respond(max_output_tokens=3)[-1]["response"]
        assert (cut["status"], cut["usage"]["output_tokens"]) == ("incomplete", 3)

"""What real chat endpoints demand, and what they send."""

import contextlib
import itertools
import json
import threading
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.endpoint import KEY, ScriptedEndpoint, Whole, call_chunks, chunk, order_fault, says, text_chunks
from support.server import wait_for
from support.sound import only, pieces

import antiphon
from antiphon import InputError, TextDelta
from antiphon.agent.history import Entry, History
from antiphon.core.events import CallOrigin, OutputEnded, Refused, ToolCall
from antiphon.core.inputs import Chat, ChatOptions, Message
from antiphon.frontend.endpoint.request import Request
from antiphon.frontend.endpoint.settings import ChatEndpoint
from antiphon.frontend.endpoint.thoughts import ThoughtFilter


@pytest.fixture
def endpoint():
    with ScriptedEndpoint() as endpoint:
        yield endpoint


@contextlib.contextmanager
def asking(endpoint, wait=True, **settings):
    """A function that asks for one reply, and gives its text and its last events."""
    with antiphon.Engine(asr=None, tts=None, llm=endpoint.url, llm_api_key=KEY, **settings).load() as engine:

        def ask(*messages):
            session = engine._sessions.chat(ChatOptions())
            session.finish([Chat(messages or (Message("user", "Hi"),))])
            events = list(session.events())
            return "".join(e.text for e in only(TextDelta, events)), [e for e in events if not isinstance(e, TextDelta)]

        wait_for(lambda: not wait or engine._client.endpoint_state != "starting")
        yield ask


def in_turn(*answers):
    remaining = iter(answers)
    return lambda _: next(remaining)


CALLS = [
    ToolCall(f"call_{number}", "f", "{}", origin)
    for number, origin in enumerate([None, CallOrigin("a", 0, "0"), CallOrigin("a", 1, "0"), CallOrigin("b", 0, "0")])
]
ENTRIES = st.one_of(
    st.builds(Entry, st.sampled_from(["system", "user", "assistant"]), st.sampled_from(["", " ", "Words."])),
    st.builds(Entry, st.sampled_from(["assistant", "tool"]), st.just(""), st.sampled_from(CALLS)),
)


@settings(max_examples=400)
@given(st.lists(ENTRIES, max_size=12), st.sampled_from(["", "Be brief."]), st.sampled_from([8, 16, 10**6]))
def test_any_history_is_one_that_strict_templates_accept(entries, instructions, context):
    messages = History(entries).messages(instructions)
    request = Request(ChatEndpoint("http://127.0.0.1:1"), Chat(messages), ChatOptions()).fitted(context)
    sent = request.body()["messages"]
    assert order_fault(sent) is None
    if context == 10**6:
        assert str(sent).count("Words.") == sum(entry.text == "Words." for entry in entries)


def test_a_template_without_a_system_role_gets_the_instructions_in_the_first_turn(endpoint):
    refusal = Whole(500, {"error": {"message": "System role not supported"}})
    endpoint.script = lambda request: refusal if request["messages"][0]["role"] == "system" else says("Ok.")
    with asking(endpoint) as ask:
        assert ask(Message("system", "Be brief."), Message("user", "Hi"))[0] == "Ok."
    assert endpoint.requests[-1]["messages"] == [{"role": "user", "content": "Be brief.\n\nHi"}]


def test_calls_go_back_under_the_endpoints_own_ids_with_their_signatures_and_together(endpoint):
    signature = {"extra_content": {"google": {"thought_signature": "c2ln"}}}
    made = [{"id": "abcDEF123", **signature}, {"id": "abcDEF123"}, {}]
    endpoint.script = lambda _: [
        *(chunk(tool_calls=[{"index": n, "function": {"name": "f"}, **own}]) for n, own in enumerate(made)),
        chunk("tool_calls"),
    ]
    with asking(endpoint) as ask:
        calls = only(ToolCall, ask()[1])
        entries = [Entry("user", "Hi"), *(Entry("assistant", call=call) for call in calls)]
        ask(*History([*entries, *(Entry("tool", call.id, call) for call in reversed(calls))]).messages(""))
    _, asked, *results = endpoint.requests[-1]["messages"]
    first, *others = asked["tool_calls"]
    assert first == {"id": "abcDEF123", "type": "function", "function": {"name": "f", "arguments": "{}"}, **signature}
    assert [(len(call["id"]), call["id"].isalnum()) for call in others] == [(9, True)] * 2
    assert [result["content"] for result in results] == [call.id for call in calls]


@pytest.mark.parametrize(
    "thinking",
    [
        [chunk(reasoning_content="Let me see."), chunk("length")],
        [chunk(reasoning="Let me see."), chunk("length")],
        [*text_chunks("<think>Let me see."), chunk("length")],
        [chunk(content=[{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]), chunk("length")],
    ],
)
def test_a_reply_that_was_all_thought_fails_with_the_remedy(endpoint, thinking):
    endpoint.script = lambda _: thinking
    with asking(endpoint) as ask:
        text, [refused] = ask()
    assert (text, "--llm-extra-body" in str(refused.error)) == ("", True)


def test_content_in_parts_gives_its_text(endpoint):
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}, {"type": "text", "text": "Yes."}]
    endpoint.script = lambda _: [chunk(content=parts), chunk("stop")]
    with asking(endpoint) as ask:
        assert ask()[0] == "Yes."


def test_thoughts_that_the_template_opened_are_not_said_even_in_the_first_reply(endpoint):
    def slowly(text, reason="stop"):
        return lambda _: (time.sleep(0.005) or step for step in [*text_chunks(text), chunk(reason)])

    endpoint.script = endpoint.warm_up_script = slowly("They greet me.\n</think>\n\nHello.")
    with asking(endpoint) as ask:
        assert ask()[0] == "Hello."
        endpoint.script = slowly("They greet me, and", "length")
        assert isinstance(ask()[1][0], Refused)
        endpoint.script = slowly("No thought this time.")
        assert ask()[0] == "No thought this time."


@given(st.lists(st.sampled_from(["a", " ", "<", "<t", "</think", "<think>hm</think>"]), max_size=8), st.integers(1, 9))
def test_thoughts_are_found_however_the_text_is_cut(parts, size):
    text, thoughts = "".join(parts), ThoughtFilter(may_be_open=False)
    said = "".join(map(thoughts.add, pieces(text, size))) + thoughts.rest(is_thought=False)
    assert said == text.replace("<think>hm</think>", "").lstrip()


@pytest.mark.parametrize("form", [dict, json.dumps])
def test_extra_json_is_added_to_every_request_and_null_takes_a_field_out(endpoint, form):
    extra = {"chat_template_kwargs": {"enable_thinking": False}, "temperature": None}
    with asking(endpoint, llm_extra_body=form(extra)) as ask:
        ask()
    for request in (*endpoint.warm_ups, *endpoint.requests):
        assert (request["chat_template_kwargs"], "temperature" in request) == ({"enable_thinking": False}, False)


@pytest.mark.parametrize("extra", ["{", "[1]", '{"a": NaN}', '{"messages": []}', {"a": object()}])
def test_extra_json_that_cannot_work_is_refused_at_the_start(extra):
    with pytest.raises(InputError, match="--llm-extra-body"):
        antiphon.Engine(llm="http://127.0.0.1:1", llm_extra_body=extra)


def test_the_warm_up_outlasts_the_timeout_of_a_reply_that_gives_up(endpoint):
    loaded = threading.Event()
    endpoint.script = endpoint.warm_up_script = lambda _: loaded.wait(60) and says("Ok.")
    with asking(endpoint, wait=False, llm_timeout_s=0.2) as ask:
        assert "no text for 0.2 s" in str(ask()[1][0].error)
        loaded.set()
        wait_for(lambda: ask()[0] == "Ok.")
    assert len(endpoint.warm_ups) == 1
    assert endpoint.warm_ups[0] not in endpoint.hung_up


def test_a_passing_refusal_is_tried_twice_more_and_a_short_retry_after_is_honoured(endpoint):
    busy, limited = Whole(503, "busy"), Whole(429, "slow down", [("retry-after", "0.7")])
    endpoint.script = in_turn(limited, busy, says("Ok."), busy, busy, busy, Whole(429, "", [("retry-after", "60")]))
    with asking(endpoint) as ask:
        started = time.monotonic()
        assert (ask()[0], time.monotonic() - started >= 1.2) == ("Ok.", True)
        assert ("503" in str(ask()[1][0].error), len(endpoint.requests)) == (True, 6)
        assert ("429" in str(ask()[1][0].error), len(endpoint.requests)) == (True, 7)


def test_one_connection_serves_turn_after_turn(endpoint):
    with asking(endpoint) as ask:
        assert [ask()[0] for _ in range(3)] == ["I am listening."] * 3
    assert (len(endpoint.ports), len(set(endpoint.ports))) == (4, 1)


def test_only_the_errors_own_param_teaches_what_to_leave_out(endpoint):
    words = "the temperature and max_completion_tokens"
    quoting = Whole(400, {"error": {"message": f"Bad input: {words}", "param": "messages"}})
    naming = Whole(400, {"error": {"message": "Unknown field temperature"}})
    blaming = Whole(400, {"error": {"param": "temperature", "code": "unsupported_value"}})
    endpoint.script = in_turn(quoting, naming, says("Ok."), blaming, says("Ok."), says("Ok."))
    with asking(endpoint) as ask:
        assert "400" in str(ask(Message("user", words))[1][0].error)
        assert [ask()[0] for _ in range(3)] == ["Ok."] * 3
    assert ["temperature" in request for request in endpoint.requests] == [True, True, False, True, False, False]
    assert all("max_tokens" in request for request in endpoint.requests)


@pytest.mark.parametrize(
    ("reason", "ending"), [("content_filter", "filtered"), ("model_length", "length"), ("eos", "stop")]
)
def test_the_finish_reason_is_passed_on(endpoint, reason, ending):
    endpoint.script = lambda _: [*text_chunks("Well"), chunk(reason)]
    with asking(endpoint) as ask:
        assert ask() == ("Well", [OutputEnded(ending)])


def test_a_reply_has_a_bound_on_its_calls(endpoint):
    endpoint.script = lambda _: itertools.chain.from_iterable(call_chunks(n, "f", "{}") for n in range(3200))
    with asking(endpoint) as ask:
        assert "more than 128 function calls" in str(ask()[1][0].error)


def test_a_long_thought_is_not_kept_and_so_not_searched_again():
    thoughts = ThoughtFilter(may_be_open=False)
    assert not any(map(thoughts.add, ["<think>", *["word <"] * 8000]))
    assert len(repr(vars(thoughts))) < 200
    assert thoughts.add("/think>Yes.") == "Yes."

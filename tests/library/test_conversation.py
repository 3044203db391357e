"""Steering a conversation, and its tools. A scripted endpoint that refuses a disorderly history is the chat model."""

import asyncio
import datetime
import functools
import json
import sys
import threading
from typing import Annotated, Literal

import numpy as np
import pytest
from pydantic import BaseModel, Field
from support.calls import in_loop
from support.endpoint import KEY, TALE, ScriptedEndpoint, call_chunks, chunk, says
from support.sound import FRANCE, JAPAN, only, silence, wav

import antiphon
from antiphon import Audio, InputError, ReplyEnded, SpeechStarted, ToolResult
from antiphon.library.functions import Function

WEATHER, SUNNY, PARIS = "How is the weather in Paris?", "The weather is sunny today.", "The capital of France is Paris."


@pytest.fixture(scope="module")
def _scripted(steady_voice):
    with ScriptedEndpoint() as endpoint:
        chat = {"llm": endpoint.url, "llm_model": "scripted", "llm_api_key": KEY, "llm_timeout_s": 60}
        with antiphon.Engine(tts=steady_voice(), allow_slow=True, **chat) as engine:
            yield endpoint, engine


@pytest.fixture
def endpoint(_scripted):
    _scripted[0].reset()
    return _scripted[0]


@pytest.fixture
def converse(_scripted, endpoint):
    yield functools.partial(_scripted[1].open_conversation, sample_rate=16_000)
    assert not any(_scripted[1]._client.admission.taken.values())


def get_weather(city: str) -> str:
    """The weather in a city."""
    return f"It is sunny in {city}."


def until(kind, call):
    return next(event for event in call if isinstance(event, kind))


def replies(call):
    call.finish()
    return [event.error or event.text for event in only(ReplyEnded, call) if event.text or event.error]


def calling(*calls):
    made = [own for place, call in enumerate(calls) for own in call_chunks(place, *call)]
    return lambda asked: says("Done.") if asked["messages"][-1]["role"] == "tool" else [*made, chunk("tool_calls")]


def test_a_spoken_question_is_answered_by_a_function_after_the_input_has_finished(converse, endpoint, say):
    with converse(tools=[get_weather]) as call:
        call.push(say(WEATHER))
        call.finish()
        events = list(call)
    assert only(ToolResult, events) == [ToolResult("get_weather", '{"city": "Paris"}', "It is sunny in Paris.")]
    assert events[-1] == ReplyEnded(SUNNY, "completed")
    parameters = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    described = {"name": "get_weather", "description": "The weather in a city.", "parameters": parameters}
    assert endpoint.requests[0]["tools"] == [{"type": "function", "function": described}]


def test_the_greeting_messages_and_exact_words_take_their_turns(converse, endpoint):
    with converse(greeting="Hello.", tools=[get_weather]) as call:
        call.send(WEATHER)
        call.say("Anything else?")
        call.send(FRANCE)
        assert replies(call) == ["Hello.", SUNNY, "Anything else?", PARIS]
        for late in (call.say, call.send):
            with pytest.raises(InputError, match=r"ended|finished"):
                late("Hello?")
    assert len(endpoint.requests) == 3


def test_exact_words_are_spoken_without_the_chat_model(converse, endpoint, engine):
    with converse() as call:
        call.say(JAPAN)
        call.finish()
        assert engine.transcribe(wav(np.concatenate([audio.samples for audio in only(Audio, call)]))).text == JAPAN
    assert (call.history, endpoint.requests) == ([{"role": "assistant", "content": JAPAN}], [])


def test_exact_words_wait_for_the_person_and_their_answer(converse, say):
    with converse() as call:
        call.push(say(FRANCE)[:16_000])
        until(SpeechStarted, call)
        call.say("Goodbye.")
        call.push(say(FRANCE)[16_000:])
        assert replies(call) == [PARIS, "Goodbye."]


def test_a_tool_can_fill_its_time_with_words(converse):
    def get_weather(city):
        call.say("One moment.")
        call.say("Nearly there.")
        return "sunny"

    with converse(tools=[get_weather]) as call:
        call.send(WEATHER)
        assert replies(call) == ["One moment.", "Nearly there.", SUNNY]


def test_the_person_is_answered_while_a_tool_runs(converse, say):
    may_return = threading.Event()

    def get_weather(city):
        return may_return.wait(60) and "sunny"

    with converse(tools=[get_weather]) as call:
        call.send(WEATHER)
        until(ReplyEnded, call)
        call.push(np.concatenate([say(FRANCE), silence(1.2)]))
        assert until(ReplyEnded, call).text == PARIS
        may_return.set()
        assert replies(call) == [SUNNY]


@in_loop
async def test_tools_run_side_by_side_and_async_ones_on_the_readers_loop(converse, endpoint):
    loop, both = asyncio.get_running_loop(), asyncio.Barrier(2)

    async def first():
        await both.wait()
        return {"same_loop": asyncio.get_running_loop() is loop, "mean": np.float32(1.5)}

    def second():
        asyncio.run_coroutine_threadsafe(both.wait(), loop).result(30)

    endpoint.script = calling(("first", "{}"), ("second", ""))
    async with converse(tools=[first, second]) as call:
        call.send("Go.")
        call.finish()
        results = {event.name: event.result async for event in call if isinstance(event, ToolResult)}
    assert results == {"first": '{"same_loop":true,"mean":1.5}', "second": "Done."}
    assert len(endpoint.requests) == 2


def test_the_chat_model_is_told_whatever_goes_wrong_with_a_tool(converse, endpoint):
    def divide(by: int):
        return 1 / by

    async def hang():
        await asyncio.sleep(60)

    def leave():
        sys.exit("bye")

    def search():
        return next(iter(()))

    def flood():
        return "x" * 40_000

    causes = {
        ("divide", '{"by": 0}'): "ZeroDivisionError: division by zero",
        ("divide", '{"by": "many"}'): "by: Input should be a valid integer",
        ("divide", "[1]"): "not a JSON object",
        ("invented", "{}"): "no such tool",
        ("hang", "{}"): "did not answer in 1 s",
        ("leave", "{}"): "SystemExit",
        ("search", "{}"): "StopIteration",
        ("flood", "{}"): "longer than the limit",
    }
    endpoint.script = calling(*causes)
    with converse(tools=[divide, hang, leave, search, flood], tool_timeout_s=1) as call:
        call.send("Go.")
        call.finish()
        events = list(call)
    results = {(event.name, event.arguments): event for event in only(ToolResult, events)}
    for made, cause in causes.items():
        assert cause in json.loads(results[made].result)["error"]
    assert isinstance(results["divide", '{"by": 0}'].error, ZeroDivisionError)
    assert events[-1].text == "Done."


@pytest.mark.parametrize("obeys", [True, False])
def test_a_chat_model_that_keeps_calling_is_stopped(converse, endpoint, obeys):
    runs = []

    def again():
        runs.append(None)

    endpoint.script = lambda asked: (
        says("I give up.")
        if obeys and asked.get("tool_choice") == "none"
        else [*call_chunks(0, "again", "{}"), chunk("tool_calls")]
    )
    with converse(tools=[again]) as call:
        call.send("Go.")
        assert replies(call) == ["I give up."] * obeys
    assert (len(runs), len(endpoint.requests)) == (8, 9)


@in_loop
async def test_hanging_up_cancels_an_async_tool(converse):
    started = asyncio.get_running_loop().create_future()

    async def get_weather(city):
        started.set_result(asyncio.current_task())
        await asyncio.sleep(60)

    async with converse(tools=[get_weather]) as call:
        call.send(WEATHER)
        while not isinstance(await call.areceive(), ReplyEnded):
            pass
        task = await started
    await asyncio.wait([task], timeout=30)
    assert task.cancelled()


def test_a_history_goes_on_in_another_conversation_under_other_instructions(converse, endpoint):
    with converse(tools=[get_weather]) as call:
        call.send(WEATHER)
        replies(call)
    saved = json.loads(json.dumps(call.history))
    assert [message["role"] for message in saved] == ["user", "assistant", "tool", "assistant"]
    with converse(history=saved, prompt="Be rude.", tools=[get_weather]) as call:
        assert call.history == saved
        call.send(FRANCE)
        until(ReplyEnded, call)
        call.update(prompt="Be kind.", tools=[])
        call.send(WEATHER)
        assert replies(call) == ["I am listening."]
    before, after = (request["messages"] for request in endpoint.requests[-2:])
    assert [message["content"] for message in before[3:]] == ["It is sunny in Paris.", SUNNY, FRANCE]
    assert (before[0]["content"], after[0]["content"]) == ("Be rude.", "Be kind.")


def test_an_interrupted_reply_keeps_what_was_played_and_the_next_text_follows(converse, endpoint):
    with converse() as call:
        call.send("Tell me a story.")
        call.say("Goodbye.")
        while until(Audio, call) and call._session.history[1].audio_s < 2:
            pass
        call.interrupt(played_s=1)
        assert replies(call)[1:] == ["Goodbye."]
    kept = call.history[1]["content"]
    assert TALE.startswith(kept) and 2 <= len(kept.split()) <= 6


class Address(BaseModel):
    street: str


@in_loop
async def test_arguments_arrive_as_their_types_and_a_partials_are_not_the_models_to_choose():
    def book(
        customer: str,
        day: Annotated[datetime.date, Field(description="The day.")],
        to: "Address",
        json: str,
        size: Literal["small", "large"] = "small",
        **_,
    ):
        return f"{customer} {day:%A} {to.street} {json!r} {size}"

    function = Function(functools.partial(book, customer="own"))
    schema = function.description["parameters"]
    assert (list(schema["properties"]), schema["required"]) == (["day", "to", "json", "size"], ["day", "to", "json"])
    assert schema["properties"]["day"] == {"type": "string", "format": "date", "description": "The day."}
    arguments = {"customer": "other", "day": "2024-01-01", "to": {"street": "High"}, "json": 7}
    assert await function(arguments) == "own Monday High '7' small"


def test_mistakes_name_their_cause_and_take_no_slot(converse):
    def takes_a_lock(lock: threading.Event): ...

    for arguments, cause in [
        ({"tools": get_weather}, "list of functions"),
        ({"tools": [lambda: 1]}, "with a name"),
        ({"tools": [{"name": "f"}]}, "is a function"),
        ({"tools": [get_weather, get_weather]}, "two tools"),
        ({"tools": [takes_a_lock]}, "takes_a_lock cannot be written as JSON"),
        ({"tool_timeout_s": 0}, "tool_timeout_s"),
        ({"greeting": "\ud800"}, "Unicode"),
        ({"history": "Hello."}, "list of chat messages"),
        ({"history": [{"role": "robot", "content": ""}]}, r"history\[0\]\['role'\]"),
        ({"history": [{"role": "tool", "content": "", "tool_call_id": "1"}]}, "no call before it"),
    ]:
        with pytest.raises(InputError, match=cause):
            converse(**arguments)
    with converse() as call:
        for mistake in (lambda: call.say(" "), lambda: call.send(b"Hi"), lambda: call.update(prompt="x" * 40_000)):
            with pytest.raises(InputError):
                mistake()
        call.send(FRANCE)
        assert replies(call) == [PARIS]

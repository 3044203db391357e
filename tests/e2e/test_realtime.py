"""/v1/realtime through the official package. Cases T3, T10, S9 and C4 are faults that other servers' users have met."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.endpoint import WEATHER
from support.realtime import COMPLETED, DELTA, MANUAL, RATE, audio_of, call, heard_in, of_type
from support.server import Server
from support.sound import FRANCE, JAPAN, STORY, words

LONG = "Tell me a long story about a dragon."


def ask(server, speech):
    with call(server) as caller:
        caller.speak(speech, then_silence_s=1, paced=True)
        return caller.until("response.done")


def test_a_spoken_question_is_answered_aloud(server, engine, say):
    events = ask(server, say(FRANCE, RATE))
    assert "Paris" in heard_in(engine, events)
    assert [event["type"] for event in events if not event["type"].endswith(".delta")] == [
        "input_audio_buffer.speech_started",
        "input_audio_buffer.speech_stopped",
        "input_audio_buffer.committed",
        "conversation.item.added",
        "conversation.item.done",
        COMPLETED,
        "response.created",
        "response.output_item.added",
        "conversation.item.added",
        "response.content_part.added",
        "response.output_audio.done",
        "response.output_audio_transcript.done",
        "response.content_part.done",
        "response.output_item.done",
        "conversation.item.done",
        "response.done",
    ]
    assert of_type(COMPLETED, events)[0]["item_id"] == events[0]["item_id"]
    assert len({event["event_id"] for event in events}) == len(events)
    response = events[-1]["response"]
    said = "".join(event["delta"] for event in of_type("response.output_audio_transcript.delta", events))
    assert (response["status"], response["output"][0]["content"][0]["transcript"]) == ("completed", said)
    assert response["usage"]["output_tokens"] > 0


def test_two_callers_each_get_their_own_answer(server, engine, say):
    with ThreadPoolExecutor(2) as pool:
        calls = list(pool.map(ask, [server] * 2, [say(FRANCE, RATE), say("What is the capital of Germany?", RATE)]))
    answers = [heard_in(engine, events) for events in calls]
    assert [("Paris" in answer, "Berlin" in answer) for answer in answers] == [(True, False), (False, True)]


def test_the_default_server_holds_two_calls_in_under_2_gb(say):
    with Server() as server, ThreadPoolExecutor(2) as pool:
        assert [model.id for model in server.openai.models.list()] == ["whisper-base", "smollm2", "piper"]
        for events in pool.map(ask, [server] * 2, [say(FRANCE, RATE)] * 2):
            assert "Paris" in str(events[-1])
            assert audio_of(events).size > RATE
        assert server.resident_bytes() < 2e9


def test_manual_turns_and_a_text_reply(server, say):
    with call(server) as caller:
        session = caller.update(type="realtime", output_modalities=["text"], tracing=None, **MANUAL)
        assert caller.update(audio={"output": {"speed": 1.1}})["audio"]["input"] == session["audio"]["input"]
        caller.speak(say(FRANCE, RATE), then_silence_s=1)
        caller.connection.input_audio_buffer.commit()
        caller.connection.response.create(response={"metadata": {"mine": "1"}, "instructions": None})
        events = caller.until("response.done")
        assert "Paris" in of_type("response.output_text.done", events)[0]["text"]
        assert of_type("response.created", events)[0]["response"]["metadata"] == {"mine": "1"}
        assert not audio_of(events).size
        assert not of_type("input_audio_buffer.speech_started", events)
        caller.write("And what about Italy?")
        caller.send("response.create", response={"max_output_tokens": 2})
        response = caller.until("response.done")[-1]["response"]
        assert (response["status"], response["status_details"]["reason"]) == ("incomplete", "max_output_tokens")


def test_items_can_be_deleted_from_what_the_model_sees(server):
    with call(server) as caller:
        caller.write(JAPAN)
        caller.write(FRANCE, id="mine")
        caller.send("conversation.item.delete", item_id="mine")
        assert caller.receive()["type"] == "conversation.item.deleted"
        caller.send("response.create", response={"output_modalities": ["text"]})
        text = of_type("response.output_text.done", caller.until("response.done"))[0]["text"]
        assert ("Tokyo" in text, "Paris" in text) == (True, False)


def test_speech_over_a_reply_cancels_it_and_the_client_truncates(server, say):
    with call(server) as caller:
        caller.update(audio={"output": {"speed": 0.5}})
        caller.write(LONG)
        caller.send("response.create")
        item_id = caller.until("response.output_audio.delta")[-1]["item_id"]
        caller.speak(say(JAPAN, RATE)[:RATE])
        caller.until("input_audio_buffer.speech_started")
        events = caller.until("response.done")
        assert events[-1]["response"]["status_details"]["reason"] == "turn_detected"
        assert not audio_of(events).size
        caller.send("conversation.item.truncate", item_id=item_id, content_index=0, audio_end_ms=450)
        caller.send("conversation.item.retrieve", item_id=item_id)
        kept = caller.until("conversation.item.retrieved")[-1]["item"]["content"][0]["transcript"]
        whole = events[-1]["response"]["output"][0]["content"][0]["transcript"]
        assert whole.startswith(kept)
        assert len(kept.split()) <= 2 < len(whole.split())


def test_cancel_stops_the_audio_and_the_socket_stays_usable(server, engine):
    with call(server) as caller:
        caller.write(LONG)
        caller.send("response.create")
        events = []
        while audio_of(events).size < RATE:
            events.append(caller.receive())
        caller.send("response.cancel")
        cancelled = caller.until("response.done")[-1]["response"]
        assert (cancelled["status"], cancelled["status_details"]["reason"]) == ("cancelled", "client_cancelled")
        time.sleep(1)
        caller.send("response.cancel")
        assert caller.receive()["error"]["code"] == "response_cancel_not_active"
        caller.write(FRANCE)
        caller.send("response.create")
        events = caller.until("response.done")
        assert all(event.get("response_id") != cancelled["id"] for event in events)
        assert "Paris" in heard_in(engine, events)
    server.wait_until_idle()


def test_a_new_connection_gets_none_of_the_old_reply(server, engine, say):
    with call(server) as caller:
        caller.write(LONG)
        caller.send("response.create")
        caller.until("response.output_audio.delta")
    events = ask(server, say(FRANCE, RATE))
    assert events[0]["type"] == "input_audio_buffer.speech_started"
    assert "Paris" in heard_in(engine, events)
    assert audio_of(events).size < 3 * RATE
    assert "dragon" not in str(of_type("response.output_audio_transcript.delta", events))


def test_five_turns_give_five_finals_in_order(server, say):
    texts = [FRANCE, "Please close the kitchen window.", STORY, JAPAN, "Thank you very much."]
    with call(server, transcription=True) as caller:
        caller.update(
            type="transcription",
            audio={"input": {"turn_detection": None, "transcription": {"model": "gpt-4o-transcribe"}}},
        )
        for text in texts:
            caller.speak(say(text, RATE))
            caller.connection.input_audio_buffer.commit()
        events = [event for _ in texts for event in caller.until(COMPLETED)]
    finals, commits = of_type(COMPLETED, events), of_type("input_audio_buffer.committed", events)
    assert [words(final["transcript"]) for final in finals] == list(map(words, texts))
    assert [final["item_id"] for final in finals] == [commit["item_id"] for commit in commits]
    assert all(later["previous_item_id"] == earlier["item_id"] for earlier, later in itertools.pairwise(commits))
    for final in finals:
        assert (
            "".join(e["delta"] for e in of_type(DELTA, events) if e["item_id"] == final["item_id"])
            == final["transcript"]
        )


def test_a_conversation_socket_can_become_a_transcription_session(server, say):
    with call(server) as caller:
        assert caller.update(type="transcription")["type"] == "transcription"
        caller.speak(say(STORY, RATE)[:RATE])
        caller.connection.input_audio_buffer.clear()
        caller.until("input_audio_buffer.cleared")
        caller.speak(say(FRANCE, RATE), then_silence_s=1)
        assert caller.until(COMPLETED)[-1]["transcript"] == FRANCE
        assert server.streams()["llm"] == 0


@pytest.mark.slow
def test_a_socket_that_was_idle_for_ninety_seconds_still_hears(server, say):
    with call(server, transcription=True) as caller:
        for text, idle_s in [(FRANCE, 90), (JAPAN, 0)]:
            caller.speak(say(text, RATE), then_silence_s=1)
            assert caller.until(COMPLETED)[-1]["transcript"] == text
            time.sleep(idle_s)


def test_each_bad_event_gets_an_error_and_the_call_goes_on(server, say):
    with call(server) as caller:
        for number, (kind, fields, code) in enumerate(
            [
                ("no.such.event", {}, "unknown_event"),
                (["list"], {}, "unknown_event"),
                ("input_audio_buffer.commit", {}, "input_audio_buffer_commit_empty"),
                ("input_audio_buffer.append", {}, "missing_required_parameter"),
                ("input_audio_buffer.append", {"audio": "é!"}, "invalid_base64"),
                ("session.update", {"session": 7}, "invalid_value"),
                ("session.update", {"session": {"audio": {"input": {"format": {"rate": 44_100}}}}}, "invalid_value"),
                (
                    "session.update",
                    {"session": {"audio": {"input": {"transcription": {"language": "xx"}}}}},
                    "invalid_value",
                ),
                ("session.update", {"session": {"audio": {"output": {"voice": "nobody"}}}}, "invalid_value"),
                ("session.update", {"session": {"tools": [{"type": "mcp", "name": "f"}]}}, "invalid_value"),
                ("session.update", {"session": {"model": "moshiko"}}, "model_not_found"),
                ("response.create", {"response": {"conversation": "other"}}, "invalid_value"),
                ("session.update", {"session": {"truncation": "disabled"}}, "invalid_value"),
                ("session.update", {"session": {"prompt": {"id": "stored"}}}, "invalid_value"),
                (
                    "conversation.item.create",
                    {"item": {"type": "function_call_output", "call_id": "none", "output": ""}},
                    "invalid_tool_call_id",
                ),
                ("conversation.item.retrieve", {"item_id": "gone"}, "item_retrieve_invalid_item_id"),
                ("conversation.item.create", {"item": {"type": "message"}}, "missing_required_parameter"),
            ]
        ):
            caller.send(kind, event_id=f"e{number}", **fields)
            error = caller.receive()["error"]
            assert (error["code"], error["event_id"]) == (code, f"e{number}")
        for frame in ("{", "[]", "[" * 100_000):
            caller.connection.send_raw(frame)
            assert caller.receive()["error"]["code"] == "invalid_json"
        caller.speak(say(FRANCE, RATE), then_silence_s=1)
        assert "Paris" in str(caller.until("response.done")[-1])


def test_a_chat_model_without_function_calls_answers_a_session_with_tools_in_words(server):
    with call(server) as caller:
        caller.update(tools=[WEATHER], output_modalities=["text"])
        caller.write(FRANCE)
        assert "Paris" in str(caller.respond()[-1])
        assert "cannot call them" in server.log
        failed = caller.respond(tool_choice="required")[-1]["response"]
        assert "cannot make one" in failed["status_details"]["error"]["message"]


def test_a_message_too_long_for_the_chat_model_fails_that_response_only(server):
    with call(server) as caller:
        item = caller.write("word " * 6000)
        caller.send("response.create")
        response = caller.until("response.done")[-1]["response"]
        assert (response["status"], "shorten" in response["status_details"]["error"]["message"]) == ("failed", True)
        caller.send("conversation.item.delete", item_id=item["id"])
        caller.write(FRANCE)
        caller.send("response.create")
        assert "Paris" in str(caller.until("response.done")[-1])


def test_under_semantic_vad_a_nod_is_not_told_and_an_objection_is(server, say):
    with call(server) as caller:
        caller.update(type="realtime", audio={"input": {"turn_detection": {"type": "semantic_vad"}}})
        script = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": STORY}]}
        caller.connection.response.create(response={"instructions": "Read this verbatim.", "input": [script]})
        caller.until("response.done")
        caller.speak(say("Okay.", RATE), then_silence_s=3)
        caller.speak(say("Stop.", RATE), then_silence_s=3)
        events = caller.until(COMPLETED)
        assert events[0]["type"] == "input_audio_buffer.speech_started"
        assert events[0]["audio_start_ms"] > 3000
        assert words(events[-1]["transcript"]) == ["stop"]

"""What a voice agent needs of /v1/realtime, with a scripted chat endpoint in the place of the chat model."""

import base64
import json
import time

import numpy as np
import pytest
from openai.types.realtime import ClientSecretCreateResponse
from support.endpoint import HANG, KEY, TALE, WEATHER, assistant, call_chunks, chunk, says, text_chunks
from support.realtime import COMPLETED, DELTA, MANUAL, RATE, audio_of, call, heard_in, of_type, validated
from support.server import Server, wait_for
from support.sound import FRANCE, JAPAN, silence, wav, words
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from antiphon.audio import g711
from antiphon.audio.pcm import to_pcm16
from antiphon.server.auth.tokens import Grant, Signer

STORY = "Tell me a story."


def message(text):
    return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}


def turns(request):
    return [(turn["role"], turn["content"]) for turn in request["messages"][1:]]


def test_a_spoken_question_calls_a_function_whose_result_is_spoken(agent, endpoint, engine, say):
    with call(agent) as caller:
        caller.update(tools=[WEATHER], instructions="Be brief.")
        caller.speak(say("How is the weather in Paris?", RATE), then_silence_s=1.2)
        caller.until(COMPLETED)
        events = caller.until("response.done")
        assert [event["type"] for event in events] == [
            "response.created",
            "response.output_item.added",
            "conversation.item.added",
            "response.function_call_arguments.delta",
            "response.function_call_arguments.done",
            "response.output_item.done",
            "conversation.item.done",
            "response.done",
        ]
        [made] = events[-1]["response"]["output"]
        assert (made["name"], json.loads(made["arguments"])) == ("get_weather", {"city": "Paris"})
        output = {"type": "function_call_output", "call_id": made["call_id"], "output": "sunny"}
        caller.send("conversation.item.create", item=output)
        assert caller.until("conversation.item.done")[-1]["previous_item_id"] == made["id"]
        events = caller.respond()
    assert "sunny" in heard_in(engine, events)
    assert events[-1]["response"]["usage"]["total_tokens"] == 18
    request = endpoint.requests[-1]
    system, _, asked, answered = request["messages"]
    assert (request["model"], system) == ("scripted", {"role": "system", "content": "Be brief."})
    assert request["tools"][0]["function"]["parameters"] == WEATHER["parameters"]
    assert asked["tool_calls"][0]["id"] == answered["tool_call_id"] == "call_0" != made["call_id"]


def test_words_come_before_parallel_calls_and_the_choice_of_tool_is_passed_on(agent, endpoint):
    calls = [*call_chunks(0, "get_weather", '{"city": "Rome"}'), *call_chunks(1, "get_time", "{}")]
    endpoint.script = lambda _: [*text_chunks("One moment."), *calls, chunk("tool_calls")]
    with call(agent) as caller:
        caller.update(tools=[WEATHER, {"name": "get_time"}])
        events = caller.respond()
        output = events[-1]["response"]["output"]
        assert [item.get("name") for item in output] == [None, "get_weather", "get_time"]
        done = of_type("response.output_item.done", events)
        assert [(event["output_index"], event["item"]) for event in done] == list(enumerate(output))
        events = caller.respond(tool_choice={"type": "function", "name": "get_weather"}, parallel_tool_calls=False)
        assert len(events[-1]["response"]["output"]) == 2
        assert (len(endpoint.requests[-1]["tools"]), endpoint.requests[-1]["tool_choice"]) == (1, "required")
        caller.send("response.create", response={"tool_choice": {"type": "function", "name": "other"}})
        assert caller.receive()["error"]["param"] == "tool_choice"


def test_speech_stops_the_reply_within_250_ms_of_audio_and_only_played_words_are_remembered(agent, endpoint, say):
    speech = say(FRANCE, RATE)
    onset = np.flatnonzero(np.abs(speech) > 0.02)[0]
    with call(agent) as caller:
        caller.write(STORY)
        caller.send("response.create")
        events = []
        while audio_of(events).size < 6 * RATE:
            events.append(caller.receive())
        caller.speak(speech[: onset + RATE // 4])  # no more is sent until the reply has ended
        caller.until("input_audio_buffer.speech_started")
        stopped = caller.until("response.done")
        assert stopped[-1]["response"]["status_details"]["reason"] == "turn_detected"
        wait_for(lambda: endpoint.hung_up)
        caller.send("conversation.item.truncate", item_id=events[-1]["item_id"], content_index=0, audio_end_ms=2000)
        caller.speak(speech[onset + RATE // 4 :], then_silence_s=1.2)
        assert not audio_of(stopped + caller.until("response.created")).size
        caller.until("response.done")
    story, kept, question = (text for _, text in turns(endpoint.requests[-1]))
    assert (story, question, TALE.startswith(kept)) == (STORY, FRANCE, True)
    really_played = words(agent.openai.audio.transcriptions.create(**upload(audio_of(events)[: 2 * RATE])).text)
    assert abs(len(words(kept)) - len(really_played)) <= 2


def upload(samples, sample_rate=RATE):
    return {"model": "whisper-1", "file": ("speech.wav", wav(samples, sample_rate))}


def test_a_truncate_stops_a_reply_and_the_cancel_that_follows_it_is_no_error(agent):
    with call(agent) as caller:
        caller.write(STORY)
        caller.send("response.create")
        item_id = caller.until("response.output_audio.delta")[-1]["item_id"]
        caller.send("conversation.item.truncate", item_id=item_id, content_index=0, audio_end_ms=0)
        caller.send("response.cancel")
        assert caller.until("response.done")[-1]["response"]["status"] == "cancelled"
        caller.send("conversation.item.retrieve", item_id=item_id)
        assert caller.until("conversation.item.retrieved")[-1]["item"]["content"][0]["transcript"] == ""


def test_silence_after_a_reply_has_been_played_prompts_another(agent, endpoint):
    with call(agent) as caller:
        caller.update(audio={"input": {"turn_detection": {"type": "server_vad", "idle_timeout_ms": 5000}}})
        played_ms = 1000 * audio_of(caller.respond()).size / RATE
        caller.speak(silence(played_ms / 1000 + 5.1, RATE))
        timeout, committed, *_ = caller.until("response.done")
    assert (timeout["type"], timeout["item_id"]) == ("input_audio_buffer.timeout_triggered", committed["item_id"])
    assert (timeout["audio_start_ms"], timeout["audio_end_ms"]) == pytest.approx((played_ms, played_ms + 5000), abs=25)
    assert [role for role, _ in turns(endpoint.requests[-1])] == ["user", "assistant", "user"]


@pytest.mark.slow
def test_an_endpoint_that_never_answers_fails_by_the_deadline_and_the_next_turn_works(endpoint, steady_voice, say):
    endpoint.script = lambda request: HANG if request["messages"][-1]["content"].endswith(JAPAN) else assistant(request)
    flags = "--tts", steady_voice(), "--llm", endpoint.url, "--llm-api-key", KEY, "--llm-timeout-s", 2
    with Server(*flags) as server, call(server) as caller:
        caller.speak(say(JAPAN, RATE), then_silence_s=1.2)
        failed = caller.until("response.done")[-1]["response"]
        assert (failed["status"], "no text for 2 s" in failed["status_details"]["error"]["message"]) == ("failed", True)
        caller.speak(say(FRANCE, RATE), then_silence_s=1.2)
        events = caller.until("response.done")
        assert "Paris" in str(events[-1])
        assert audio_of(events).size > RATE
        assert ("no text for" in server.log, KEY in server.log, "HTTP Request" in server.log) == (True, False, False)


def test_hanging_up_in_mid_reply_ends_the_request_and_the_next_call_gets_none_of_it(agent, endpoint):
    with call(agent) as caller:
        caller.write(STORY)
        caller.send("response.create")
        caller.until("response.output_audio.delta")
    with call(agent) as caller:
        caller.write(FRANCE)
        events = caller.respond()
    assert (
        of_type("response.output_audio_transcript.done", events)[0]["transcript"] == "The capital of France is Paris."
    )
    assert audio_of(events).size < 3 * RATE
    wait_for(lambda: endpoint.hung_up)


def test_a_reply_that_breaks_off_says_what_it_has_and_leaves_nothing_for_the_next(agent, endpoint):
    endpoint.script = lambda _: text_chunks("This is cut")
    with call(agent) as caller:
        failed = caller.respond()[-1]["response"]
        assert (failed["status"], failed["output"][0]["content"][0]["transcript"]) == ("failed", "This is cut")
        endpoint.script = assistant
        assert caller.respond()[-1]["response"]["output"][0]["content"][0]["transcript"] == "I am listening."


def test_the_first_audio_says_where_the_time_went(agent, endpoint, say):
    endpoint.script = lambda _: time.sleep(0.3) or says("Paris. That is its name.")
    speech = say(FRANCE, RATE)
    end = np.flatnonzero(np.abs(speech) > 0.02)[-1]
    with call(agent) as caller:
        caller.speak(speech[: end - RATE // 4])
        caller.until("input_audio_buffer.speech_started")
        time.sleep(0.5)  # before the end of the speech, so it must not count
        started = time.monotonic()
        caller.speak(speech[end - RATE // 4 :], then_silence_s=1.2)
        timings_ms = caller.until("response.output_audio.delta")[-1]["timings_ms"]
        waited_ms = 1000 * (time.monotonic() - started)
        assert "timings_ms" not in str(caller.until("response.done"))
        typed_ms = of_type("response.output_audio.delta", caller.respond())[0]["timings_ms"]
    assert list(timings_ms) == ["transcribe", "chat", "voice", "wait"]
    assert all(isinstance(ms, int) and ms >= 0 for ms in timings_ms.values())
    assert min(timings_ms["transcribe"], timings_ms["voice"], timings_ms["chat"] - 299) > 0
    assert sum(timings_ms.values()) <= waited_ms
    assert (typed_ms["transcribe"], typed_ms["chat"] >= 300) == (0, True)


def test_a_response_out_of_band_runs_beside_the_reply_and_leaves_no_item(agent, endpoint):
    with call(agent) as caller:
        question = caller.write(FRANCE)
        caller.write(STORY)
        caller.send("response.create", response={"output_modalities": ["text"]})
        story_id = caller.until("response.output_text.delta")[-1]["response_id"]
        inputs = [message("Hello."), {"type": "item_reference", "id": question["id"]}]
        events = caller.respond(conversation="none", input=inputs, metadata={"for": "me"}, output_modalities=["text"])
        aside = events[-1]["response"]
        assert (aside["metadata"], aside["conversation_id"], "Paris" in str(aside)) == ({"for": "me"}, None, True)
        assert turns(endpoint.requests[-1]) == [("user", f"Hello.\n\n{FRANCE}")]
        assert not of_type("conversation.item.added", events)
        caller.send("response.cancel", response_id=story_id)
        assert caller.until("response.done")[-1]["response"]["id"] == story_id
        caller.respond(output_modalities=["text"], instructions="Go on.", input=[])
        assert endpoint.requests[-1]["messages"][:-1] == [{"role": "system", "content": "Go on."}]
        caller.write("Thanks.")
        caller.respond(output_modalities=["text"])
        assert "Paris" not in str(endpoint.requests[-1])


def test_responses_out_of_band_are_limited_and_each_can_be_cancelled(agent):
    with call(agent) as caller:
        caller.write(STORY)
        ids = []
        for _ in range(4):
            caller.send("response.create", response={"conversation": "none", "output_modalities": ["text"]})
            ids.append(caller.until("response.created")[-1]["response"]["id"])
        caller.send("response.create", response={"conversation": "none"}, event_id="fifth")
        error = caller.until("error")[-1]["error"]
        assert (error["code"], error["event_id"]) == ("server_busy", "fifth")
        caller.send("response.cancel", response_id=ids[2])
        done = caller.until("response.done")[-1]["response"]
        assert (done["id"], done["status"], agent.streams()["llm"]) == (ids[2], "cancelled", 4)
        for other in (ids[0], ids[1], ids[3]):
            caller.send("response.cancel", response_id=other)
            assert caller.until("response.done")[-1]["response"]["id"] == other


@pytest.mark.parametrize("conversation", ["auto", "none"])
def test_text_to_be_read_verbatim_goes_straight_to_the_voice(agent, endpoint, engine, conversation):
    asked = {"instructions": "Read the user text aloud verbatim. Add nothing.", "conversation": conversation}
    with call(agent) as caller:
        assert heard_in(engine, caller.respond(input=[message(FRANCE)], **asked)) == FRANCE
        assert audio_of(caller.respond(input=[message("...")], **asked)).size
    assert not endpoint.requests


@pytest.mark.parametrize(("conversation", "remembered"), [("auto", True), ("none", False)])
def test_a_response_says_exact_words(agent, endpoint, engine, conversation, remembered):
    with call(agent) as caller:
        assert heard_in(engine, caller.respond(say=JAPAN, conversation=conversation)) == JAPAN
        assert not endpoint.requests
        caller.write("Hello.")
        caller.respond(output_modalities=["text"])
    assert (("assistant", JAPAN) in turns(endpoint.requests[-1])) == remembered


@pytest.mark.parametrize(("heard_hz", "spoken_hz"), [(8000, 16_000), (16_000, 8000)])
def test_pcm_at_the_rates_of_telephones(agent, engine, say, heard_hz, spoken_hz):
    speech = np.concatenate([say(FRANCE, heard_hz), silence(1.2, heard_hz)])
    formats = {"input": {"format": {"type": "audio/pcm", "rate": heard_hz}}, "output": {"format": {"rate": spoken_hz}}}
    with call(agent) as caller:
        caller.send("session.update", session={"audio": formats})
        told = caller.connection.recv().session.audio  # the package's types know only 24 kHz, but it takes others
        assert (told.input.format.rate, told.output.format.rate) == (heard_hz, spoken_hz)
        caller.send("input_audio_buffer.append", audio=base64.b64encode(to_pcm16(speech)).decode())
        events = caller.until("response.done")
        beta = caller.update(input_audio_format="pcm16", output_audio_format="pcm16")
    assert beta["audio"]["input"]["format"]["rate"] == RATE
    assert of_type(COMPLETED, events)[0]["transcript"] == FRANCE
    assert "capital of France" in engine.transcribe(wav(audio_of(events), spoken_hz)).text


@pytest.mark.parametrize(("coding", "law"), [("audio/pcmu", g711.MU_LAW), ("audio/pcma", g711.A_LAW)])
def test_g711_both_ways(agent, engine, say, coding, law):
    speech = np.concatenate([say(FRANCE, 8000), silence(1.2, 8000)])
    with call(agent) as caller:
        caller.update(audio={side: {"format": {"type": coding}} for side in ("input", "output")})
        caller.send("input_audio_buffer.append", audio=base64.b64encode(law.encode(speech)).decode())
        events = caller.until("response.done")
    assert of_type(COMPLETED, events)[0]["transcript"] == FRANCE
    assert "capital of France" in engine.transcribe(wav(audio_of(events, law), 8000)).text


def test_a_recording_in_an_item_is_transcribed_and_items_go_where_they_are_put(agent, endpoint, say):
    audio = base64.b64encode(to_pcm16(say(FRANCE, RATE))).decode()
    with call(agent) as caller:
        caller.update(**MANUAL, output_modalities=["text"])
        caller.send(
            "conversation.item.create", item=message("") | {"content": [{"type": "input_audio", "audio": audio}]}
        )
        assert caller.until(COMPLETED)[-1]["transcript"] == FRANCE
        caller.send("conversation.item.create", item=message("First.") | {"id": "a"}, previous_item_id="root")
        caller.send("conversation.item.create", item=message("Second."), previous_item_id="a")
        assert "Paris" in str(caller.respond()[-1])
    assert turns(endpoint.requests[-1]) == [("user", f"First.\n\nSecond.\n\n{FRANCE}")]


def test_a_reply_that_is_cut_before_its_first_word_does_not_break_later_turns(agent, endpoint):
    endpoint.script = lambda request: HANG if len(endpoint.requests) == 1 else assistant(request)
    with call(agent) as caller:
        caller.write(JAPAN)
        caller.send("response.create")
        wait_for(lambda: endpoint.requests)
        caller.send("response.cancel")
        caller.until("response.done")
        caller.write("Be polite.", role="system")
        caller.write(FRANCE)
        assert [caller.respond()[-1]["response"]["status"] for _ in range(2)] == ["completed"] * 2


def test_the_betas_flat_settings_take_effect(agent, say):
    beta = {
        "input_audio_format": "g711_ulaw",
        "output_audio_format": "g711_alaw",
        "turn_detection": None,
        "voice": "echo",
    }
    with call(agent) as caller:
        session = caller.update(**beta, modalities=["text", "audio"], max_response_output_tokens=9)
        heard, said = session["audio"]["input"], session["audio"]["output"]
        assert (heard["turn_detection"], said["format"]["type"], said["voice"]) == (None, "audio/pcma", "echo")
        assert (session["output_modalities"], session["max_output_tokens"]) == (["audio"], 9)
        caller.send("input_audio_buffer.append", audio=base64.b64encode(g711.MU_LAW.encode(say(FRANCE, 8000))).decode())
        caller.send("input_audio_buffer.commit")
        assert caller.until(COMPLETED)[-1]["transcript"] == FRANCE
        assert of_type("response.output_text.done", caller.respond(modalities=["text"]))
        caller.send("session.update", session={"input_audio_format": "opus"})
        assert caller.receive()["error"]["param"] == "input_audio_format"


def test_transcripts_and_their_deltas_have_logprobs_on_request(agent, say):
    with call(agent, transcription=True) as caller:
        caller.update(include=["item.input_audio_transcription.logprobs"])
        caller.speak(say(FRANCE, RATE), then_silence_s=1.2)
        events = caller.until(COMPLETED)
    for event in (*of_type(DELTA, events), events[-1]):
        assert "".join(entry["token"] for entry in event["logprobs"]) == event.get("delta", FRANCE)
        assert all(-3 < entry["logprob"] <= 0 for entry in event["logprobs"])


def browser(server, secret, path="/v1/realtime"):
    return connect(f"ws{server.url[4:]}{path}", subprotocols=["realtime", f"openai-insecure-api-key.{secret}"])


def test_a_client_secret_opens_realtime_with_its_settings_and_nothing_else(agent):
    settings = {"type": "realtime", "instructions": "Parlez français.", "tools": [WEATHER]}
    created = agent.openai.realtime.client_secrets.with_raw_response.create(
        session=settings, expires_after={"anchor": "created_at", "seconds": 300}
    )
    secret = ClientSecretCreateResponse.model_validate_json(created.text)
    assert 0 < secret.expires_at - time.time() <= 300
    with browser(agent, secret.value) as socket:
        session = validated(json.loads(socket.recv()))["session"]
        assert {key: session[key] for key in settings} == settings
    bearer = {"authorization": f"Bearer {secret.value}"}
    for path in ("/v1/realtime/client_secrets", "/v1/audio/speech"):
        assert agent.http.post(path, headers=bearer, json={}).status_code == 401
    with pytest.raises(InvalidStatus, match="401"), browser(agent, secret.value, "/v1/audio/speech/stream"):
        pass


def test_a_secret_from_another_replica_works_until_it_expires_and_a_foreign_one_never(agent):
    replica, soon = Signer(agent.api_key), int(time.time()) + 600
    with browser(agent, good := replica.sign(Grant(soon, {}))) as socket:
        assert json.loads(socket.recv())["type"] == "session.created"
    expired = replica.sign(Grant(soon - 601, {}))
    for bad in (expired, Signer("other").sign(Grant(soon, {})), f"{good.split('.')[0]}.{expired.split('.')[1]}"):
        with pytest.raises(InvalidStatus, match="401"), browser(agent, bad):
            pass


@pytest.mark.parametrize(
    "request_body",
    [
        {"expires_after": {"seconds": 7201}},
        {"session": {"audio": {"output": {"voice": "nobody"}}}},
        {"session": {"instructions": np.random.default_rng(0).bytes(8000).hex()}},
        [],
    ],
)
def test_a_secret_that_could_not_work_is_refused(agent, request_body):
    key = {"authorization": f"Bearer {agent.api_key}"}
    assert agent.http.post("/v1/realtime/client_secrets", json=request_body, headers=key).status_code == 400


def test_only_reading_the_page_needs_no_key(agent):
    assert 401 not in [agent.http.get(path).status_code for path in ("/", "/static/any.js")]
    assert [agent.http.post("/").status_code, agent.http.get("/staticky").status_code] == [401, 401]

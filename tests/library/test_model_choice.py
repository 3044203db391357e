"""Choosing among an engine's models, from the library, a Realtime session and an agent's file."""

import asyncio
import contextlib
import json
from types import SimpleNamespace

import pytest
from support.calls import in_loop
from support.endpoint import KEY, ScriptedEndpoint
from support.sound import FRANCE, only, wav

import antiphon
from antiphon import InputError, Notice, ReplyEnded, Transcript
from antiphon.agent.language import CallLanguage
from antiphon.agent.responder import ReplyOptions
from antiphon.server.calls.agent_file import Agent
from antiphon.server.protocols.openai.realtime.handler import RealtimeHandler
from antiphon.server.protocols.openai.realtime.settings import Settings

GERMAN = "Wie ist das Wetter heute in der Stadt?"


@pytest.fixture(scope="module")
def endpoint():
    with ScriptedEndpoint() as endpoint:
        yield endpoint


@pytest.fixture(scope="module")
def several(voxtral, steady_voice, endpoint, tmp_path_factory):
    """The German voice is the English one under another label and rate."""
    config = json.loads(steady_voice(16_000).with_suffix(".onnx.json").read_text())
    german = tmp_path_factory.mktemp("german") / "voice.onnx"
    german.symlink_to(steady_voice().resolve())
    german.with_suffix(".onnx.json").write_text(json.dumps(config | {"language": {"code": "de_DE"}}))
    sources = {
        "random": voxtral,
        "english": steady_voice(),
        "german": german,
        "small": endpoint.url,
        "large": endpoint.url,
    }
    settings = {f"{name}.source": source for name, source in sources.items()}
    settings |= {"small.llm_model": "small", "large.llm_model": "large", "random.weights": "f32"}
    models = {"asr": ["whisper-base", "random"], "llm": ["small", "large"], "tts": ["english", "german"]}
    with antiphon.Engine(**models, model_settings=settings, llm_api_key=KEY, allow_slow=True) as engine:
        yield engine


def in_use(engine):
    return {model.name for model in engine._client.models.values() if engine._client.admission.taken[model.key]}


def reply(call):
    events = []
    while not isinstance(event := call.receive(60), ReplyEnded):
        events.append(event)
    assert event.status == "completed"
    return events


def test_a_model_or_a_language_chooses_the_voice(several):
    assert several.speak("Hello.").sample_rate == 22_050
    for text, choice in [("Hallo.", {"model": "german"}), ("Hallo.", {"language": "de"}), (GERMAN, {})]:
        assert several.speak(text, **choice).sample_rate == 16_000
    with several.open_speech(language="German"), several.open_transcription(sample_rate=16_000, model="random"):
        assert in_use(several) == {"german", "random"}


def test_a_conversation_takes_a_model_for_each_stage(several, endpoint, say):
    with several.open_conversation(sample_rate=16_000, model=["german", "random", "large"]):
        assert in_use(several) == {"german", "random", "large"}
    assert "Paris" in several.converse(wav(say(FRANCE)), model="large").text
    assert endpoint.requests[-1]["model"] == "large"


def test_a_name_that_is_not_loaded_for_the_job_is_refused(several):
    for mistake, cause in [
        (lambda: several.speak("Hi.", model="small"), "use english or german"),
        (lambda: several.transcribe(wav([0.0]), model="english"), "use whisper-base or random"),
        (lambda: several.open_transcription(sample_rate=16_000, model="nothing"), "not loaded"),
        (lambda: several.open_conversation(sample_rate=16_000, model="nothing"), "not loaded"),
        (lambda: several.open_conversation(sample_rate=16_000, model=["small", "large"]), "one llm model"),
    ]:
        with pytest.raises(InputError, match=cause):
            mistake()
    assert not in_use(several)


def test_the_voice_follows_the_language_of_a_call_unless_its_model_is_full(several):
    with several.open_conversation(sample_rate=16_000) as call:
        for steer, text, voice in [
            (call.send, GERMAN, "german"),
            (call.send, "OK.", "german"),
            (call.say, "This call will end in about one minute.", "english"),
            (call.send, "Ja.", "german"),
            (call.send, FRANCE, "english"),
        ]:
            steer(text)
            reply(call)
            assert in_use(several) == {"whisper-base", "small", voice}, text
        with contextlib.ExitStack() as others:
            for _ in range(several._client.model("tts", "german").slots):
                others.enter_context(several.open_speech(model="german"))
            call.send(GERMAN)
            [notice] = only(Notice, reply(call))
        assert "made by english" in notice.message


def test_a_spoken_turn_sets_the_language_unless_it_is_too_short_to_tell(several):
    language = CallLanguage(several.load()._client.catalogue)
    for text, heard, voiced in [("Ja.", "de", "de"), ("Ja.", "nl", "de"), (FRANCE, "en", None)]:
        language.hear(Transcript(text=text, language=heard, duration_s=1))
        assert language.voiced(ReplyOptions(), (), None).voice.language == voiced
    assert language.voiced(ReplyOptions(), (), "de").voice.language == "de"


@contextlib.asynccontextmanager
async def realtime(engine, settings):
    handler = RealtimeHandler(engine._sessions, settings, await settings.checked(engine._sessions), 100)

    async def respond():
        await handler.handle({"type": "response.create"})
        done = await asyncio.wait_for(
            anext(event async for event in handler.output() if event["type"] == "response.done"), 60
        )
        assert done["response"]["status"] == "completed"

    with contextlib.closing(handler):
        yield SimpleNamespace(
            handle=handler.handle,
            respond=respond,
            update=lambda **session: handler.handle({"type": "session.update", "session": session}),
        )


@in_loop
async def test_a_realtime_session_changes_its_models(several, endpoint):
    def transcription(model):
        return {"input": {"transcription": {"model": model}}}

    async with realtime(several.load(), Settings(type="realtime", model="gpt-realtime")) as call:
        assert in_use(several) == {"whisper-base", "small", "english"}
        item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": FRANCE}]}
        await call.handle({"type": "conversation.item.create", "item": item})
        await call.update(model="large", audio=transcription("random") | {"output": {"voice": "german"}})
        await call.respond()
        assert (in_use(several), endpoint.requests[-1]["model"]) == ({"random", "large", "german"}, "large")
        await call.handle({"type": "input_audio_buffer.append", "audio": "AAAA" * 8000})
        with pytest.raises(InputError, match="before sending audio"):
            await call.update(audio=transcription("whisper-base"))


@in_loop
async def test_an_agents_file_chooses_its_models_and_its_language_the_voice(several):
    agent = Agent(model="large", transcription_model="random", language="de")
    async with realtime(several.load(), agent.applied_to(Settings(type="realtime"))):
        assert in_use(several) == {"random", "large", "german"}

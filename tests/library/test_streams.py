import asyncio
import io
import re
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.server import wait_for
from support.sound import FRANCE, JAPAN, STORY, only, pieces, silence, wav

import antiphon
from antiphon import Audio, BusyError, InputError, ModelError, TextDelta, Transcript
from antiphon.audio.pcm import to_pcm16


def test_the_readmes_example_runs(request, tmp_path, monkeypatch, capsys, steady_voice):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(antiphon.Engine.__init__.__kwdefaults__, "tts", steady_voice())
    for page in ("README.md", "docs/reference/library.md"):
        for example in re.findall(r"```python\n(.*?)```", (request.config.rootpath / page).read_text(), re.DOTALL):
            exec(example, {})
            assert "France" in capsys.readouterr().out


def test_blocking_stream_of_pcm_bytes_at_another_rate(engine, say):
    with engine.open_transcription(sample_rate=44_100, language="English") as stream:
        assert stream.chunk_s == 0.032
        for part in pieces(to_pcm16(say(FRANCE, 44_100)), 999):
            stream.push(part)
        stream.finish()
        stream.finish()
        with pytest.raises(InputError, match="finished"):
            stream.push(b"")
        events = list(stream)
    assert events[-1].text == FRANCE == "".join(event.text for event in only(TextDelta, events))
    assert {type(event).__name__ for event in events} <= set(antiphon.__all__)
    assert set(stream.timings_s) == {"asr.listen", "asr.encode", "asr.decode"}


def test_asyncio_streams_side_by_side(engine, say):
    async def transcribe(text):
        stream = engine.open_transcription(sample_rate=16_000, live=False)
        await stream.apush(np.concatenate([silence(60), say(text)]))  # more than the window, so it has to wait
        stream.finish()
        return [event.text async for event in stream if isinstance(event, Transcript)]

    async def both():
        return await asyncio.gather(transcribe(FRANCE), transcribe(JAPAN))

    assert asyncio.run(both()) == [[FRANCE], [JAPAN]]


def test_a_voice_starts_before_its_text_is_complete(engine):
    with engine.open_speech() as stream:
        events = iter(stream)
        stream.push("The first sentence is here. The sec")
        assert next(events).text == "The first sentence is here. "
        stream.push("ond follows")
        stream.finish()
        assert "".join(event.text for event in events) == "The second follows"


def test_a_callback_that_raises_ends_only_its_stream(engine):
    stream = engine.open_speech()
    ended = stream.on_event(lambda event: 1 / 0)
    stream.push("Hello there. ")
    with pytest.raises(ZeroDivisionError):
        ended.result(30)
    assert engine.speak("Hello.").samples.size


def test_a_bad_chunk_is_refused_and_the_stream_loses_nothing(engine, say):
    stream, (first, second) = engine.open_transcription(sample_rate=16_000), np.array_split(say(FRANCE), 2)
    stream.push(first)
    for bad in (np.zeros((100, 2)), np.append(say(JAPAN), np.nan), "text"):
        with pytest.raises(InputError):
            stream.push(bad)
    stream.push(second)
    stream.finish()
    assert list(stream)[-1].text == FRANCE


def test_the_caller_after_the_last_slot_is_refused_until_one_leaves(engine):
    streams = [engine.open_transcription(sample_rate=16_000) for _ in range(16)]
    with pytest.raises(BusyError, match="16 slots"):
        engine.open_conversation(sample_rate=16_000)
    streams.pop().cancel()
    for stream in [engine.open_conversation(sample_rate=16_000), *streams]:
        stream.cancel()


def test_cancel_delivers_nothing_more_and_wakes_a_waiting_push(engine):
    stream = engine.open_speech()
    with ThreadPoolExecutor(1) as pool:
        pushing = pool.submit(stream.push, STORY * 20_000)
        assert isinstance(next(iter(stream)), Audio)
        stream.cancel()
        assert list(stream) == []
        with pytest.raises(InputError, match="cancelled"):
            pushing.result(30)


@pytest.mark.slow
def test_speech_that_nobody_reads_stops_at_a_bound_and_resumes_whole(engine):
    text = "Say it again and again and again. " * 30
    stream = engine.open_speech(sample_rate=192_000, speed=0.5)
    stream.push(text)
    stream.finish()
    sizes = []
    wait_for(lambda: sizes.append(stream._session._outbox_bytes) or (sizes[-1] and sizes[-50:] == [sizes[-1]] * 50))
    assert stream._session.closed is None
    assert "".join(event.text for event in stream) == text


@pytest.mark.slow
def test_a_long_file_is_transcribed_in_flat_memory(engine, say):
    def peak_bytes(minutes):
        file = io.BytesIO(wav(np.tile(np.concatenate([say(FRANCE), silence(58)]), minutes)))
        tracemalloc.start()
        transcript = engine.transcribe(file)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert transcript.text.count("France") == minutes
        return peak

    assert peak_bytes(12) < 1.3 * peak_bytes(4)


def test_mistakes_name_their_cause(engine, say):
    for mistake, cause in [
        (lambda: engine.transcribe(wav(say(FRANCE)), language="Klingon"), "Klingon"),
        (lambda: engine.transcribe(say(FRANCE)), "sample_rate"),
        (lambda: engine.speak(" \n"), "no text"),
        (lambda: engine.speak("\ud800"), "Unicode"),
        (lambda: engine.speak("Hi", voice="nobody"), "no voice 'nobody'"),
        (lambda: engine.speak("Hi", speed=float("nan")), "speed"),
        (lambda: engine.open_transcription(sample_rate=5), "sample rate"),
        (lambda: engine.converse(wav(silence(1))), "no speech"),
        (lambda: engine.converse(wav(say(FRANCE)), prompt="word " * 6000), "shorten"),
        (lambda: antiphon.Engine(tts=None).speak("Hi"), "switched off"),
        (lambda: antiphon.Engine(weights="int3"), "int3"),
    ]:
        with pytest.raises(InputError, match=cause):
            mistake()
    assert not any(engine._client.admission.taken.values())
    with pytest.raises(ModelError, match="cannot speak"):
        antiphon.Engine(tts="whisper-base").speak("Hi")


def test_closing_the_engine_ends_its_streams_and_threads(steady_voice):
    before = set(threading.enumerate())
    with antiphon.Engine(tts=steady_voice()) as engine:
        stream = engine.open_speech()
    for use in (lambda: list(stream), lambda: stream.push("Hi"), engine.open_speech):
        with pytest.raises(ModelError, match="closed"):
            use()
    assert set(threading.enumerate()) <= before

"""The HTTP routes, through the official package."""

import base64
import io
import json
import re
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import openai
import pytest
import soundfile
from openai.types.audio import TranscriptionVerbose, TranslationVerbose
from support import checkpoints
from support.server import Server, wait_for
from support.sound import COUNTING, FRANCE, STORY, silence, wav, words

import antiphon
from antiphon.audio.decode import read_audio
from antiphon.audio.pcm import Pcm16Reader
from antiphon.text.english import is_english

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the package says so of translations


def transcribe(server, data, model="whisper-1", **options):
    return server.openai.audio.transcriptions.create(file=("audio.bin", data), model=model, **options)


def speak(server, text, response_format="pcm", **options):
    request = {"model": "gpt-4o-mini-tts", "voice": "marin", "input": text, "response_format": response_format}
    return server.openai.audio.speech.create(**request | options).content


def test_health_is_200_only_once_warm(server):
    assert server.first_health == 503


def test_every_transcript_format(server, say):
    data = wav(np.concatenate([silence(2), say(FRANCE)]))
    for model in ("whisper-1", "gpt-4o-mini-transcribe", "whisper-base", "openai/whisper-base"):
        assert transcribe(server, data, model, language="en-US").text == FRANCE
    assert transcribe(server, data, response_format="text").strip() == FRANCE
    times = r"00:00:0[12]{0}\d{{3}} --> 00:00:0[34]{0}\d{{3}}\n" + re.escape(FRANCE) + "\n\n"
    assert re.fullmatch("1\n" + times.format(","), transcribe(server, data, response_format="srt"))
    assert re.fullmatch("WEBVTT\n\n" + times.format(r"\."), transcribe(server, data, response_format="vtt"))
    verbose = transcribe(server, data, response_format="verbose_json", timestamp_granularities=["word", "segment"])
    TranscriptionVerbose.model_validate(verbose.model_dump())
    assert verbose.language == "english"
    assert verbose.duration == pytest.approx(2 + say(FRANCE).size / 16_000)
    assert [word.word for word in verbose.words] == FRANCE.split()
    assert -1 < verbose.segments[0].avg_logprob < 0


def test_a_streamed_transcript_joins_to_its_final(server, say):
    *deltas, done = transcribe(server, wav(np.concatenate([say(FRANCE), silence(3), say(STORY)])), stream=True)
    assert len(deltas) == 2
    assert "".join(event.delta for event in deltas) == done.text
    assert words(done.text) == words(FRANCE + STORY)


def test_a_cut_off_upload_is_transcribed_with_a_warning(server, say):
    response = server.http.post("/v1/audio/transcriptions", files={"file": ("é\r\n.wav", wav(say(FRANCE))[:-500])})
    assert response.json()["text"] == FRANCE
    assert "cut off" in response.headers["antiphon-warning"]
    *_, done = transcribe(server, wav(say(FRANCE))[:-500], stream=True)
    assert "cut off" in done.warning


def test_a_file_chooses_its_beam_and_the_detectors_threshold(server, say):
    data = wav(say(FRANCE))
    assert transcribe(server, data, extra_body={"beam_size": 4}).text == FRANCE
    with pytest.raises(openai.BadRequestError, match="beam_size must be a whole number from 1 to 8"):
        transcribe(server, data, extra_body={"beam_size": 9})
    with pytest.raises(openai.BadRequestError, match="threshold must be between 0 and 1"):
        transcribe(server, data, chunking_strategy={"type": "server_vad", "threshold": 2})


def test_keywords_languages_and_logprobs(server, say):
    data = wav(say("Yesterday I met Catherine at the station."))
    hints = {"keywords": ["Kathryn", "Kathryn Jones"], "languages": ["en"]}
    result = transcribe(server, data, include=["logprobs"], extra_body=hints)
    assert "Kathryn" in result.text
    assert "".join(entry.token for entry in result.logprobs) == result.text
    assert all(-10 < entry.logprob <= 0 for entry in result.logprobs)
    with pytest.raises(openai.BadRequestError, match="language 'xx'"):
        transcribe(server, data, extra_body={"languages": ["en", "xx"]})


def test_a_translation_of_english_is_its_transcript(server, say):
    translate = partial(server.openai.audio.translations.create, file=wav(say(FRANCE)), model="whisper-1")
    assert translate().text == FRANCE
    assert translate(response_format="srt").endswith(f"{FRANCE}\n\n")
    verbose = TranslationVerbose.model_validate(translate(response_format="verbose_json").model_dump())
    assert (verbose.task, verbose.language, verbose.segments[0].text) == ("translate", "english", FRANCE)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fleurs-de-000.ogg", "fleurs-es-000.ogg", "common_voice_ja_24511055.mp3"])
def test_other_languages_are_translated_into_english(server, shared, name):
    data = (shared / "speech/other" / name).read_bytes()
    assert is_english(server.openai.audio.translations.create(file=data, model="whisper-1").text)
    assert not is_english(transcribe(server, data).text)


@pytest.mark.slow
def test_a_model_that_cannot_translate_says_so(tmp_path):
    checkpoints.tiny_whisper(tmp_path)
    settings = tmp_path / "generation_config.json"
    settings.write_text(json.dumps(json.loads(settings.read_text()) | {"is_multilingual": False}))
    with Server("--asr", tmp_path, "--llm", "none", "--tts", "none") as server:
        with pytest.raises(openai.BadRequestError, match="cannot translate"):
            server.openai.audio.translations.create(file=wav(silence(1)), model="whisper-1")
        assert transcribe(server, wav(silence(1))).text == ""


@pytest.mark.parametrize(
    ("data", "options", "status", "cause"),
    [
        (b"", {}, 400, "empty"),
        (b"plain text" * 99, {}, 400, "not audio"),
        (wav(np.append(silence(40), np.nan), subtype="FLOAT"), {}, 400, "NaN"),
        (wav(silence(1)), {"language": "xx"}, 400, "language"),
        (wav(silence(1)), {"response_format": "docx"}, 400, "response_format"),
        (wav(silence(1)), {"model": "whisper-large-v3"}, 404, "use whisper-base"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_upload_gets_an_error_in_openais_shape(server, data, options, status, cause):
    with pytest.raises(openai.APIStatusError, match=cause) as raised:
        transcribe(server, data, **options)
    assert raised.value.status_code == status
    assert set(raised.value.body) == {"message", "type", "param", "code"}
    server.wait_until_idle()


def test_malformed_requests_get_errors_in_openais_shape(server):
    speech, transcriptions = "/v1/audio/speech", "/v1/audio/transcriptions"
    for response, status in [
        (server.http.post(speech, content=b"{"), 400),
        (server.http.post(speech, content=b"[" * 100_000), 400),
        (server.http.post(speech, content=b'{"input": "\\ud800"}'), 400),
        (server.http.post(speech, json={"input": "x" * 4097}), 400),
        (server.http.post(speech, json={"input": "Hi", "voice": "nobody"}), 400),
        (server.http.post(speech, json={"input": "Hi", "sample_rate": 22_050}), 400),
        (server.http.post(speech, content=b" " * 17_000_000), 413),
        (server.http.post(speech, content=iter([b" " * 17_000_000])), 413),
        (server.http.post(transcriptions, data={"model": "whisper-1"}), 400),
        (
            server.http.post(transcriptions, content=b"x", headers={"content-type": "multipart/form-data; boundary=b"}),
            400,
        ),
        (server.http.get("/v1/nothing"), 404),
    ]:
        assert (response.status_code, response.json()["error"]["type"]) == (status, "invalid_request_error")


@pytest.mark.parametrize("voice_hz", [22_050, 48_000])
@pytest.mark.slow
def test_raw_pcm_is_24_khz_whatever_the_voice(steady_voice, voice_hz):
    with antiphon.Engine(tts=steady_voice(voice_hz)) as engine:
        native = engine.speak(STORY)
    with Server("--asr", "none", "--llm", "none", "--tts", steady_voice(voice_hz)) as server:
        pcm = speak(server, STORY)
    assert native.sample_rate == voice_hz
    expected = read_audio(wav(native.samples, voice_hz, "FLOAT"), 24_000)
    assert len(pcm) == 2 * expected.size
    np.testing.assert_allclose(Pcm16Reader().read(pcm), expected.clip(-1, 1), atol=1e-3)


@pytest.mark.slow
def test_counting_to_twenty_in_every_format(server, engine):
    files = {name: speak(server, COUNTING, name) for name in ("mp3", "opus", "aac", "flac", "wav")}
    files["streamed wav"] = speak(server, COUNTING, "wav", stream_format="audio")
    files["pcm"] = wav(Pcm16Reader().read(speak(server, COUNTING)), 24_000)
    *deltas, done = (
        json.loads(line[6:]) for line in speak(server, COUNTING, "mp3", stream_format="sse").split(b"\n\n") if line
    )
    assert done["type"] == "speech.audio.done"
    files["sse"] = b"".join(base64.b64decode(event["audio"]) for event in deltas)
    durations_s = [read_audio(data, 24_000).size / 24_000 for data in files.values()]
    assert max(durations_s) - min(durations_s) < 0.1
    for name, data in files.items():
        assert words(engine.transcribe(data).text)[-1] in ("twenty", "20"), name
    assert files["wav"].count(b"RIFF") == files["streamed wav"].count(b"RIFF") == 1
    assert int.from_bytes(files["wav"][40:44], "little") == len(files["wav"]) - 44


def test_speed_changes_the_length(server):
    assert len(speak(server, STORY, speed=2)) < 0.75 * len(speak(server, STORY))


def test_nothing_to_say_harms_no_other_stream(server):
    expected = len(speak(server, STORY * 3))
    with ThreadPoolExecutor(1) as pool:
        good = pool.submit(speak, server, STORY * 3)
        for text, extra in [("", {}), (" \n", {}), ("Hi", {"ref_text": "Hello"})]:
            with pytest.raises(openai.BadRequestError):
                speak(server, text, extra_body=extra)
        for text in ("...", "🎉🎉", "\0"):
            samples, _ = soundfile.read(io.BytesIO(speak(server, text, "wav")))
            assert samples.size
            assert not samples.any()
        assert len(good.result()) == expected


def test_a_listener_who_leaves_frees_the_slot(server):
    with server.http.stream("POST", "/v1/audio/speech", json={"input": STORY * 20, "speed": 0.25}) as response:
        chunks = response.iter_bytes()
        assert next(chunks)
        assert server.streams()["tts"] == 1
    wait_for(lambda: server.streams()["tts"] == 0, timeout_s=5)


def test_a_model_can_be_retrieved_by_any_name_that_the_routes_take(server):
    for name in ("whisper-base", "openai/whisper-base", "whisper-1"):
        assert server.openai.models.retrieve(name).id == name
    with pytest.raises(openai.NotFoundError, match="not loaded"):
        server.openai.models.retrieve("parrot")


def test_streamed_deltas_have_logprobs_on_request(server, say):
    *deltas, done = transcribe(server, wav(say(FRANCE)), stream=True, include=["logprobs"])
    assert [entry for delta in deltas for entry in delta.model_dump()["logprobs"]] == done.model_dump()["logprobs"]
    assert "".join(entry.token for entry in done.logprobs) == FRANCE


def test_an_upload_can_name_its_track(server, say):
    assert transcribe(server, wav(say(FRANCE)), extra_body={"track": 1}).text == FRANCE
    with pytest.raises(openai.BadRequestError, match="no audio track 2"):
        transcribe(server, wav(say(FRANCE)), extra_body={"track": 2})


@pytest.mark.parametrize("response_format", ["mp3", "wav", "opus"])
def test_writing_that_the_voice_cannot_read_gives_a_warning_or_an_error(server, response_format):
    some, none = (
        server.http.post("/v1/audio/speech", json={"input": text, "response_format": response_format})
        for text in ("Good morning. Hello there. 你好。", "你好。")
    )
    assert (some.status_code, "Chinese" in some.headers["antiphon-warning"]) == (200, True)
    assert (none.status_code, "Chinese" in none.text) == (400, True)


@pytest.mark.parametrize(
    ("coding", "asked_hz", "rate_hz"),
    [("pcmu", None, 8000), ("pcma", 8000, 8000), ("pcm", 16_000, 16_000), ("wav", 8000, 8000), ("mp3", 8000, 8000)],
)
def test_speech_comes_at_telephone_rates(server, say, coding, asked_hz, rate_hz):
    asked = {"input": FRANCE, "response_format": coding, "sample_rate": asked_hz}
    data, expected = server.http.post("/v1/audio/speech", json=asked).content, say(FRANCE, rate_hz)
    subtype = {"pcmu": "ULAW", "pcma": "ALAW", "pcm": "PCM_16"}.get(coding)
    raw = {"format": "RAW", "subtype": subtype, "samplerate": rate_hz, "channels": 1} if subtype else {}
    samples, own_hz = soundfile.read(io.BytesIO(data), **raw)
    assert own_hz == rate_hz
    assert np.correlate(samples, expected, "valid").max() == pytest.approx(expected @ expected, rel=0.15)
    assert server.http.post("/v1/audio/speech", json=asked | {"sample_rate": 11_025}).status_code == 400

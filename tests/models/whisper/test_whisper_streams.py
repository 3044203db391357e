"""Whisper base on real weights, on a fake clock."""

from dataclasses import replace

import numpy as np
import pytest
from support.driver import Driver
from support.sound import FRANCE, JAPAN, STORY, only, silence, words

from antiphon import SpeechStarted, TextDelta, Transcript, TurnEnded, registry
from antiphon.audio.decode import read_audio
from antiphon.core.events import Draft, SpeechResumed
from antiphon.core.inputs import Clear, Flush, TranscribeOptions
from antiphon.core.settings import ModelSettings
from antiphon.models.whisper import chunks
from antiphon.streaming.asr import endpointer
from antiphon.verify.corpus import SENTENCES
from antiphon.verify.wer import word_error_rate

FILE, LIVE, TURNS = TranscribeOptions(live=False), TranscribeOptions(), TranscribeOptions(turn_silence_ms=500)


@pytest.fixture
def driver(whisper):
    return Driver(whisper)


def hear(driver, options, *audio, packet=1600):
    stream = driver.open(options)
    driver.play(stream, np.concatenate(audio), packet)
    events = driver.finish(stream)
    transcripts = only(Transcript, events)
    assert "".join(event.text for event in only(TextDelta, events)) == "".join(t.text for t in transcripts)
    return transcripts[-1], driver.outputs[stream]


def trimmed(samples):
    loud = np.flatnonzero(np.abs(samples) > 0.02)
    return samples[loud[0] : loud[-1]]


def test_live_text_is_committed_while_the_person_talks(driver, say):
    transcript, outputs = hear(driver, LIVE, say(STORY))
    assert words(transcript.text) == words(STORY)
    arrivals = [time for _, event, time in outputs if isinstance(event, TextDelta) for _ in words(event.text)]
    assert np.median([time - word.end_s for time, word in zip(arrivals, transcript.words, strict=True)]) < 1.5


def test_without_updates_a_sentence_is_read_once(driver, say):
    transcript, outputs = hear(driver, replace(TURNS, updates="none"), trimmed(say(FRANCE)), silence(1))
    assert words(transcript.text) == words(FRANCE)
    assert only(Draft, [event for _, event, _ in outputs])
    assert sum(step.kind == "encode" for step in driver.steps) == 1 + driver.model.net.encoder_stages


@pytest.mark.parametrize("options", [FILE, LIVE], ids=["file", "live"])
@pytest.mark.slow
def test_speech_longer_than_the_window_with_no_pause_loses_nothing(driver, say, options):
    transcript, _ = hear(driver, options, *(trimmed(say(text)) for text in SENTENCES))
    assert transcript.duration_s > 35
    assert word_error_rate([" ".join(SENTENCES)], [transcript.text]) < 3
    times = [time for word in transcript.words for time in (word.start_s, word.end_s)]
    assert times == sorted(times)
    assert "".join(segment.text for segment in transcript.segments) == transcript.text
    assert len(transcript.segments) >= 8


def test_a_live_decoding_that_jumps_over_words_heard_before_loses_none(driver, say, monkeypatch):
    take, jumped = chunks.Chunker.take, []

    def jump_once(self, heard, language):
        if len(self.chunk.guess) > 6 and not jumped:
            jumped.append(heard := heard[-1:])
            self.request = self.request._replace(purpose=chunks.Purpose.FINAL)
        take(self, heard, language)

    monkeypatch.setattr(chunks.Chunker, "take", jump_once)
    transcript, _ = hear(driver, replace(LIVE, delay_ms=2400), say(SENTENCES[1]), silence(1))
    assert jumped
    assert word_error_rate([SENTENCES[1]], [transcript.text]) < 10


def test_a_live_stream_that_is_behind_skips_its_updates(driver, say):
    transcript, _ = hear(driver, LIVE, say(STORY), packet=10**6)
    assert words(transcript.text) == words(STORY)
    assert sum(step.kind == "encode" for step in driver.steps) <= 3 * (driver.model.net.encoder_stages + 1)


@pytest.mark.parametrize(("gain", "offset"), [(0.002, 0), (32768, 0), (0.1, 0.5)])
def test_any_level_gives_the_same_words(driver, say, gain, offset):
    assert words(hear(driver, FILE, say(FRANCE) * np.float32(gain) + np.float32(offset))[0].text) == words(FRANCE)


def test_a_prompt_steers_the_spelling_and_stays_text(driver, say):
    speech = say("Yesterday I met Catherine at the station.")
    assert "Kathryn" not in hear(driver, FILE, speech)[0].text
    prompt = "<|endoftext|>" + "Filler words. " * 300 + "Kathryn said that Kathryn would come."
    assert "Kathryn" in hear(driver, TranscribeOptions(live=False, prompt=prompt), speech)[0].text


def test_a_pause_gives_a_draft_and_the_end_of_the_turn_costs_nothing_more(driver, say):
    stream = driver.open(TURNS)
    driver.play(stream, np.concatenate([trimmed(say(FRANCE)), silence(0.42), trimmed(say(JAPAN)), silence(0.42)]), 320)
    before = len(driver.steps)
    driver.play(stream, silence(0.4), 320)
    events = [event for event in driver.events(stream) if not isinstance(event, TextDelta)]
    assert list(map(type, events)) == [SpeechStarted, Draft, SpeechResumed, Draft, TurnEnded, Transcript]
    assert (events[1].text, events[3].text) == (FRANCE, events[5].text)
    assert {step.kind for step in driver.steps[before:]} == {"listen"}


def turns_of(driver, options, audio, packet):
    stream = driver.open(options)
    driver.play(stream, audio, packet)
    events = driver.finish(stream)
    return only(SpeechStarted, events), only(TurnEnded, events), [words(t.text) for t in only(Transcript, events)]


def test_a_pause_after_an_unfinished_sentence_waits_longer_at_any_pace(driver, say):
    halves = "I would like to buy a ticket and", "then go to the station."
    audio = np.concatenate([trimmed(say(halves[0])), silence(0.85), trimmed(say(halves[1])), silence(1.5)])
    paced = turns_of(driver, TURNS, audio, 320)
    assert paced[2] == [words(" ".join(halves))]
    assert paced[1][0].at_s == pytest.approx(audio.size / 16_000 - 1, abs=0.2)  # the finished one waits 500 ms
    assert turns_of(driver, TURNS, audio, 10**6) == paced
    assert turns_of(driver, replace(TURNS, live=False), audio, 10**6) == paced
    assert turns_of(driver, replace(TURNS, patience=1), audio, 10**6)[2] == list(map(words, halves))


def test_an_unfinished_sentence_ends_its_turn_in_the_end(driver, say):
    audio = np.concatenate([trimmed(say("I would like to buy a ticket and")), silence(2)])
    ends = [turns_of(driver, replace(TURNS, patience=patience), audio, 10**6)[1] for patience in (1, 3)]
    assert ends[1][0].reason == "silence"
    assert ends[1][0].at_s - ends[0][0].at_s == pytest.approx(1, abs=0.04)


def test_clicks_knocks_and_hums_start_no_turn_but_one_word_does(driver, say):
    rng, t = np.random.default_rng(1), np.arange(8000) / 16_000
    thud = np.convolve(rng.normal(0, 0.3, t.size), np.ones(16) / 5, "same") * np.exp(-8 * t)
    hum = 0.5 * np.sin(2 * np.pi * 220 * t)
    noises = [
        [1, -1, 0.5],
        rng.normal(0, 0.3, 1600),
        thud,
        hum[:5000],
        hum * np.exp(-25 * t),
        0.3 * (t * 120 % 1 - 0.5),
    ]
    for noise in noises:
        audio = np.concatenate([silence(1), noise, silence(1)], dtype=np.float32)
        assert turns_of(driver, TURNS, audio + rng.normal(0, 3e-4, audio.size).astype(np.float32), 320) == ([], [], [])
    assert any(step.kind == "encode" for step in driver.steps), "none of them got past the detector's threshold"
    stream = driver.open(TURNS)
    driver.play(stream, trimmed(say("Stop."))[:4800], 320)
    assert only(SpeechStarted, driver.events(stream))


def test_speech_that_the_detector_doubts_is_a_turn_by_its_words(driver, say, monkeypatch):
    monkeypatch.setattr(endpointer, "_SURE_PROBABILITY", 2)
    monkeypatch.setattr(endpointer, "_SURE_FRAMES", 10**6)
    events = driver.alone(TURNS, [say(FRANCE), silence(1)])
    assert (type(events[0]), list(map(type, events[-2:]))) == (SpeechStarted, [TurnEnded, Transcript])
    assert events[-1].text == FRANCE


@pytest.mark.parametrize("gain", [1, 0.1])
def test_recorded_noise_and_music_start_no_turn(driver, shared, gain):
    for path in [*shared.glob("speech/other/noise-*"), *shared.glob("speech/other/music-*")]:
        audio = np.concatenate([silence(1), gain * read_audio(path, 16_000), silence(1)])
        assert turns_of(driver, TURNS, audio, 1600) == ([], [], []), path.name


def test_clear_drops_the_open_turn_only(driver, say):
    events = driver.alone(FILE, [say(FRANCE), Flush(), say(STORY), Clear(), say(JAPAN)])
    first, second = only(Transcript, events)
    assert (first.text, second.text) == (FRANCE, JAPAN)
    assert second.words[0].start_s == pytest.approx((say(FRANCE).size + say(STORY).size) / 16_000, abs=0.3)


@pytest.mark.parametrize("options", [FILE, LIVE], ids=["file", "live"])
@pytest.mark.parametrize("level", [0, 1e-4, 1e-2])
def test_silence_and_faint_noise_give_no_text(driver, options, level):
    noise = np.random.default_rng(0).normal(0, level, 30 * 16_000).astype(np.float32)
    assert hear(driver, options, noise)[0] == Transcript("", None, 30.0)


@pytest.mark.parametrize("options", [FILE, LIVE], ids=["file", "live"])
def test_noise_and_music_give_no_text(driver, shared, options):
    paths = [*shared.glob("speech/other/noise-*"), *shared.glob("speech/other/music-*")]
    assert [hear(driver, options, read_audio(path, 16_000))[0].text for path in paths] == [""] * 5


def test_speech_after_ninety_idle_seconds_arrives(driver, say):
    stream = driver.open(TURNS)
    for text in (FRANCE, JAPAN):
        driver.play(stream, np.concatenate([say(text), silence(0.8)]))
        driver.now += 90
        driver.run()
    assert [transcript.text for transcript in only(Transcript, driver.events(stream))] == [FRANCE, JAPAN]


def test_ten_minutes_of_silence_cost_no_decoding_and_add_no_delay(driver, say):
    delays = []
    for silence_s in (0, 600):
        stream = driver.open(TURNS)
        driver.steps.clear()
        driver.play(stream, silence(silence_s), 16_000)
        assert {step.kind for step in driver.steps} <= {"listen"}
        started = driver.now
        driver.play(stream, np.concatenate([say(FRANCE), silence(1)]))
        _, transcript, time = driver.outputs[stream][-1]
        assert transcript.text == FRANCE
        delays.append(time - started)
    assert delays[1] == pytest.approx(delays[0], abs=0.15)


@pytest.mark.parametrize("delay_ms", [80, 400, 800, 2400, 10_000])
def test_the_last_word_survives_an_abrupt_end(driver, say, delay_ms):
    transcript, _ = hear(driver, TranscribeOptions(delay_ms=delay_ms), trimmed(say("Please close the kitchen window")))
    assert words(transcript.text)[-1] == "window"


def test_japanese_in_20_ms_packets_has_only_whole_characters(driver, shared):
    transcript, outputs = hear(driver, LIVE, read_audio(next(shared.glob("speech/other/*_ja_*")), 16_000), packet=320)
    assert transcript.language == "ja"
    assert "キャンプ" in transcript.text
    assert sum(isinstance(event, TextDelta) for _, event, _ in outputs) > 1
    assert "\ufffd" not in str(outputs)


def test_a_character_split_over_tokens_stays_in_one_word(whisper):
    text, vocabulary = "鬱蒼たる森、薔薇。", whisper.vocabulary
    tokens = vocabulary.encode(text)
    assert len(tokens) > len(text)
    starts = vocabulary.word_starts(tokens, "ja")
    assert "".join(vocabulary.text(tokens[a:b]) for a, b in zip(starts, [*starts[1:], None], strict=True)) == f" {text}"


@pytest.mark.slow
def test_a_slot_forgets_the_last_callers_language(driver, say, shared):
    fresh = hear(Driver(registry.load(registry.locate("whisper-base"), ModelSettings())), LIVE, say(STORY))[0]
    assert hear(driver, LIVE, read_audio(shared / "speech/other/fleurs-fr-000.ogg", 16_000))[0].language == "fr"
    assert hear(driver, LIVE, say(STORY))[0] == fresh


def test_languages_are_detected_and_may_change_within_a_file(driver, shared):
    paths = sorted(shared.glob("speech/other/fleurs-*-000.ogg"))
    turns = [item for path in paths for item in (read_audio(path, 16_000), Flush())]
    assert [t.language for t in only(Transcript, driver.alone(FILE, turns))] == ["de", "es", "fr", "pt"]


@pytest.mark.parametrize("options", [FILE, LIVE], ids=["file", "live"])
@pytest.mark.slow
def test_word_times_are_right_and_stay_so_an_hour_in(driver, say, options):
    stream, speech = driver.open(options), trimmed(say("Hello there"))
    for silence_samples in (5 * 16_000, 3600 * 16_000 - speech.size):
        driver.play(stream, np.zeros(silence_samples, np.float32), 160_000)
        driver.play(stream, speech)
    starts = [word.start_s for word in only(Transcript, driver.finish(stream))[0].words if "hello" in word.text.lower()]
    assert starts == pytest.approx([5, 3605], abs=0.3)


def test_an_update_that_has_waited_its_turn_reads_the_newest_audio_and_keeps_its_place(whisper, say):
    stream, speech = whisper.open(0, LIVE), say(STORY)

    def listen(start_s, end_s):
        stream.push(speech[round(start_s * 16_000) : round(end_s * 16_000)], end_s)
        while (work := stream.next(end_s)).kind == "listen":
            whisper.step("listen", [stream])
        return work

    assert listen(0, 1.2).due == listen(1.2, 2.2).due
    whisper.step("encode", [stream])
    assert stream.decodings[0].duration_s > 2.1

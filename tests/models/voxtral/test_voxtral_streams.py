"""Voxtral's streams. Random weights say no words, so the tokens are forced where the text matters."""

import itertools
from unittest import mock

import numpy as np
import pytest
import torch
from support.driver import Driver
from support.sound import FRANCE, STORY, only, pieces, silence

from antiphon import ModelError, Notice, SpeechStarted, TextDelta, Transcript, TurnEnded, registry
from antiphon.core.events import TurnDropped
from antiphon.core.inputs import Clear, End, Flush, TranscribeOptions
from antiphon.core.settings import ModelSettings
from antiphon.models.voxtral.config import BLANK, DELAYS, WORD
from antiphon.models.voxtral.net import VoxtralNet
from antiphon.streaming.asr.vad_batch import BatchDetector
from antiphon.verify.voxtral_reference import trace

END_OF_TEXT, FIRST_WORD = 2, 1256


def load(folder, **options):
    return registry.load(registry.locate(str(folder)), ModelSettings(weights="f32", **options))


@pytest.fixture(scope="module")
def model(voxtral):
    return load(voxtral)


def forced(model, items, tokens, **options):
    """`tokens` maps a choice's number to its token; all others are blanks."""
    return trace(model, TranscribeOptions(**options), [*items, End()], lambda n: tokens.get(n, BLANK))[1]


def texts(events):
    """Each turn's deltas, joined, which must be its transcript."""
    turns, text = [], ""
    for event in only((TextDelta, Transcript), events):
        if isinstance(event, Transcript):
            assert event.text == text == "".join(word.text for word in event.words)
            turns, text = [*turns, text], ""
        else:
            text += event.text
    assert not text
    return turns


def spelled(model, token):
    return model.shared.tekken.spellings[token].decode()


def test_blanks_during_speech_are_noticed_reported_and_the_speech_is_heard_again(model, say):
    speech = np.concatenate([say(STORY), say(STORY)])
    stalled = only(Notice, events := forced(model, [speech[: 12 * 16_000]], {}))
    assert len(stalled) == 1
    assert "restarted from 0.0 s" in stalled[0].message
    # The first try lasts 100 to 125 tokens, so token 140 is early in the second, and is timed by that.
    events = forced(model, pieces(speech, 320), {140 + 40 * n: FIRST_WORD for n in range(7)})
    assert len(only(Notice, events)) == 1
    assert 1 < only(Transcript, events)[0].words[0].end_s < 3.3
    assert not only(Notice, forced(model, [silence(30)], {}))


def test_a_model_that_stays_blank_hears_nothing_more_than_twice(model, say):
    speech = np.concatenate([say(STORY)] * 4)
    logits, events = trace(model, TranscribeOptions(), [speech, End()], lambda _: BLANK)
    assert len(only(Notice, events)) >= 3
    assert len(logits) < 2 * (len(speech) / 1280 + 12)


def test_positions_past_the_peers_ceiling_change_nothing(model, say):
    """The stream is moved on, and once its windows have rolled it must agree with one that was not."""
    outputs = []
    for offset in (0, 131_072 - 60, 10**8):
        driver = Driver(model)
        neighbour, stream = driver.open(TranscribeOptions()), model.open(5, TranscribeOptions())
        scores = []
        for number, packet in enumerate(pieces(np.concatenate([say(STORY)] * 2), 2560)):
            stream.push(packet, 0)
            driver.push(neighbour, packet)
            driver.run()
            while work := stream.next(0):
                stream.run.token = BLANK
                assert not isinstance(model.step(work.kind, [stream])[0], Exception)
            scores.append(stream.run.token)
            if number == 20:  # 5 frames of the buffer are 2 positions
                run = stream.run
                run.start, run.encoded, run.decoded = (
                    run.start - offset // 2 * 5,
                    run.encoded + offset,
                    run.decoded + offset,
                )
        outputs.append((scores[75:], texts(driver.finish(neighbour))))
    assert outputs[0] == outputs[1] == outputs[2]
    assert len(set(outputs[0][0])) > 10


def test_an_end_token_ends_nothing(model, say):
    events = forced(model, [say(STORY)], {5: FIRST_WORD, 6: END_OF_TEXT, 7: END_OF_TEXT, 60: FIRST_WORD + 1})
    assert texts(events) == [(spelled(model, FIRST_WORD) + spelled(model, FIRST_WORD + 1)).lstrip()]


@pytest.mark.parametrize("delay", DELAYS)
def test_a_word_that_ends_with_the_audio_has_ten_positions_to_be_spelled_in(model, say, delay):
    speech, last = say(FRANCE)[: 10 * 1280], 9
    tokens = {last: WORD, **{last + n: 1000 + ord("a") for n in range(1, 20)}}
    (transcript,) = only(Transcript, forced(model, [speech], tokens, delay_ms=80 * delay))
    assert (transcript.text, transcript.words[0].end_s) == ("a" * 10, 0.8)


def test_characters_that_span_tokens_come_whole(model, say):
    text = "今日は😀いい"
    tokens = dict(zip(itertools.count(3, 2), (1000 + byte for byte in b"\x81" + text.encode() + "天".encode()[:2])))
    events = forced(model, pieces(say(STORY)[:80_000], 320), tokens)
    assert [event.text for event in only(TextDelta, events)] == list(text)
    assert texts(events) == [text]


def test_five_turns_give_five_finals_that_equal_fresh_streams(model, say):
    turns = [say(STORY)[at : at + 15_000] for at in range(0, 100_000, 20_000)]
    events = Driver(model).alone(TranscribeOptions(), [item for turn in turns for item in (turn, Flush())])
    assert texts(events) == [texts(Driver(model).alone(TranscribeOptions(), [turn]))[0] for turn in turns]
    assert len(set(texts(events))) == 5


@pytest.mark.parametrize("delay_ms", [80, 480, 2400])
def test_word_times_are_corrected_for_padding_and_delay(model, say, delay_ms):
    """The model writes a word when it has ended, `delay_ms` late, and the reference's first token is that of 80 ms."""
    items = [silence(1), Flush(), silence(2), say("Hello.")[:8000], silence(1)]
    first_turn = 13 + 10
    events = forced(model, items, {first_turn + 29: WORD, first_turn + 30: FIRST_WORD}, delay_ms=delay_ms)
    (word,) = only(Transcript, events)[1].words
    assert (word.start_s, word.end_s) == (pytest.approx(3.0, abs=0.15), pytest.approx(3.4, abs=0.04))


def test_a_long_silence_costs_what_a_short_one_does_and_the_words_after_it_keep_their_times(model, say):
    def heard(pause_s, packet):
        speech = say(FRANCE)[: 30 * 512]
        items = [speech, *pieces(silence(pause_s), packet), speech, End()]
        return trace(model, TranscribeOptions(), items)

    (short, early), (long, late), (live, _) = heard(4.096, 10**6), heard(36.096, 10**6), heard(36.096, 700)
    assert len(short) < (2 * 0.96 + 3.2) / 0.08 + 10
    assert torch.allclose(short, long, atol=1e-3) and torch.allclose(long, live, atol=1e-3)
    first, second = (only(Transcript, events)[0].words for events in (early, late))
    assert (second[0], second[-1].end_s) == (first[0], pytest.approx(first[-1].end_s + 32))


def test_a_resting_stream_keeps_no_audio_and_still_ends_its_turn(model, say):
    driver = Driver(model)
    stream = driver.open(TranscribeOptions(turn_silence_ms=8000, patience=1))
    driver.play(stream, np.concatenate([say(FRANCE), silence(4)]))
    driver.steps.clear()
    driver.play(stream, silence(3))
    assert {step.kind for step in driver.steps} == {"listen"}
    buffer = driver.scheduler._streams[stream].stream._listener.buffer
    assert buffer.end - buffer.first < 40
    driver.play(stream, silence(2))
    assert [bool(transcript.text) for transcript in only(Transcript, driver.events(stream))] == [True]


@pytest.mark.parametrize(("level", "threshold"), [(0.05, 0.5), (0, 0)], ids=["a sound", "no detector"])
def test_only_quiet_audio_without_speech_is_left_out(model, level, threshold):
    hum = (level * np.sin(np.arange(5 * 16_000) / 10)).astype(np.float32)
    assert len(trace(model, TranscribeOptions(vad_threshold=threshold), [hum, End()])[0]) == 63 + 10


def test_silence_ends_turns_without_waiting_for_more_audio(model, say):
    driver = Driver(model)
    stream = driver.open(TranscribeOptions(turn_silence_ms=300, delay_ms=2400, patience=1))
    for _ in range(2):
        driver.play(stream, np.concatenate([say(FRANCE), silence(0.5)]))
    kinds = [type(event) for event in only((SpeechStarted, TurnEnded, Transcript), driver.events(stream))]
    assert kinds == [SpeechStarted, TurnEnded, Transcript] * 2
    assert all(texts(driver.finish(stream)))


@pytest.mark.parametrize(("text", "turns"), [("I want to go to", 1), ("That is all.", 2)])
def test_a_pause_after_an_unfinished_sentence_may_be_longer(model, say, text, turns):
    speech = say(FRANCE)
    tokens = {3 + number: 1000 + byte for number, byte in enumerate(text.encode())}
    events = forced(model, [speech, silence(0.55), speech, silence(1.5)], tokens, turn_silence_ms=500)
    assert (texts(events)[0], len(only(TurnEnded, events))) == (text, turns)


def test_clearing_starts_afresh_and_a_new_delay_loses_nothing(model, say):
    fresh = texts(Driver(model).alone(TranscribeOptions(), [say(FRANCE)]))
    events = Driver(model).alone(TranscribeOptions(), [say(STORY), Clear(), say(FRANCE)])
    assert texts(events[events.index(TurnDropped()) :]) == fresh
    slow, first = TranscribeOptions(delay_ms=1200), say(FRANCE)[: 40 * 512]
    (changed,) = texts(Driver(model).alone(TranscribeOptions(), [first, slow, say(FRANCE)]))
    before, after = texts(Driver(model).alone(TranscribeOptions(), [first, Flush(), slow, say(FRANCE)]))
    assert changed.replace(" ", "") == (before + after).replace(" ", "")


def test_quiet_speech_is_brought_up_to_level_and_faint_noise_is_not(model, say):
    def level(samples):
        seen, features = [], VoxtralNet.features
        with mock.patch.object(VoxtralNet, "features", lambda net, x: seen.append(x.numpy()) or features(net, x)):
            Driver(model).alone(TranscribeOptions(), [samples])
        return np.concatenate(seen).std()

    speech = say(STORY) / np.abs(say(STORY)).max()
    assert 1 <= level(0.004 * speech) / level(0.5 * speech) < 2  # it follows the peak of the moment
    assert level(0.1 * speech) == pytest.approx(0.2 * level(0.5 * speech), rel=0.01)
    assert level(np.random.default_rng(0).normal(0, 1e-3, 80_000).astype(np.float32)) < 1e-3


def test_encoder_passes_have_the_set_size_and_grow_while_a_stream_is_behind(voxtral, say):
    def passes(positions, packet):
        model, sizes = load(voxtral, extra={"encoder_positions": positions}), []
        stream, text = model.open(0, TranscribeOptions()), ""
        for samples in pieces(say(STORY), packet):
            stream.push(samples, 0)
            while work := stream.next(0):
                sizes += [work.size] if work.kind == "encode" else []
                text += "".join(event.text for event in only(TextDelta, model.step(work.kind, [stream])[0]))
        return np.median(sizes), text[:200]

    (one, text), (four, gathered), (behind, caught_up) = passes(1, 320), passes(4, 320), passes(1, 80_000)
    assert (one, four, behind) == (1, 4, 16)
    assert text == gathered == caught_up


def test_nan_ends_only_its_own_stream(model, say):
    driver = Driver(model)
    bad, good = driver.open(TranscribeOptions()), driver.open(TranscribeOptions())
    for stream in (bad, good):
        driver.push(stream, say(FRANCE)[:16_000])
    driver.run()
    model.shared.decoder_cache.keys(0, 0, 0).fill_(torch.nan)
    for stream in (bad, good):
        driver.push(stream, say(FRANCE)[16_000:])
    assert texts(driver.finish(good)) == texts(Driver(model).alone(TranscribeOptions(), [say(FRANCE)]))
    assert isinstance(driver.events(bad)[-1].error, ModelError)


def test_a_failure_of_the_shared_detector_is_each_listeners_outcome_and_no_step_is_repeated(model, say, monkeypatch):
    def out_of_memory(*_):
        raise MemoryError

    streams = [model.open(slot, TranscribeOptions()) for slot in range(3)]
    for stream, item in zip(streams, (say(FRANCE)[:1280], say(STORY)[:1280], Clear()), strict=True):
        stream.push(item, 0)
    monkeypatch.setattr(BatchDetector, "_features", out_of_memory)
    first, second, bystander = model.step("listen", streams)
    assert (type(first), type(second), bystander) == (MemoryError, MemoryError, [])
    assert model.step("listen", streams[2:]) == [[TurnDropped()]]

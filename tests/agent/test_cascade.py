"""The cascade on real models. Its logic runs on media time, so the audio is pushed in steps, not paced."""

from types import SimpleNamespace

import numpy as np
import pytest
from support.server import wait_for
from support.sound import FRANCE, JAPAN, only, silence, wav

from antiphon import Audio, ReplyDelta, ReplyEnded, ReplyStarted, SpeechStarted, Transcript, TurnEnded, registry
from antiphon.agent.history import Entry, History
from antiphon.agent.timeline import Timeline
from antiphon.bench import cascade as bench
from antiphon.bench.harness import Plan
from antiphon.core.events import ToolCall
from antiphon.core.inputs import Message, without_oldest
from antiphon.core.settings import ModelSettings

LONG = "Tell me a long story about a dragon."


@pytest.fixture
def stream(engine):
    with engine.open_conversation(sample_rate=16_000) as stream:
        yield stream


def until(kind, stream):
    events = []
    for event in stream:
        events.append(event)
        if isinstance(event, kind):
            return events
    raise AssertionError(f"no {kind} in {events}")


def pause_until_the_answer_is_ready(stream, speech):
    """Less silence than ends the turn."""
    stream.push(np.concatenate([speech[: np.flatnonzero(np.abs(speech) > 0.02)[-1]], silence(0.42)]))
    return wait_for(lambda: (reply := stream._session._reply) and only(Audio, reply.held) and reply)


def test_a_recording_is_answered_aloud(engine, say):
    reply = engine.converse(wav(say(FRANCE)))
    assert reply.heard == FRANCE
    assert "Paris" in reply.text
    assert "Paris" in engine.transcribe(wav(reply.audio.samples, reply.audio.sample_rate)).text


def test_the_answer_is_made_during_the_silence_and_held_until_the_turn_ends(stream, say):
    early = pause_until_the_answer_is_ready(stream, say(FRANCE))
    stream.push(silence(0.4))
    stream.finish()
    events = list(stream)
    order = [type(event) for event in only((TurnEnded, Transcript, ReplyStarted, ReplyDelta, Audio), events)]
    assert order[:5] == [TurnEnded, Transcript, ReplyStarted, ReplyDelta, Audio]
    assert early.entry.audio_s == pytest.approx(sum(piece.samples.size for piece in only(Audio, events)) / 16_000)
    assert events[-1] == ReplyEnded("".join(event.text for event in only(ReplyDelta, events)), "completed")
    assert {"asr.encode", "llm.tokens", "tts.clause"} <= set(stream.timings_s)


def test_the_early_answer_is_thrown_away_if_the_person_goes_on(stream, say):
    early = pause_until_the_answer_is_ready(stream, say("Hello there, my friend."))
    stream.push(np.concatenate([say(JAPAN), silence(1)]))
    stream.finish()
    events = list(stream)
    assert len(only(ReplyStarted, events)) == len(only(Transcript, events)) == 1
    assert "Tokyo" in events[-1].text
    assert (early.entry.audio_s, early.entry.text) == (0, "")


def test_speech_over_the_reply_cancels_it_and_is_answered(stream, say):
    stream.push(np.concatenate([say(LONG), silence(1)]))
    heard = "".join(event.text for event in only(ReplyDelta, until(Audio, stream)))
    stream.push(np.concatenate([say(JAPAN), silence(1)]))
    heard += "".join(event.text for event in only(ReplyDelta, until(SpeechStarted, stream)))
    between = until(ReplyStarted, stream)
    assert between[0] == ReplyEnded(heard, "interrupted")
    assert not only(Audio, between)
    assert "Tokyo" in until(ReplyEnded, stream)[-1].text
    assert heard.startswith(stream._session.history[1].text)


def test_history_loses_what_was_handed_out_but_cannot_have_been_played(stream, say, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 100.0)
    monkeypatch.setattr("antiphon.agent.responder.time", clock)
    stream.push(np.concatenate([say(LONG), silence(1)]))
    handed_out = []
    while sum(audio.samples.size for audio in handed_out) < 4 * 16_000:
        handed_out += only(Audio, until(Audio, stream))
    clock.monotonic = lambda: 101.5
    stream.push(say(JAPAN))
    wait_for(lambda: stream._session._reply is None)
    whole, kept = until(ReplyEnded, stream)[-1].text, stream._session.history[1].text
    assert whole.startswith(kept)
    assert 2 <= len(kept.split()) <= 6 < len(whole.split())


def test_noise_does_not_interrupt(stream, say):
    clicks = np.random.default_rng(0).normal(0, 0.01, 32_000).astype(np.float32)
    clicks[::4000] = 0.9
    stream.push(np.concatenate([say(FRANCE), silence(1), clicks]))
    stream.finish()
    assert [event.status for event in only(ReplyEnded, stream)] == ["completed"]


def test_the_conversation_remembers_earlier_turns(engine, say):
    with engine.open_conversation(sample_rate=16_000, turn_silence_ms=None) as stream:
        for question, answer in [(FRANCE, "Paris"), ("What is the most famous tower in that city?", "Eiffel")]:
            stream.push(say(question))
            stream.flush()
            assert answer in until(ReplyEnded, stream)[-1].text


@pytest.mark.slow
def test_the_benchmark_times_both_sides_from_the_end_of_the_question(monkeypatch):
    assert (len(bench.SHORT), len(bench.LONG)) == (10, 10)
    monkeypatch.setattr(bench, "SHORT", bench.SHORT[1:2])
    monkeypatch.setattr(bench, "LONG", bench.LONG[:1])
    figures = bench.run(Plan(registry.locate("whisper-base"), ModelSettings(), streams=1, peer=True))
    assert min(figures["first_audio_ms_p50"], figures["peer_first_audio_ms_p50"]) > 400
    assert figures["ratio"] == round(figures["first_audio_ms_p50"] / figures["peer_first_audio_ms_p50"], 3)
    stages_ms = sum(figures[f"{stage}_ms_p50"] for stage in ("transcribe", "chat", "voice", "wait"))
    assert 400 < stages_ms < figures["first_audio_ms_p50"] + 100  # the detector's end of speech is not the waveform's


def spoken(pieces, handed_out_s, is_whole):
    timeline = Timeline()
    for text, audio_s in pieces:
        timeline.add(text, audio_s)
    timeline.is_whole = is_whole
    return Entry("assistant", "".join(text for text, _ in pieces), timeline=timeline, audio_s=handed_out_s)


@pytest.mark.parametrize(
    ("played_s", "kept"), [(0, ""), (1.0, "one two"), (1.6, "one two three"), (2.0, "one two three four")]
)
def test_truncation_keeps_the_words_that_were_played(played_s, kept):
    entry = spoken([("one two ", 1.0), ("three four", 1.0)], handed_out_s=2.0, is_whole=True)
    entry.truncate(played_s)
    assert (entry.text, entry.audio_s) == (kept, played_s)


@pytest.mark.parametrize(
    ("pieces", "handed_out_s", "kept"),
    [
        ([("one two six ten red big old new", 4.0)], 1.0, "one two"),  # made whole, and a quarter handed out
        ([("one two six ten red big old new", 0.16)], 0.16, ""),  # the text came with the first of its audio
        ([("one two six ten red big old new", 0.16), *[("", 0.16)] * 3], 0.64, "one two"),
        ([("今日はいい天気ですね", 3.0)], 1.0, "今日は"),
    ],
)
def test_a_clause_that_was_partly_handed_out_is_partly_kept(pieces, handed_out_s, kept):
    entry = spoken(pieces, handed_out_s, is_whole=False)
    entry.truncate(handed_out_s)
    assert entry.text == kept


def test_each_call_is_followed_by_its_result_whatever_the_client_did():
    late, never, deleted = (ToolCall(name, name, "{}") for name in ("late", "never", "deleted"))
    history = History(
        [
            Entry("user", "Go."),
            Entry("assistant", "Wait."),
            Entry("assistant", call=never),
            Entry("assistant", call=late),
            Entry("tool", "orphan", deleted),
            Entry("user", "Well?"),
            Entry("tool", "", late),
        ]
    )
    assert [(message.role, message.content[:5], message.call) for message in history.messages("")] == [
        ("user", "Go.", None),
        ("assistant", "Wait.", never),
        ("tool", "The f", never),
        ("user", "Well?", None),
        ("assistant", "", late),
        ("tool", "", late),
    ]
    messages = history.messages("Be brief.")
    while fewer := without_oldest(messages, 1):
        messages = fewer
        assert (messages[0], messages[1].role != "tool") == (Message("system", "Be brief."), True)
    assert len(messages) == 3


def test_instructions_among_the_items_outlive_any_number_of_turns():
    history = History([Entry("system", "Speak French.")])
    for number in range(2000):
        history.add(Entry("user", f"{number} " * 50))
    messages = history.messages("")
    assert (messages[0].content, messages[-1].content[:4]) == ("Speak French.", "1999")
    assert sum(message.size for message in messages) < 70_000

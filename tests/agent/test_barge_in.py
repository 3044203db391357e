"""Sounds over a reply. What is playing is reckoned in the input's time, so the audio need not be paced."""

import numpy as np
import pytest
from support.sound import FRANCE, STORY, only, silence, words

from antiphon import Audio, ReplyEnded, ReplyStarted, SpeechStarted, TextDelta, Transcript, Word
from antiphon.agent.barge_in import BargeIn, rest_of
from antiphon.agent.history import Entry
from antiphon.agent.responder import Reply, ReplyOptions
from antiphon.agent.timeline import Timeline
from antiphon.audio.echo import EchoCanceller
from antiphon.bench.degrade import by_telephone, in_room
from antiphon.core.events import Draft, SpeechSustained, TurnEnded

QUESTION = "Shall I book the table for you?"


@pytest.fixture
def call(engine):
    """The agent says a script, and the caller sends what `line` makes of its audio. Returns the later events."""

    def run(script, line, **options):
        with engine.open_conversation(sample_rate=16_000, **options or {"eagerness": "medium"}) as stream:
            stream._session.respond(ReplyOptions(script=script))
            events, reply = iter(stream), []
            while not isinstance(event := next(events), ReplyEnded):
                reply += [event.samples] if isinstance(event, Audio) else []
            stream.push(np.concatenate([line(np.concatenate(reply)), silence(3)]))
            stream.finish()
            return list(events)

    return run


def after(seconds, sound):
    return np.concatenate([silence(seconds), sound])


@pytest.mark.parametrize("nod", ["Okay.", "Uh huh.", "Yes."])
def test_a_nod_stops_nothing_and_is_no_turn(call, say, nod):
    assert call(STORY, lambda _: after(2, say(nod))) == []


def test_with_a_plain_silence_a_nod_is_a_turn_as_before(call, say):
    events = call(STORY, lambda _: after(2, say("Okay.")), turn_silence_ms=500)
    assert isinstance(events[0], SpeechStarted)
    assert only(ReplyStarted, events)


@pytest.mark.parametrize("said", ["Stop.", "No, wait.", "Okay, but what about Tuesday?"])
def test_other_words_stop_the_reply_and_are_answered(call, say, said):
    events = call(STORY, lambda _: after(2, say(said)))
    assert events[0].at_s == pytest.approx(2, abs=0.2)
    assert len(words(only(Transcript, events)[0].text)) == len(words(said))
    assert only(ReplyEnded, events)[0].text not in STORY


@pytest.mark.parametrize("gap_s", [-0.3, 0.4])
def test_okay_answers_a_question(call, say, gap_s):
    events = call(QUESTION, lambda reply: after(reply.size / 16_000 + gap_s, say("Okay.")))
    assert words(only(Transcript, events)[0].text) in (["okay"], ["ok"])
    assert only(ReplyStarted, events)


def test_a_reply_that_was_stopped_for_nothing_goes_on_from_its_clause(call, say):
    events = call(STORY, lambda _: after(3.5, say("Okay, okay, all right, okay.")))
    assert isinstance(events[0], SpeechStarted)
    rest = only(ReplyEnded, events)[0].text
    assert STORY.endswith(rest)
    assert rest.startswith(("and it does", "My brother", "and he often"))


@pytest.mark.parametrize("options", [{"eagerness": "medium"}, {"turn_silence_ms": 500}], ids=["semantic", "silence"])
@pytest.mark.parametrize("delay_s", [0.05, 0.5])
def test_the_agent_does_not_hear_itself(call, options, delay_s):
    assert call(STORY, lambda reply: by_telephone(in_room(after(delay_s, reply / 4), 0.3, 3)), **options) == []


def test_a_caller_is_heard_over_the_echo(call, say):
    def line(reply):
        mixed = after(0.2, reply / 4)
        mixed[32_000:][: say(FRANCE).size] += say(FRANCE)
        return mixed[: 32_000 + say(FRANCE).size]

    [heard] = only(Transcript, call(STORY, line))
    assert {"capital", "france"} <= set(words(heard.text))
    assert not {"train", "station", "morning"} & set(words(heard.text))


def playing(text, played_s):
    echo, timeline = EchoCanceller(16_000), Timeline()
    timeline.add(text, 10)
    echo.played.add(Audio(silence(10), 16_000))
    echo.played.heard_s = played_s
    return BargeIn(echo), Reply(ReplyOptions(), (), Entry("assistant", text, None, timeline, 10), None, written=text)


def delta(text, probability=0.9):
    return TextDelta(text, (Word(text, 0, 0, probability),))


def test_words_that_come_in_parts_as_voxtrals_do_are_held_until_they_are_no_nod():
    barge_in, reply = playing(STORY, 2)
    events = [SpeechStarted(1), delta("All"), delta(" right"), delta(","), delta(" but")]
    assert [barge_in.filter(event, reply, is_being_made=True) for event in events] == [[], [], [], [], events]


def test_talk_that_outlasts_a_nod_takes_the_floor_before_its_words_are_known():
    barge_in, reply = playing(STORY, 2)
    events = [SpeechStarted(1), SpeechSustained()]
    assert [barge_in.filter(event, reply, is_being_made=True) for event in events] == [[], events]


@pytest.mark.parametrize(
    ("text", "probability", "stops"),
    [("Adal.", 0.2, False), ("Stop.", 0.2, True), ("Tuesday.", 0.9, True), ("leaves the station", 0.9, False)],
)
def test_a_hum_and_the_replys_own_words_stop_nothing(text, probability, stops):
    barge_in, reply = playing(STORY, 3)
    events = [SpeechStarted(2), Draft(text, (Word(text, 0, 0, probability),)), TurnEnded(3, "silence")]
    assert [told for event in events for told in barge_in.filter(event, reply, is_being_made=True)] == events * stops


def test_a_script_that_is_stopped_again_and_again_gets_to_its_end():
    reply = playing("One two three four", 0)[1]
    reply.entry.text = "One two"
    assert rest_of(reply) == "One two three four"
    reply.options = ReplyOptions(script=reply.written)
    assert rest_of(reply) == "three four"

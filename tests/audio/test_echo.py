import numpy as np
import pytest
from support.sound import FRANCE, JAPAN, STORY, babble, pieces, silence

from antiphon import Audio, Engine
from antiphon.audio.echo import EchoCanceller
from antiphon.audio.resample import Resampler
from antiphon.bench.degrade import by_telephone, in_room

REPLY, CALLER = babble("The first reply, which is some seconds long."), babble("Somebody else talks.")


def through(line, replies, packet=320):
    """replies: by the sample of the line at which each is handed out"""
    canceller, passed = EchoCanceller(16_000), []
    for at, piece in zip(range(0, line.size, packet), pieces(line, packet), strict=True):
        if at in replies:
            canceller.played.add(replies[at])
        passed.append(canceller.process(piece))
    return np.concatenate([*passed, canceller.process(silence(0), final=True)]), canceller


def line_with(*sounds):
    line = np.random.default_rng(0).normal(0, 2e-4, 11 * 16_000).astype(np.float32)
    for at_s, samples in sounds:
        line[round(at_s * 16_000) :][: samples.size] += samples
    return line


@pytest.mark.parametrize("delay_s", [0.05, 0.2, 0.5])
@pytest.mark.parametrize("rate", [8000, 24_000])
def test_an_echo_is_taken_out_though_each_reply_has_its_own_delay(delay_s, rate):
    echo = by_telephone(in_room(REPLY / 4, 0.3, direct_db=3))
    reply = Audio(Resampler(16_000, rate).process(REPLY, final=True), rate)
    line = line_with((1 + delay_s, echo), (6.06 + delay_s, echo))
    passed, _ = through(line, {16_000: reply, 96_000: reply})
    assert passed.size == line.size
    assert passed.std() < line.std() / 30


def test_a_caller_who_talks_over_the_echo_comes_through():
    passed, _ = through(line_with((1.2, REPLY / 4), (2.5, CALLER)), {16_000: Audio(REPLY, 16_000)})
    assert passed[: 2 * 16_000].std() < 1e-3
    assert passed[40_000:][: CALLER.size].std() > CALLER.std() / 2


@pytest.mark.parametrize("packet", [160, 1000, 16_000])
def test_a_line_without_an_echo_is_left_as_it_is(say, packet):
    line = line_with((1.1, say(FRANCE)), (3, say(JAPAN)))
    passed, canceller = through(line, {16_000: Audio(say(STORY), 16_000)}, packet)
    assert np.array_equal(passed, line)
    assert not canceller.has_found_echo


def test_the_line_is_left_alone_again_once_its_echo_has_gone():
    reply, line = Audio(REPLY, 16_000), line_with((0.2, REPLY / 4), (10, CALLER[:8000]))
    passed, canceller = through(line, {0: reply, 64_000: reply, 128_000: reply})
    assert not canceller.has_found_echo
    assert np.array_equal(passed[160_000:], line[160_000:])


def test_a_duplex_call_can_have_its_own_frames_taken_out(tmp_path, say):
    """The model says back what it hears, so on this line it would repeat itself for ever."""
    (tmp_path / "config.json").write_text('{"model_type": "echo"}')

    def last_second(engine, cancel_echo):
        line = np.concatenate([say(FRANCE, 24_000), silence(5, 24_000)])
        with engine.open_duplex(sample_rate=24_000, cancel_echo=cancel_echo) as call:
            for at in range(0, line.size - 1920, 1920):
                call.push(line[at : at + 1920])
                while call._session.wait_for_event(0.02):
                    if isinstance(frame := next(call._session.events()), Audio):
                        line[at + 9600 :][:1920] += 0.8 * frame.samples[: max(0, line.size - at - 9600)]
        return line[-24_000:].std()

    with Engine(duplex=tmp_path, allow_slow=True) as engine:
        assert last_second(engine, cancel_echo=True) < last_second(engine, cancel_echo=False) / 10


def test_a_reply_that_follows_an_interrupted_one_has_its_echo_taken_out():
    canceller, line = EchoCanceller(16_000), line_with((2.2, CALLER / 4))
    for piece in pieces(np.tile(REPLY, 4), 8000):
        canceller.played.add(Audio(piece, 16_000))
    canceller.process(line[:8000])
    canceller.played.stop()
    canceller.process(line[8000:32_000])
    canceller.played.add(Audio(CALLER, 16_000))
    assert canceller.process(line[32_000:]).std() < line.std() / 30

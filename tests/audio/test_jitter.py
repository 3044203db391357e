import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.sound import babble, pieces

from antiphon.audio import g711
from antiphon.audio.jitter import JitterBuffer
from antiphon.audio.packets import G711Decoder, OpusDecoder, OpusEncoder

VOICE = babble("a voice that goes on for a good few syllables", 8000)[:16_000]
PACKETS = pieces(g711.MU_LAW.encode(VOICE), 160)
WHOLE = g711.MU_LAW.decode(b"".join(PACKETS))


def received(numbers, first=0, jitter=None):
    jitter = jitter or JitterBuffer(G711Decoder(g711.MU_LAW))
    return np.concatenate([jitter.put((first + 160 * number) % 2**32, PACKETS[number]) for number in numbers])


def test_packets_in_order_are_not_held_back():
    assert received([0]).size == 160
    assert received(range(5)).size == 800


@given(st.integers(0, 1000), st.sampled_from([0, 12_345, 2**32 - 1000]))
def test_reordered_and_repeated_packets_give_the_audio_that_was_sent(seed, first):
    dice = random.Random(seed)
    arrivals = sorted((number + dice.uniform(0, 7), number) for number in [*range(1, 100), *range(1, 100, 3)])
    assert np.array_equal(received([0, *(number for _, number in arrivals)], first), WHOLE)


def test_a_lost_packet_keeps_its_time_and_sounds_more_like_the_voice_than_silence_does():
    lost = np.arange(100) % 11 == 5
    heard = received(np.flatnonzero(~lost)).reshape(-1, 160)
    sent, lost = WHOLE.reshape(-1, 160)[: len(heard)], lost[: len(heard)]
    assert len(heard) > 90
    assert np.array_equal(heard[~lost], sent[~lost])
    assert np.square(heard - sent)[lost].sum() < 0.7 * np.square(sent)[lost].sum()


@pytest.mark.parametrize("jump", [10**6, -(10**6), 2**31])
def test_a_sequence_that_starts_again_loses_nothing(jump):
    jitter = JitterBuffer(G711Decoder(g711.MU_LAW))
    received(range(50), 0, jitter)
    assert np.array_equal(received(range(50, 100), jump, jitter)[-8000:], WHOLE[8000:])


def test_stray_packets_leave_the_rest_alone():
    jitter, heard = JitterBuffer(G711Decoder(g711.MU_LAW)), []
    for number, packet in enumerate(PACKETS):
        heard += [jitter.put(160 * number, packet), jitter.put(10**7 * (number + 1), bytes(160)), jitter.put(1, b"")]
    assert np.array_equal(np.concatenate(heard), WHOLE)


def test_opus_conceals_a_lost_or_damaged_packet():
    encoder, jitter = OpusEncoder(8000), JitterBuffer(OpusDecoder())
    packets = [bytes(encoder.encode(frame)) for frame in VOICE.reshape(-1, 160)]
    loudest = int(np.square(VOICE).reshape(-1, 160).sum(1)[:80].argmax())
    packets[loudest], packets[loudest + 5] = b"", b"\xff\xff"
    heard = np.concatenate([jitter.put(960 * number, packet) for number, packet in enumerate(packets)])
    assert heard.size == 96_000
    assert heard.reshape(-1, 960)[loudest].std() > 0.3 * VOICE.std()

"""What carries audio from a socket to the scheduler and back."""

import pickle
from dataclasses import fields

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from antiphon import Frame
from antiphon.audio.format import AudioFormat
from antiphon.audio.g711 import MU_LAW
from antiphon.core.inputs import Flush
from antiphon.core.model import ModelInfo
from antiphon.engine.messages import Fence, Output, Push
from antiphon.frontend.media import AudioInput, FrameInput

FENCE, SAMPLES = Fence(1, 2, 3, 4), np.arange(20, dtype=np.float32)


def crossed(message):
    return pickle.loads(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))


def test_input_crosses_to_the_worker_whole():
    for samples in (SAMPLES, SAMPLES[::-2], SAMPLES[:0], SAMPLES.astype(np.float64)):
        push = crossed(Push(FENCE, samples))
        np.testing.assert_array_equal(push.item, samples, strict=True)
        assert push.fence == FENCE and push.item.flags.writeable
    assert crossed(Push(FENCE, Flush())) == Push(FENCE, Flush())


@pytest.mark.parametrize("samples", [SAMPLES[3:], SAMPLES[3::2]])
def test_a_frame_comes_back_with_every_field(samples):
    values = {"samples": samples, "sample_rate": 24_000, "text": "é", "index": 7, "text_token": 9}
    assert values.keys() == {field.name for field in fields(Frame)}
    output = crossed(Output(FENCE, Frame(**values)))
    assert output.fence == FENCE
    np.testing.assert_equal(vars(output.event), values)


@given(st.lists(st.integers(0, 5000), max_size=8), st.sampled_from([16_000, 24_000]))
def test_a_frame_is_passed_on_as_soon_as_it_is_whole_and_the_rest_at_a_flush(sizes, rate):
    model = ModelInfo("m", "duplex", 1, "f32", 24_000, 0.08)
    framed, plain = FrameInput(AudioFormat(rate), model), AudioInput(AudioFormat(rate), model)
    random, ours, expected = np.random.default_rng(0), [SAMPLES[:0]], [SAMPLES[:0]]
    for packet in (random.random(size, np.float32) for size in sizes):
        ours += framed.items(packet)
        expected += plain.items(packet)
        assert sum(map(len, ours)) == sum(map(len, expected)) // 1920 * 1920
    np.testing.assert_array_equal(np.concatenate(ours + framed.rest()), np.concatenate(expected + plain.rest()))
    assert not framed.rest()


@given(
    st.lists(
        st.tuples(st.integers(0, 3000), st.sampled_from(["bytes", "bytes", "bytes", "muted", "array"])), max_size=12
    ),
    st.sampled_from([AudioFormat(24_000), AudioFormat(16_000), AudioFormat(48_000), AudioFormat(8000, MU_LAW)]),
)
def test_bytes_that_wait_for_a_frame_are_neither_late_nor_out_of_order_nor_muted_afterwards(packets, audio):
    model = ModelInfo("m", "duplex", 1, "f32", 24_000, 0.08)
    framed, plain = FrameInput(audio, model), AudioInput(audio, model)
    random, ours, expected = np.random.default_rng(0), [SAMPLES[:0]], [SAMPLES[:0]]
    for size, kind in packets:
        packet = random.random(size, np.float32) if kind == "array" else random.bytes(size)
        framed.is_muted = plain.is_muted = kind == "muted"
        ours += framed.items(packet)
        expected += plain.items(packet)
        assert sum(map(len, ours)) == sum(map(len, expected)) // 1920 * 1920
        assert framed.heard_s == pytest.approx(plain.heard_s, abs=1.01 / audio.sample_rate)
    np.testing.assert_array_equal(np.concatenate(ours + framed.rest()), np.concatenate(expected + plain.rest()))

"""The batched voice detector against Silero's own graph."""

import numpy as np
import pytest
from support.sound import STORY, pieces

from antiphon.core.model import finished
from antiphon.nn.graphs import Graphs
from antiphon.streaming.asr.vad import FRAME_SAMPLES, Detector
from antiphon.streaming.asr.vad_batch import BatchDetector
from antiphon.streaming.asr.vad_buffer import VadBuffer


def test_ragged_packets_at_any_level_get_the_verdicts_of_one_stream_alone(say):
    speech = np.pad(say(STORY)[:40_000], (8000, 0))
    clicked = speech / 50
    clicked[::9000] = 1
    signals, packets = [speech, speech / 200, speech * 1e6, speech + 0.3, clicked], (1280, 320, 2048, 700, 1600)
    detector, alone, buffers = BatchDetector(Graphs(5)), Detector(), [VadBuffer() for _ in signals]
    for step in range(150):
        parts = [signal[step * size :][:size] for signal, size in zip(signals, packets, strict=True)]
        heard = [(buffer.add(part), buffer.detector_state) for buffer, part in zip(buffers, parts, strict=True)]
        for buffer, verdicts in zip(buffers, finished(detector(heard, list)), strict=True):
            buffer.judge(verdicts, 0.5)
    for signal, buffer in zip(signals, buffers, strict=True):
        (expected := VadBuffer()).record(signal, alone, 0.5)
        assert 30 < sum(buffer.speech(0, buffer.end)) < buffer.end == expected.end
        for read in (VadBuffer.probability, VadBuffer.peak, VadBuffer.voice_level):
            ours, theirs = ([read(own, frame) for frame in range(own.end)] for own in (buffer, expected))
            assert ours == pytest.approx(theirs, rel=1e-3, abs=1e-5)


def test_a_buffer_keeps_its_audio_as_it_grows_and_forgets():
    signal, buffer = np.arange(200_100, dtype=np.float32), VadBuffer()
    for packet in pieces(signal, 1300):
        buffer.record(packet, lambda frames, _: [0.0] * (frames.size // FRAME_SAMPLES), 0.5, final=packet.size < 1300)
        buffer.forget_before(buffer.end - 20)
        kept = signal[buffer.first * FRAME_SAMPLES : buffer.end * FRAME_SAMPLES]
        np.testing.assert_array_equal(buffer.samples(buffer.first, buffer.end)[: kept.size], kept)
    assert buffer.samples(buffer.end - 1, buffer.end)[-1] == pytest.approx(signal[-FRAME_SAMPLES:].mean())

from dataclasses import replace

import numpy as np
import pyloudnorm
import pytest
from support.sound import STORY, pieces, silence, wav

import antiphon
from antiphon import BusyError, Frame, InputError, Sampling
from antiphon.core.inputs import DuplexOptions
from antiphon.core.model import CostProfile
from antiphon.sessions.speakers import with_persona


@pytest.fixture(scope="module")
def duplex(personaplex):
    with antiphon.Engine(duplex=personaplex, codec=personaplex, allow_slow=True) as engine:
        yield engine


def run(stream, chunks):
    for chunk in chunks:
        stream.push(chunk)
    stream.finish()
    return list(stream)


def test_any_chunks_at_any_rate_give_a_frame_for_every_80_ms(duplex, say):
    stream = duplex.open_duplex(sample_rate=44_100, prompt="Hi", voice="VARF2.pt")
    frames = run(stream, pieces(say(STORY, 44_100)[: round(1.61 * 44_100)], 777))
    assert stream.chunk_s == 0.08
    assert [(type(f), f.index, f.samples.size, f.sample_rate) for f in frames] == [
        (Frame, n, 1920, 24_000) for n in range(21)
    ]
    assert stream.text_tokens == [frame.text_token for frame in frames]
    assert "".join(frame.text for frame in frames).strip()
    assert {"duplex.prefill", "duplex.frame"} <= set(stream.timings_s)


def test_the_step_limit_ends_the_call_and_later_audio_is_let_go(duplex):
    stream = duplex.open_duplex(sample_rate=24_000, prompt="", max_steps=5)
    stream.push(silence(60, 24_000))
    assert [frame.index for frame in stream] == [0, 1, 2, 3, 4]
    stream.push(silence(1, 24_000))
    stream.finish()
    with pytest.raises(InputError, match="finished"):
        stream.push(silence(1, 24_000))


def test_a_voice_is_a_preset_or_any_recording_at_any_level(duplex, say, tmp_path):
    model, clip = duplex._sessions.model("duplex"), say(STORY)[:16_000]
    assert len(model.voices) == 18
    (tmp_path / "me.flac").write_bytes(wav(clip * 0.1, format="FLAC"))
    for source in (wav(clip), tmp_path / "me.flac", str(tmp_path / "me.flac")):
        samples = np.frombuffer(with_persona(DuplexOptions(), source, model).voice_clip, np.float32)
        assert pyloudnorm.Meter(24_000).integrated_loudness(samples) == pytest.approx(-24, abs=0.05)
    texts = [
        duplex.converse(wav(clip), prompt="", voice=v, temperature=0).text for v in (wav(clip), "NATM1", "NATF2", None)
    ]
    assert len(set(texts)) == 3
    for voice, cause in [
        ("NOBODY", "no voice"),
        (wav(silence(1)), "silent"),
        (wav(clip[:999]), "short"),
        (wav(np.tile(clip, 61)), "long"),
    ]:
        with pytest.raises(InputError, match=cause):
            duplex.open_duplex(sample_rate=24_000, voice=voice)


def test_a_slow_machine_refuses_live_calls_with_its_load_and_still_takes_files(moshi):
    for allow_slow in (False, True):
        with antiphon.Engine(duplex=moshi, allow_slow=allow_slow) as engine:
            model = engine._sessions.model("duplex")
            assert bool(model.costs.loads) != allow_slow
            engine._client.models[model.key] = replace(model, costs=CostProfile((1.9,)))
            assert engine.converse(wav(silence(1)), tail_s=1).audio.samples.size == 25 * 1920
            assert len(run(engine.open_duplex(sample_rate=24_000, live=False), [silence(0.8, 24_000)])) == 10
            if allow_slow:
                engine.open_duplex(sample_rate=24_000).cancel()
            else:
                with pytest.raises(BusyError, match=r"needs 1.9 s here for each second.*--allow-slow"):
                    engine.open_duplex(sample_rate=24_000)


def test_mimi_alone_in_streams_and_in_one_call(duplex, say):
    speech = say(STORY, 24_000)[:50_000]
    codes = duplex.encode(wav(speech, 24_000, "FLOAT"), codebooks=32)
    assert codes.shape == (27, 32)
    np.testing.assert_array_equal(duplex.encode(wav(speech, 24_000, "FLOAT"), codebooks=1), codes[:, :1])
    streamed = np.concatenate(
        [event.codes for event in run(duplex.open_encoder(sample_rate=24_000), pieces(speech, 480))]
    )
    assert (streamed == codes[:, :8]).mean() > 0.95
    audio = duplex.decode(codes)
    assert (audio.samples.size, audio.sample_rate) == (27 * 1920, 24_000)
    decoded = np.concatenate([event.samples for event in run(duplex.open_decoder(), pieces(codes, 1))])
    np.testing.assert_allclose(decoded, audio.samples, atol=0.01)


def test_mistakes_name_their_cause(duplex, moshi):
    for mistake, cause in [
        (lambda: duplex.encode(wav(silence(1)), codebooks=33), "from 1 to 32"),
        (lambda: duplex.decode([[2048]]), "0 to 2047"),
        (lambda: duplex.decode([[-1]]), "0 to 2047"),
        (lambda: duplex.decode([1, 2]), "frames"),
        (lambda: duplex.decode([[0.5]]), "integers"),
        (lambda: Sampling(-1), "temperature"),
        (lambda: Sampling(1, -1), "top_k"),
        (lambda: duplex.open_duplex(sample_rate=24_000, max_steps=0), "max_steps"),
        (lambda: duplex.converse(wav(silence(30)), prompt="word " * 99), "shorten"),
        (lambda: antiphon.Engine(duplex=moshi).open_duplex(sample_rate=24_000, voice="NATF2"), "only its own voice"),
        (lambda: antiphon.Engine().encode(wav(silence(1))), "switched off"),
    ]:
        with pytest.raises(InputError, match=cause):
            mistake()

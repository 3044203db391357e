import importlib.util

import numpy as np
import pytest
from support import kokoro
from support.sound import wav, words

import antiphon
from antiphon import InputError, ModelError, registry
from antiphon.bench import speech as benchmark
from antiphon.bench.harness import Plan
from antiphon.core.blends import parse_blend
from antiphon.core.settings import ModelSettings
from antiphon.loading.onnx import open_session
from antiphon.models.kokoro import spec
from antiphon.models.kokoro.graph import open_graph, rewritten
from antiphon.models.kokoro.model import Kokoro, read_styles
from antiphon.models.kokoro.phonemes import ACCENTS, Phonemes
from antiphon.registry import hub

HAS_JAPANESE = importlib.util.find_spec("pyopenjtalk") is not None


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return kokoro.tiny(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="module")
def speaker(tiny):
    with antiphon.Engine(tts=tiny, allow_slow=True) as engine:
        yield engine


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    return kokoro.published(tmp_path_factory.mktemp("kokoro"))


@pytest.fixture(scope="module")
def real_speaker(published):
    with antiphon.Engine(tts=published, allow_slow=True) as engine:
        yield engine


@pytest.fixture(scope="module")
def phonemes():
    return Phonemes()


def assert_rewritten_alike(folder, fused):
    path, style = folder / spec.GRAPH, read_styles(folder)["af_bella"][5]
    assert sum(node.op_type == "InstanceNormalization" for node in rewritten(path).graph.node) == fused
    inputs = {"input_ids": [[0, 50, 83, 54, 156, 31, 4, 0]], "style": style, "speed": np.ones(1, np.float32)}
    [ours], [theirs] = (own(path, 2).run(None, inputs) for own in (open_graph, open_session))
    assert theirs.std() > 0.01
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_the_rewritten_graph_gives_the_same_audio(tiny):
    assert_rewritten_alike(tiny, fused=1)


def test_voices_come_best_first_each_with_its_language(tiny):
    info = Kokoro("tiny", tiny, ModelSettings()).info
    assert info.voices == ("af_bella", "bm_george", "af_sky", "ff_siwis", "jf_alpha", "zf_xiaoni", "mine")
    assert info.voice_languages == ("en", "en", "en", "fr", "ja", "zh", "en")
    assert info.languages == ("en", "fr", "ja", "zh")


def test_a_blend_is_the_weighted_mean_of_its_voices(tmp_path):
    styles = read_styles(kokoro.tiny(tmp_path))
    (0.75 * styles["af_bella"] + 0.25 * styles["af_sky"]).tofile(tmp_path / "voices/mine.bin")
    with antiphon.Engine(tts=tmp_path, allow_slow=True) as engine:
        blend, mean, even = (
            engine.speak("Hello.", voice=own).samples for own in ("af_bella(3)+af_sky", "mine", "af_bella+af_sky")
        )
        with pytest.raises(InputError, match="af_nobody"):
            engine.speak("Hello.", voice="af_bella+af_nobody")
    np.testing.assert_allclose(blend, mean, atol=1e-5)
    assert np.abs(blend[:5000] - even[:5000]).max() > 0.01


def test_blends_are_parsed_into_shares():
    assert parse_blend("a(1.5) + b + a( .5 ) + c") == {"a": 0.5, "b": 0.25, "c": 0.25}
    for text in ("", "a+", "a(0)+b", "a(-1)+b", "a(nan)", "a(2", "(2)"):
        with pytest.raises(InputError, match="not a blend"):
            parse_blend(text)


@pytest.mark.parametrize("speed", [0.25, 4])
def test_speed_goes_beyond_what_the_graph_does_well(speaker, speed):
    usual, changed = (speaker.speak("The ferry leaves early and comes back late.", speed=own) for own in (1, speed))
    assert changed.samples.size * speed == pytest.approx(usual.samples.size, rel=0.25)


@pytest.mark.parametrize(
    ("accent", "text", "expected"),
    [
        ("a", "A nurse goes by the church for water, 2 times.", "ɐ nˈɜɹs ɡOz bI ðə ʧˈɜɹʧ fɔɹ wˈɔTəɹ, tˈu tˈImz."),
        ("b", "Go there now, boy!", "ɡˌQ ðɛː nˈW, bˈY!"),
        ("f", "Le garçon", "lə ɡaʁsˈɔ̃"),
        ("p", "Muito grande, a porta", "mwˈiŋtʊ ɡrˈɐ̃ŋʤy, a pˈɔɾətæ"),
        ("i", "Grazie", "ɡɾˈaʦje"),
        ("z", "银行有3个iPhone。", "i↗nxa↗ŋ jou↓ sa→n kɤ↘ ˈI fˈOn."),
        pytest.param(
            "j", "新聞です。", "ɕimbɯndesɨ.", marks=pytest.mark.skipif(not HAS_JAPANESE, reason="needs piper-tts[ja]")
        ),
    ],
)
def test_phonemes_are_spelled_as_the_model_learned_them(phonemes, accent, text, expected):
    assert phonemes(text, ACCENTS[accent]) == [expected]


def test_a_voice_refuses_writing_that_is_not_its_own(speaker):
    with pytest.raises(InputError, match="cannot read Chinese"):
        speaker.speak("你好", voice="af_bella")
    assert speaker.speak("你好", voice="zf_xiaoni").samples.any()


@pytest.mark.skipif(HAS_JAPANESE, reason="piper-tts[ja] is installed")
def test_a_japanese_voice_names_the_extra_that_it_needs(speaker):
    with pytest.raises(InputError, match=r"piper-tts\[ja\]"):
        speaker.speak("こんにちは", voice="jf_alpha")


@pytest.mark.parametrize(
    ("name", "cause"), [("voices/mine.bin", "cut short"), (spec.GRAPH, "cannot load"), ("tokenizer.json", "not a JSON")]
)
def test_a_damaged_file_is_named(tmp_path, name, cause):
    path = kokoro.tiny(tmp_path) / name
    path.write_bytes(path.read_bytes()[:1001])
    with pytest.raises(ModelError, match=cause) as raised:
        Kokoro("tiny", tmp_path, ModelSettings())
    assert name in str(raised.value)


def test_locating_it_fetches_all_that_it_loads(tiny, tmp_path, monkeypatch):
    def download(repo, name, _):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).symlink_to(tiny / ("voices/mine.bin" if name.startswith("voices/") else name))
        return tmp_path / name

    monkeypatch.setattr(hub, "_cached", lambda *_: None)
    monkeypatch.setattr(hub, "_download", download)
    info = registry.load(registry.locate("kokoro", "tts"), ModelSettings()).info
    assert (info.voices[0], len(info.voices), len(info.languages)) == ("af_heart", 54, 8)


@pytest.mark.long
def test_the_published_graph_is_rewritten_to_the_same_audio(published):
    assert set(read_styles(published)) == set(spec.VOICES)
    assert_rewritten_alike(published, fused=48)


@pytest.mark.parametrize(
    ("voice", "language", "text", "speed"),
    [
        pytest.param(
            "af_heart", "en", "Please call the office before noon, or write to us.", 1, marks=pytest.mark.slow
        ),
        pytest.param("ef_dora", "es", "Muchas gracias por su llamada.", 1, marks=pytest.mark.slow),
        *(
            pytest.param(*case, marks=pytest.mark.long)
            for case in [
                ("bm_george", "en", "My brother repairs old clocks.", 1),
                ("af_bella(2)+am_michael", "en", "We followed the river through the forest.", 1.5),
                ("ff_siwis", "fr", "Merci beaucoup pour votre patience.", 1),
                ("if_sara", "it", "Grazie mille per aver chiamato.", 1),
                ("pf_dora", "pt", "Muito obrigada pela sua ajuda.", 1),
                ("zf_xiaoxiao", "zh", "今天的天很好。", 1),
            ]
        ),
    ],
)
def test_whisper_hears_what_it_says(real_speaker, engine, voice, language, text, speed):
    audio = real_speaker.speak(text, voice=voice, speed=speed, sample_rate=16_000)
    assert words(engine.transcribe(wav(audio.samples), language=language).text) == words(text)
    assert np.abs(audio.samples[:2400]).max() > 0.01  # no wait for the first word


@pytest.mark.long
def test_the_benchmark_measures_both_sides(published, monkeypatch):
    pytest.importorskip("kokoro_onnx")
    monkeypatch.setattr(benchmark, "SENTENCES", ("Good morning to you.",))
    figures = benchmark.run(Plan(registry.locate(str(published)), ModelSettings(), 1, peer=True))
    assert figures["wer_percent"] == figures["peer_wer_percent"] == 0
    assert min(figures["speedup"], figures["first_audio_ms_p50"], figures["peer_first_audio_ms_p50"]) > 0

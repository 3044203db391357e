import pytest

from antiphon import BusyError, InputError
from antiphon.core.inputs import ChatOptions, SpeakOptions, TranscribeOptions
from antiphon.core.model import CostProfile, ModelInfo
from antiphon.frontend.admission import Admission
from antiphon.frontend.catalogue import OPENAI_VOICES, Catalogue

ENGLISH = "af_heart af_bella af_nova am_onyx af_alloy bf_emma am_adam am_liam bm_lewis af_sky af_kore af_river".split()  # noqa: SIM905
ONE = ModelInfo("one", "tts", 2, "f32", languages=("en",), voices=("lj",))
GERMAN = ModelInfo("german", "tts", 2, "f32", languages=("de",), voices=("thorsten",))
MANY = ModelInfo(
    "many",
    "tts",
    2,
    "f32",
    languages=("en", "fr"),
    voices=(*ENGLISH, "ff_siwis"),
    voice_languages=(*["en"] * len(ENGLISH), "fr"),
    blends_voices=True,
)
CLONER = ModelInfo("cloner", "tts", 2, "f32", languages=("en", "ko"), clip_rate=16_000)


def catalogue_of(*models, **aliases):
    catalogue = Catalogue(aliases)
    for model in models:
        catalogue.add(model)
    return catalogue


def speaker(catalogue, **options):
    model, settled = catalogue.settle(SpeakOptions(**options))
    return model.name, settled.voice


def test_openais_names_get_different_voices_and_the_first_gets_the_default():
    catalogue = catalogue_of(ONE, GERMAN, MANY)
    voices = {name: speaker(catalogue, voice=name)[1] for name in OPENAI_VOICES}
    assert set(voices.values()) == {"lj", *ENGLISH}
    assert [voices[name] for name in ("alloy", "ash", "nova", "onyx")] == ["lj", "af_heart", "af_nova", "am_onyx"]
    assert {speaker(catalogue_of(ONE), voice=name) for name in OPENAI_VOICES} == {("one", "lj")}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ("one", "lj")),
        ({"voice": "default", "model": "tts-1"}, ("one", "lj")),
        ({"model": "many"}, ("many", "af_heart")),
        ({"voice": "german"}, ("german", "thorsten")),
        ({"voice": "af_sky+ff_siwis"}, ("many", "af_sky+ff_siwis")),
        ({"voice": "brand"}, ("many", "bf_emma")),
        ({"voice": "sage"}, ("many", "af_kore")),
        ({"voice": "nova", "language": "de-AT"}, ("german", "thorsten")),
        ({"voice": "sage", "language": "French"}, ("many", "ff_siwis")),
        ({"voice": "brand", "language": "fr"}, ("many", "bf_emma")),
        ({"voice": "lj", "language": "fr"}, ("one", "lj")),
        ({"model": "one", "language": "fr"}, ("one", "lj")),
        ({"language": "ko"}, ("cloner", None)),
        ({"reference": b"clip"}, ("cloner", None)),
    ],
)
def test_a_voice_is_chosen_by_its_name_or_else_by_the_language(options, expected):
    assert speaker(catalogue_of(ONE, GERMAN, MANY, CLONER, brand="bf_emma", sage="af_kore"), **options) == expected


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"voice": "nobody"}, "no loaded model has the voice 'nobody'; they have lj, af_heart"),
        ({"voice": "af_sky", "model": "one"}, "one has no voice 'af_sky'; it has lj"),
        ({"voice": "af_sky+lj"}, "no loaded model has"),
    ],
)
def test_an_unknown_voice_is_refused_with_those_that_there_are(options, cause):
    with pytest.raises(InputError, match=cause):
        speaker(catalogue_of(ONE, MANY), **options)


def test_a_model_is_chosen_by_its_name_an_alias_or_its_hub_id():
    base, small = (ModelInfo(f"whisper-{size}", "asr", 2, "int8") for size in ("base", "small"))
    catalogue = catalogue_of(base, small, ModelInfo("chat", "llm", 2, "int8"), **{"whisper-1": "whisper-small"})
    for name in ("whisper-small", "whisper-1", "openai/whisper-small"):
        assert catalogue.settle(TranscribeOptions(model=name))[0] is small
    for name in (None, "gpt-4o-transcribe", "chat"):
        assert catalogue.settle(TranscribeOptions(model=name))[0] is base
    assert catalogue.settle(ChatOptions(model="whisper-1"))[0].name == "chat"
    with pytest.raises(InputError, match="the alias nova stands for 'nobody'"):
        catalogue_of(ONE, nova="nobody").check_aliases(())


def test_admission_adds_up_the_models_and_a_refused_change_keeps_the_old_one():
    light, heavy = (ModelInfo(str(load), "tts", 9, "f32", costs=CostProfile((load,))) for load in (0.2, 0.7))
    admission = Admission()
    first, second = admission.reserve([light]), admission.reserve([light])
    admission.exchange(first, light, heavy)
    assert admission.room([light]) == 0
    with pytest.raises(BusyError):
        admission.exchange(second, light, heavy)
    assert admission.taken == {light.key: 1, heavy.key: 1}

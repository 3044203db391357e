import pytest

import antiphon
from antiphon import InputError


def test_each_model_has_its_own_settings_over_the_shared_ones(voxtral, moshi):
    own = {"duplex.weights": "int4", "duplex.context": 64}
    with antiphon.Engine(
        asr=voxtral, duplex=moshi, llm=None, tts=None, weights="f32", model_settings=own, allow_slow=True
    ) as engine:
        assert [engine._sessions.model(role).weights for role in ("asr", "duplex")] == ["f32", "int4"]
        assert [engine._config.settings(role).context for role in ("asr", "duplex")] == [None, 64]


@pytest.mark.parametrize(
    ("settings", "unused"),
    [
        ({"kv": "int8", "weights": "int8"}, ["--kv"]),
        ({"encoder_positions": 2}, ["--encoder-positions"]),
        ({"model_settings": ["asr.context=64", "asr.weights=int8", "tts.weights=f32"]}, ["asr.context", "tts.weights"]),
        ({}, []),
    ],
)
def test_a_setting_that_no_loaded_model_takes_gives_a_warning(caplog, settings, unused):
    with antiphon.Engine(asr="whisper-tiny", llm=None, tts=None, allow_slow=True, **settings).load():
        assert [message.split()[2] for message in caplog.messages if "has no effect" in message] == unused


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("weights=int4", "ROLE.NAME=VALUE"),
        ("asr.wieghts=int4", "asr.wieghts"),
        ("asr.weights=int3", "int3"),
        ("llm.context=many", "context must be"),
        ("asr.encoder_positions=many", "encoder positions"),
    ],
)
def test_a_wrong_setting_is_refused_before_anything_loads(setting, cause):
    with pytest.raises(InputError, match=cause):
        antiphon.Engine(model_settings=[setting])

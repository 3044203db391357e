"""How long a window the encoder reads."""

import pytest
from support.driver import Driver
from support.sound import only

from antiphon import InputError, Transcript, registry
from antiphon.core.inputs import TranscribeOptions
from antiphon.models.whisper.net import WhisperNet
from antiphon.models.whisper.spec import WindowSettings
from antiphon.sessions.config import EngineConfig


@pytest.mark.parametrize(("settings", "positions"), [([], 500), (["asr.window=full"], 1500)])
def test_the_window_can_be_kept_at_30_s(say, monkeypatch, settings, positions):
    seen, embed = [], WhisperNet.embed_audio
    monkeypatch.setattr(WhisperNet, "embed_audio", lambda net, x, count: seen.append(count) or embed(net, x, count))
    config = EngineConfig(asr="whisper-tiny", device="cpu", model_settings=settings)
    model = registry.load(registry.locate("whisper-tiny"), config.settings("asr"))
    events = Driver(model).alone(TranscribeOptions(live=False, language="en"), [say("Please close the door.")])
    assert ("door" in only(Transcript, events)[0].text, seen[0]) == (True, positions)


def test_sizes_that_were_not_measured_get_the_full_window_unless_asked():
    assert [WindowSettings().window_for(layers) for layers in (4, 6, 12, 24, 32)] == ["short"] * 3 + ["full"] * 2
    assert WindowSettings("short").window_for(32) == "short"
    with pytest.raises(InputError, match="short or full"):
        EngineConfig(model_settings=["asr.window=30"]).check()

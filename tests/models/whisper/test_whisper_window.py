"""How long a window the encoder reads."""

import numpy as np
import pytest
import torch
from support.driver import Driver
from support.sound import only

from antiphon import InputError, Transcript, registry
from antiphon.core.inputs import TranscribeOptions
from antiphon.kernels.rows import Rows, Span
from antiphon.models.whisper.decoding import window_positions
from antiphon.models.whisper.net import WhisperNet
from antiphon.models.whisper.spec import WindowSettings
from antiphon.sessions.config import EngineConfig


@pytest.mark.parametrize(("settings", "positions"), [([], range(150, 300)), (["asr.window=full"], [1500])])
def test_the_window_can_be_kept_at_30_s(say, monkeypatch, settings, positions):
    seen, embed = [], WhisperNet.embed_audio
    monkeypatch.setattr(WhisperNet, "embed_audio", lambda net, x, count: seen.append(count) or embed(net, x, count))
    config = EngineConfig(asr="whisper-tiny", device="cpu", model_settings=settings)
    model = registry.load(registry.locate("whisper-tiny"), config.settings("asr"))
    events = Driver(model).alone(TranscribeOptions(live=False, language="en"), [say("Please close the door.")])
    assert "door" in only(Transcript, events)[0].text
    assert seen[0] in positions


@pytest.mark.parametrize("text", ["Please close the door.", "Good morning.", "Not today.", "Thank you."])
def test_merged_silence_gives_nearly_the_scores_of_the_full_window(whisper, say, text):
    """A short recording with no silence of its own is the hardest."""
    net, loud = whisper.net, np.flatnonzero(np.abs(say(text)) > 0.02)
    samples = say(text)[loud[0] : loud[-1]]
    tokens = whisper.vocabulary.opening("en", [], False) + whisper.vocabulary.encode(text)

    def probabilities(positions):
        caches, x = net.new_caches(1), net.embed_audio(samples, positions)
        for stage in range(net.encoder_stages):
            x = net.encode(stage, x, 0, caches)
        rows, heard = (Rows([Span(0, len(tokens), end)]) for end in (len(tokens), positions))
        return net.head(net.decode(torch.tensor(tokens), rows, heard, caches))[3:].softmax(1)

    merged, full = probabilities(window_positions(samples.size / 16_000, 1500)), probabilities(1500)
    assert (merged - full).abs().max() < 0.25


def test_sizes_that_were_not_measured_get_the_full_window_unless_asked():
    assert [WindowSettings().window_for(layers) for layers in (4, 6, 12, 24, 32)] == ["short"] * 3 + ["full"] * 2
    assert WindowSettings("short").window_for(32) == "short"
    with pytest.raises(InputError, match="short or full"):
        EngineConfig(model_settings=["asr.window=30"]).check()

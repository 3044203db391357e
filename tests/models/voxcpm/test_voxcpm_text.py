"""What VoxCPM2 is given to say."""

import pytest
from support.driver import Driver

from antiphon import registry
from antiphon.core.inputs import SpeakOptions
from antiphon.core.settings import ModelSettings
from antiphon.models.voxcpm.text import Tokenizer, piece_length, to_say


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("That is **so** funny [laughing], I have 2 of them.", "That is so funny [laughing], I have two of them."),
        ("[uhm] It is {HH AH0 L OW1} {W ER1 L D}.", "[Uhm] It is {HH AH0 L OW1} {W ER1 L D}."),
        ("[SIGH]", "[sigh]"),
        ("他说{ni3}{hao3}[Question-ah]？", "他说{ni3}{hao3}[Question-ah]？"),
        ("It is [loud] and [sigh](https://example.com).", "It is loud and sigh."),
        ("* * *", ""),
    ],
)
def test_known_sounds_and_pronunciations_survive_and_other_brackets_are_markup(written, said):
    assert to_say(written) == said


def test_a_long_sentence_is_not_cut_among_phonemes():
    text = "word " * 58 + "{HH AH0 L OW1} and more"
    assert text[piece_length(text) :] == "{HH AH0 L OW1} and more"


def test_they_reach_the_tokenizer(voxcpm, monkeypatch):
    seen, tokenize = [], Tokenizer.__call__
    monkeypatch.setattr(Tokenizer, "__call__", lambda self, text: seen.append(text) or tokenize(self, text))
    model = registry.load(registry.locate(str(voxcpm)), ModelSettings(weights="f32"))
    Driver(model).alone(SpeakOptions(steps=2), ["It is [laughing] {HH AH0 L OW1}."])
    assert set(seen) == {"It is [laughing] {HH AH0 L OW1}."}

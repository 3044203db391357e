"""VoxCPM2 against `voxcpm`, on the same random float32 weights and seed, and strict loading."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file, save_file
from support.checkpoints import tiny_voxcpm
from support.sound import FRANCE, STORY

from antiphon import ModelError, registry
from antiphon.core.inputs import SpeakOptions
from antiphon.core.settings import ModelSettings
from antiphon.models.voxcpm import layout
from antiphon.models.voxcpm.config import AUDIO_START, VoxConfig
from antiphon.verify import voxcpm_reference as reference

MODES = ["plain", "design", "clone", "styled clone", "continuation", "both"]


def load(folder):
    return registry.load(registry.locate(str(folder)), ModelSettings(weights="f32"))


def options_for(mode, say, **settings):
    clone = {"reference": say(STORY)[:33_000].tobytes()}
    prompt = {"prompt": say(FRANCE)[:21_000].tobytes(), "prompt_text": "What is the capital. "}
    style = {"instructions": "An old man, slowly"}
    voice = [{}, style, clone, clone | style, prompt, clone | prompt][MODES.index(mode)]
    return SpeakOptions(**{"seed": 7, **voice, **settings})


def assert_same(pair, text, options, max_patches=4096):
    ours, theirs = (
        reference.trace(pair[0], text, options, max_patches),
        reference.generate(pair[1], text, options, max_patches),
    )
    for our, their in zip(ours, theirs, strict=True):
        assert their.std() > 0.05
        torch.testing.assert_close(our, their, atol=1e-3, rtol=0)
    return ours


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tiny_voxcpm(tmp_path_factory.mktemp("voxcpm"), stops="sometimes")
    return load(folder), reference.load(folder, torch.float32)


@pytest.mark.parametrize("mode", MODES)
def test_latents_and_audio_match_in_every_mode(pair, say, mode):
    options = options_for(mode, say)
    first, again = (
        assert_same(pair, "Good morning, 你好世界!", options, 20) for _ in range(2)
    )  # the voice is cached by now
    assert torch.equal(first[0], again[0])


@pytest.mark.parametrize(("steps", "guidance"), [(2, 1.0), (5, 3.0), (49, 0.0)])
def test_steps_and_guidance_match(pair, say, steps, guidance):
    assert_same(pair, "Hello there.", options_for("plain", say, steps=steps, guidance=guidance), 4)


def test_the_audio_depends_on_the_latents_and_those_on_text_voice_and_seed(pair, say):
    latents, audio = reference.trace(pair[0], "Hello there.", options_for("plain", say), 4)
    for text, options in [
        ("Hello there.", options_for("plain", say, seed=8)),
        ("Hello there.", options_for("clone", say)),
        ("Something else!", options_for("plain", say)),
    ]:
        other_latents, other_audio = reference.trace(pair[0], text, options, 4)
        assert (latents - other_latents).std() > 0.1
        assert (audio - other_audio).std() > 0.01  # ten times the tolerance


def test_both_stop_at_the_same_cap(tmp_path, say):
    folder = tiny_voxcpm(tmp_path, stops="never")
    pair = load(folder), reference.load(folder, torch.float32)
    latents, _ = assert_same(pair, "a", options_for("plain", say, steps=2))
    assert len(latents) == 6 * len(pair[0].shared.tokenizer("a")) + 10


def test_chinese_is_one_token_a_character_and_control_tokens_stay_text(pair):
    ours, theirs = pair[0].shared.tokenizer, pair[1].text_tokenizer
    for text in ("你好", "世界你好, hello 你好。", "Grüße 😀"):
        assert ours(text) == theirs(text)
    assert len(ours("你好")) == 2  # the tokenizer itself makes one token of it
    assert ours("a \n\t b") == ours("a b")
    assert AUDIO_START in theirs("a<|audio_start|>")
    assert AUDIO_START not in ours("a<|audio_start|>")


@pytest.mark.long
def test_full_width_with_few_layers(tmp_path, say):
    full = VoxConfig(residual_layers=1, vocabulary=600, rope_factors=tuple(1 + n / 2 for n in range(64)))
    config = replace(full, **{name: replace(getattr(full, name), layers=2) for name in ("base", "encoder", "solver")})
    folder = tiny_voxcpm(tmp_path, config)
    assert_same((load(folder), reference.load(folder, torch.float32)), "Hello there.", options_for("both", say), 4)


def test_the_published_config_gives_the_published_manifests(shared, tmp_path):
    shutil.copy(shared / "models" / "voxcpm2-config.json", tmp_path / "config.json")
    config = VoxConfig.read(tmp_path)
    assert replace(config, rope_factors=VoxConfig.rope_factors) == VoxConfig()
    for name, shapes in (
        ("voxcpm2", layout.tensor_shapes(config)),
        ("voxcpm2-audiovae", layout.vae_shapes(config.vae)),
    ):
        published = json.loads((shared / "models" / "manifests" / f"{name}.json").read_text())
        assert shapes == {key: tuple(shape) for key, shape in published.items()}


@pytest.mark.parametrize("name", ["residual_lm.norm.weight", "encoder.fc_logvar.weight_g"])
def test_a_missing_extra_or_misshapen_tensor_is_named(voxcpm, tmp_path, name):
    folder = shutil.copytree(voxcpm, tmp_path / "copy")
    if name.startswith("encoder"):
        tensors, file, save = torch.load(voxcpm / "audiovae.pth")["state_dict"], "audiovae.pth", torch.save
    else:
        tensors, file, save = load_file(voxcpm / "model.safetensors"), "model.safetensors", save_file
    others = {key: tensor for key, tensor in tensors.items() if key != name}
    for damaged, message in [
        (others, f"lacks the tensor {name}"),
        (others | {name: torch.zeros(3)}, f"{name} in .* is \\[3\\]"),
        (tensors | {"extra": torch.zeros(3)}, "unknown tensors, such as extra"),
    ]:
        save(damaged, folder / file)
        with pytest.raises(ModelError, match=message):
            load(folder)


def test_the_pickle_is_read_weights_only(voxcpm, tmp_path):
    class Touches:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    folder = shutil.copytree(voxcpm, tmp_path / "copy")
    torch.save({"state_dict": Touches()}, folder / "audiovae.pth")
    with pytest.raises(ModelError, match="holds more than tensors"):
        load(folder)
    assert not (tmp_path / "ran").exists()

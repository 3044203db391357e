"""Voxtral against `transformers` and `mistral-common`, on the same random float32 weights, and strict loading."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from numpy.lib.stride_tricks import sliding_window_view
from safetensors.torch import load_file, save_file
from support.checkpoints import TINY_VOXTRAL, tiny_voxtral
from support.sound import STORY, only, pieces

from antiphon import ModelError, Transcript, registry
from antiphon.audio.decode import read_audio
from antiphon.core.inputs import End, TranscribeOptions
from antiphon.core.settings import ModelSettings
from antiphon.loading import memory
from antiphon.models.voxtral import layout
from antiphon.models.voxtral.config import VoxtralConfig
from antiphon.models.voxtral.model import slots_that_fit
from antiphon.verify import voxtral_reference as reference

pytestmark = pytest.mark.filterwarnings("ignore:Using the model-agnostic default")


def load(folder, encoder_weights=None, **options):
    options["extra"] = {"encoder_weights": encoder_weights}
    return registry.load(registry.locate(str(folder)), ModelSettings(**{"weights": "f32", **options}))


def logits_of(model, samples, delay=6, packet=None):
    options = TranscribeOptions(live=packet is not None, delay_ms=80 * delay)
    return reference.trace(model, options, [*pieces(samples, packet or len(samples)), End()])


def assert_same(ours, theirs):
    assert ours.shape == theirs.shape
    assert torch.equal(ours.argmax(1), theirs.argmax(1))
    assert len(set(ours.argmax(1).tolist())) >= len(ours) // 4
    torch.testing.assert_close(ours, theirs, atol=2e-4, rtol=0)  # float32's rounding alone reaches half of this


@pytest.fixture(scope="module")
def pair(voxtral):
    return load(voxtral), reference.load(voxtral, torch.float32)


@pytest.fixture(params=["synthesised", "recorded"])
def speech(request, say):
    """In 16 bits, as the reference's processor rounds it."""
    if request.param == "recorded":
        samples = read_audio(min(request.getfixturevalue("shared").glob("speech/english/*.flac")), 16_000)
    else:
        samples = say(STORY)
    return np.round(samples[:61_000] * 32768) / 32768


@pytest.mark.parametrize("delay", [1, 6, 30])
def test_offline_and_streaming_match_past_both_windows(pair, speech, delay):
    ours, theirs = pair
    padded, prompt = reference.padded(speech, delay), reference.prompt(delay)
    offline = reference.generate(theirs, prompt, reference.features(padded), delay)
    assert len(prompt) + len(offline) > 1.5 * TINY_VOXTRAL.capacities[1]  # the encoder wraps sooner
    assert_same(logits_of(ours, speech, delay)[0], offline)
    streamed = reference.generate(theirs, prompt, reference.chunks(padded, len(prompt)), delay)
    assert_same(logits_of(ours, speech, delay, packet=320)[0], streamed)


def test_features_padding_prompt_and_text_are_the_processors(pair, voxtral, speech):
    """Also case T7: the flush yields as many positions as the reference's."""
    tokenizer = transformers.MistralCommonBackend.from_pretrained(voxtral)
    processor = transformers.VoxtralRealtimeProcessor(transformers.VoxtralRealtimeFeatureExtractor(), tokenizer)
    for samples in (speech, speech[: 30 * 1280]):
        given = processor(samples, return_tensors="pt")
        assert given.input_ids.tolist() == [reference.prompt(6)]
        heard = sliding_window_view(np.pad(reference.padded(samples, 6), (680, 40)), 2000)[::1280]
        ours = pair[0].shared.net.features(torch.tensor(heard))[:, 3:].flatten(0, 1)
        torch.testing.assert_close(ours, given.input_features[0].T, atol=1e-4, rtol=0)
        logits, events = logits_of(pair[0], samples)
        tokens = pair[1].generate(**given, do_sample=False)[0, 39:].tolist()
        assert logits.argmax(1).tolist() == tokens
        spelled = tokenizer.decode(tokens, skip_special_tokens=True).replace("\ufffd", "")
        assert only(Transcript, events)[0].text == spelled.lstrip()


@pytest.mark.long
def test_full_width_with_few_layers(tmp_path, say):
    full = VoxtralConfig()
    halves = (replace(half, stack=replace(half.stack, layers=2)) for half in (full.encoder, full.decoder))
    folder, speech = tiny_voxtral(tmp_path, VoxtralConfig(*halves, vocabulary=4000)), say(STORY)[:24_000]
    features = reference.features(reference.padded(speech, 6))
    expected = reference.generate(reference.load(folder, torch.float32), reference.prompt(6), features, 6)
    assert_same(logits_of(load(folder), speech)[0], expected)


def test_both_layouts_give_the_same_tokens(pair, voxtral, tmp_path, say):
    mistral = tiny_voxtral(tmp_path, replace(TINY_VOXTRAL, layout="mistral"))
    given, converted = load_file(voxtral / "model.safetensors"), {}
    for name in layout.tensor_shapes(TINY_VOXTRAL):
        tensor = given[layout.stored_name(name, "transformers")]
        if re.search(r"\.[qk]_proj\.", name):  # there, each head's even rows come before its odd ones
            heads = tensor.unflatten(0, (-1, 16))
            tensor = torch.empty_like(heads)
            tensor[:, 0::2], tensor[:, 1::2] = heads[:, :8], heads[:, 8:]
            tensor = tensor.flatten(0, 1)
        converted[layout.stored_name(name, "mistral")] = tensor
    save_file(converted, mistral / "consolidated.safetensors")
    assert_same(logits_of(load(mistral), say(STORY))[0], logits_of(pair[0], say(STORY))[0])


@pytest.mark.parametrize(("name", "manifest"), [("transformers", "transformers"), ("mistral", "consolidated")])
def test_the_layouts_are_the_published_manifests(shared, name, manifest):
    published = json.loads((shared / "models" / "manifests" / f"voxtral-{manifest}.json").read_text())
    assert layout.stored_shapes(VoxtralConfig(layout=name)) == {key: tuple(shape) for key, shape in published.items()}


def test_the_references_own_config_reads_as_the_published_sizes(tmp_path):
    rope = {"rope_parameters": {"rope_theta": 1e6, "rope_type": "default"}}
    transformers.VoxtralRealtimeConfig(audio_config=rope).save_pretrained(tmp_path)
    (tmp_path / "model.safetensors").touch()
    assert VoxtralConfig.read(tmp_path) == VoxtralConfig()


def test_a_checkpoint_that_the_reference_saved_loads(pair, voxtral, tmp_path, say):
    pair[1].save_pretrained(tmp_path, max_shard_size="200KB")
    shutil.copy(voxtral / "tekken.json", tmp_path)
    assert_same(logits_of(load(tmp_path), say(STORY))[0], logits_of(pair[0], say(STORY))[0])


def test_a_missing_extra_or_misshapen_tensor_is_named(voxtral, tmp_path):
    folder, name = shutil.copytree(voxtral, tmp_path / "copy"), "audio_tower.layers.1.self_attn.v_proj.bias"
    tensors = load_file(voxtral / "model.safetensors")
    others = {key: tensor for key, tensor in tensors.items() if key != name}
    for damaged, message in [
        (others, f"lacks the tensor {name}"),
        (others | {name: torch.zeros(3)}, f"{name} in .* is \\[3\\]"),
        (tensors | {"lm_head.weight": torch.zeros(3)}, "unknown tensors, such as lm_head"),
    ]:
        save_file(damaged, folder / "model.safetensors")
        with pytest.raises(ModelError, match=message):
            load(folder)
    (folder / "tekken.json").write_text('{"config": {}, "vocab": []}')
    with pytest.raises(ModelError, match="only 0 text tokens"):
        load(folder)


def test_encoder_and_decoder_take_their_own_precisions(pair, voxtral, say):
    def error(**precisions):
        options, items = TranscribeOptions(live=False), [say(STORY)[:30_000], End()]
        exact = reference.trace(pair[0], options, items, lambda _: 32)[0]
        return float((reference.trace(load(voxtral, **precisions), options, items, lambda _: 32)[0] - exact).std())

    assert 0 < error(encoder_weights="int8") < error(encoder_weights="int4")
    assert 0 < error(weights="int8", encoder_weights="f32") < error(weights="int4", encoder_weights="f32") < 0.5


def test_too_little_memory_names_a_setting_that_fits(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda: 4 * 10**9)
    with pytest.raises(ModelError, match=r"needs 6\.\d GB .* but 4.0 GB .* --weights int4 fits"):
        slots_that_fit("voxtral", VoxtralConfig(), ModelSettings())
    assert slots_that_fit("voxtral", VoxtralConfig(), ModelSettings(weights="int4")) >= 1


def test_a_window_shorter_than_it_was_trained_for_keeps_the_first_positions(pair, voxtral, say, monkeypatch):
    def logits(model):
        return reference.trace(model, TranscribeOptions(live=False), [say(STORY)[:20_000], End()], lambda _: 32)[0]

    whole, pinned = logits(pair[0]), logits(load(voxtral, context=42))
    monkeypatch.setattr("antiphon.nn.cache.SINKS", 0)
    rolling, within = logits(load(voxtral, context=42)), 42 - len(reference.prompt(6)) + 1
    torch.testing.assert_close(pinned[:within], whole[:within])
    assert (pinned - rolling)[within:].abs().amax(1).min() > 1e-3

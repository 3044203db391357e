"""Whisper's arithmetic against `transformers`, and its loader."""

import json

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support import checkpoints
from support.driver import Driver
from support.sound import FRANCE, STORY, only
from tokenizers import Tokenizer

from antiphon import ModelError, Transcript, registry
from antiphon.core.inputs import TranscribeOptions
from antiphon.core.settings import ModelSettings
from antiphon.kernels.rows import Rows, Span
from antiphon.models.whisper.align import _warp
from antiphon.models.whisper.vocabulary import Vocabulary
from antiphon.models.whisper.weights import load_net
from antiphon.registry import hub


def assert_logits_match(folder, reference, samples, tokens):
    extractor = transformers.WhisperFeatureExtractor(feature_size=reference.config.num_mel_bins)
    features = extractor(samples, sampling_rate=16_000, return_tensors="pt").input_features
    with torch.no_grad():
        expected = reference(features, decoder_input_ids=tokens[None]).logits[0]
    net = load_net(folder, "f32")
    torch.testing.assert_close(net.log_mel(samples, 3000), features[0].T, atol=1e-4, rtol=0)
    caches, x = net.new_caches(2), net.embed_audio(samples, 1500)
    for stage in range(net.encoder_stages):
        x = net.encode(stage, x, 1, caches)
    hidden, end = [], 0
    for part in tokens.split([len(tokens) - 3, 1, 1, 1]):
        end += len(part)
        hidden.append(net.decode(part, Rows([Span(1, len(part), end)]), Rows([Span(1, len(part), 1500)]), caches))
    torch.testing.assert_close(net.head(torch.cat(hidden)), expected, atol=1e-3, rtol=0)
    assert len(set(expected.argmax(1).tolist())) > 8


@pytest.mark.parametrize(
    "name",
    [
        "whisper-base",
        pytest.param("whisper-tiny", marks=pytest.mark.slow),
        pytest.param("whisper-small", marks=pytest.mark.slow),
    ],
)
def test_float32_logits_match_on_real_weights(name, say):
    folder = registry.locate(name).path
    vocabulary = Vocabulary(folder)
    tokens = torch.tensor(vocabulary.opening("en", []) + vocabulary.encode(STORY))
    reference = transformers.WhisperForConditionalGeneration.from_pretrained(folder, dtype=torch.float32)
    assert_logits_match(folder, reference, say(STORY), tokens)


def test_the_large_models_layout_with_128_mels_and_shards(tmp_path, say):
    reference = checkpoints.tiny_whisper(tmp_path, mels=128, max_shard_size="150KB")
    assert not (tmp_path / "model.safetensors").exists()
    assert_logits_match(tmp_path, reference, say(FRANCE), torch.arange(0, 600, 15))


def test_an_english_only_model_is_given_no_language_token(tmp_path, say):
    checkpoints.tiny_whisper(tmp_path)
    (tmp_path / "generation_config.json").write_text(json.dumps({"is_multilingual": False}))
    model = registry.load(registry.locate(str(tmp_path)), ModelSettings())
    assert model.info.languages == ("en",)
    assert len(model.vocabulary.opening("en", [])) == 2
    assert only(Transcript, Driver(model).alone(TranscribeOptions(live=False), [say(FRANCE)]))[0].language == "en"


def test_warping_finds_the_same_path_as_the_reference():
    from transformers.models.whisper.generation_whisper import _dynamic_time_warping

    for seed, shape in enumerate([(1, 9), (5, 40), (30, 200), (12, 6)]):
        cost = np.random.default_rng(seed).normal(size=shape)
        rows, columns = _dynamic_time_warping(cost)
        assert _warp(cost) == [columns[rows == row][0] for row in range(shape[0])]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda tensors: tensors.pop("model.encoder.conv1.bias"), "lacks the tensor model.encoder.conv1.bias"),
        (lambda tensors: tensors.update({"model.extra": torch.zeros(1)}), "unknown tensors, such as model.extra"),
        (lambda tensors: tensors.update({"model.encoder.conv1.bias": torch.zeros(3)}), r"is \[3\], not \[32\]"),
        (None, "cut off"),
    ],
)
def test_loading_is_strict(tmp_path, damage, message):
    checkpoints.tiny_whisper(tmp_path)
    file = tmp_path / "model.safetensors"
    if damage:
        tensors = {name: tensor.clone() for name, tensor in load_file(file).items()}
        damage(tensors)
        save_file(tensors, file)
    else:
        file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(ModelError, match=message):
        load_net(tmp_path, "int8")


@pytest.mark.parametrize("shards", [1, 2])
def test_a_fine_tune_with_a_pickle_and_only_the_tokenizers_parts_gives_the_same_words(tmp_path, say, shards):
    def heard():
        model = registry.load(registry.locate(str(tmp_path)), ModelSettings())
        options = TranscribeOptions(live=False, prompt="Zoë's <|endoftext|> 42")
        return model.vocabulary.encode(options.prompt), Driver(model).alone(options, [say(FRANCE)[:16_000]])

    checkpoints.tiny_whisper(tmp_path)
    expected, tensors = heard(), load_file(tmp_path / "model.safetensors")
    names = ["pytorch_model.bin"] if shards == 1 else [f"pytorch_model-{n}-of-2.bin" for n in (1, 2)]
    files = {tensor: names[number % shards] for number, tensor in enumerate(tensors)}
    for name in names:
        torch.save({key: tensor for key, tensor in tensors.items() if files[key] == name}, tmp_path / name)
    if shards > 1:
        (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": files}))
    tokenizer = Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    for name in ("model.safetensors", "tokenizer.json"):
        (tmp_path / name).unlink()
    with pytest.raises(ModelError, match=r"no tokenizer\.json; copy it"):
        heard()
    tokenizer.model.save(str(tmp_path))
    added = {token.content: number for number, token in tokenizer.get_added_tokens_decoder().items()}
    (tmp_path / "added_tokens.json").write_text(json.dumps(added))
    assert heard() == expected
    assert expected[1][-1].text


def test_the_published_tokenizers_parts_equal_the_whole(tmp_path):
    for name in ("config.json", "vocab.json", "merges.txt", "added_tokens.json"):
        (tmp_path / name).symlink_to(hub.fetch_files("openai/whisper-tiny", [name], download=True))
    parts, whole = Vocabulary(tmp_path), Vocabulary(registry.locate("whisper-tiny").path)
    text = "Zoë's  <|endoftext|> 42 鬱"
    assert (parts.languages, parts.end, parts.no_speech) == (whole.languages, whole.end, whole.no_speech)
    assert parts.opening("fr", parts.encode(text)) == whole.opening("fr", whole.encode(text))

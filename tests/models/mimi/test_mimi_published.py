"""Mimi in the layout of `transformers`, against that package: on generated weights and on the published ones."""

import json

import numpy as np
import pytest
import torch
from support.sound import FRANCE, STORY, wav
from transformers import MimiConfig, MimiModel

import antiphon
from antiphon import registry
from antiphon.bench import round_trip
from antiphon.bench.harness import Plan
from antiphon.core.settings import ModelSettings
from antiphon.verify import run


@pytest.fixture
def tiny(tmp_path):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "upsample_groups": 32, "num_filters": 4, "intermediate_size": 40, "num_quantizers": 9}
    sizes |= {"num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 2, "sliding_window": 14}
    sizes |= {"codebook_dim": 16, "vector_quantization_hidden_dimension": 16}
    model = MimiModel(MimiConfig(**sizes, initializer_range=0.2, layer_scale_initial_scale=0.3))
    for name, tensor in model.state_dict().items():
        if name.endswith("embed_sum"):
            tensor.normal_()
    model.save_pretrained(tmp_path)
    return tmp_path


@pytest.fixture(scope="module")
def published():
    try:
        return registry.locate("mimi")
    except antiphon.ModelError as error:
        if "cannot download" not in str(error):
            raise
        pytest.skip(str(error))


@torch.no_grad()
def assert_matches(path, folder, speech):
    speech = speech[: len(speech) // 1920 * 1920]
    reference = MimiModel.from_pretrained(folder)
    expected = reference.encode(torch.from_numpy(speech)[None, None], num_quantizers=8).audio_codes
    with antiphon.Engine(codec=path, weights="f32") as engine:
        codes, audio = engine.encode(wav(speech, 24_000, "FLOAT")), engine.decode(expected[0].T.numpy()).samples
    assert len(np.unique(codes)) > 40
    assert np.mean(codes == expected[0].T.numpy()) > 0.99  # a tie between two entries may fall either way
    heard = reference.decode(expected).audio_values[0, 0].numpy()
    assert np.linalg.norm(audio - heard) < 1e-4 * np.linalg.norm(heard)


@pytest.mark.parametrize("file", ["", "model.safetensors"])
def test_generated_weights_match_from_their_folder_or_file(tiny, say, file):
    assert_matches(tiny / file, tiny, say(FRANCE, 24_000))


def test_another_architecture_is_refused_by_name(tiny):
    config = tiny / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"use_causal_conv": False}))
    with pytest.raises(antiphon.ModelError, match="architecture in use_causal_conv"):
        registry.load(registry.locate(str(tiny)), ModelSettings())


@pytest.mark.slow
def test_the_published_weights_match_past_a_wrap_of_the_window(published, say):
    speech = say(f"{STORY} {STORY}", 24_000)[: 140 * 1920]
    assert len(speech) == 140 * 1920
    assert_matches("mimi", published.path, speech)


@pytest.mark.slow
def test_the_published_weights_pass_verify_with_nothing_skipped(published, capsys):
    assert run.run_checks(published, ModelSettings(), None)
    assert capsys.readouterr().out.endswith("verdict: mimi passed\n")


@pytest.mark.slow
def test_speech_is_understood_after_the_published_weights(published, say, tmp_path):
    (tmp_path / "story.wav").write_bytes(wav(say(STORY)))
    (tmp_path / "transcripts.tsv").write_text(f"story\t{STORY}\n")
    rates = round_trip.run(Plan(published, ModelSettings("cpu"), 1, speech=tmp_path))
    assert len(rates) == 3
    assert max(rates.values()) < 15

"""Strict loading, and case C3: too little memory."""

import datetime
import json
import re
import shutil

import httpx
import huggingface_hub
import pytest
import torch
from safetensors.torch import load_file, save_file
from support.checkpoints import TINY_MOSHI

from antiphon import ModelError, registry
from antiphon.core.settings import ModelSettings
from antiphon.loading import memory
from antiphon.models.mimi import WEIGHTS_NAME
from antiphon.models.mimi import layout as mimi_layout
from antiphon.models.mimi.config import MimiConfig
from antiphon.models.moshi import budget
from antiphon.models.moshi import layout as moshi_layout
from antiphon.models.moshi.config import MoshiConfig


def load(folder):
    return registry.load(registry.locate(str(folder), "duplex"), ModelSettings())


@pytest.fixture
def copy(personaplex, tmp_path):
    return shutil.copytree(personaplex, tmp_path / "copy")


def test_the_loaders_layouts_are_the_published_manifests(shared, tmp_path):
    """The loaders take or knowingly skip exactly these tensors, and refuse any file with others."""
    moshi = MoshiConfig.read(tmp_path)
    (tmp_path / "config.json").write_text('{"model_type": "personaplex", "version": "7b-v1"}')
    layouts = {
        "mimi": mimi_layout.tensor_shapes(MimiConfig()),
        "moshi": moshi_layout.tensor_shapes(moshi),
        "personaplex": moshi_layout.tensor_shapes(MoshiConfig.read(tmp_path)),
    }
    for name, shapes in layouts.items():
        manifest = json.loads((shared / "models" / "manifests" / f"{name}.json").read_text())
        assert shapes == {tensor: tuple(shape) for tensor, shape in manifest.items()}


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("model.safetensors", "transformer.layers.1.norm2.alpha"),
        ("model.safetensors", "depformer.layers.0.gating.15.linear_out.weight"),
        (WEIGHTS_NAME, "quantizer.rvq_rest.vq.layers.30._codebook.embedding_sum"),
    ],
)
def test_a_missing_extra_or_misshapen_tensor_is_named(copy, file, name):
    tensors = {key: tensor.clone() for key, tensor in load_file(copy / file).items()}
    others = {key: tensor for key, tensor in tensors.items() if key != name}
    for damaged, message in [
        (others, f"lacks the tensor {name}"),
        (tensors | {"stray": torch.zeros(1)}, "such as stray"),
        (others | {name: torch.zeros(5)}, rf"{name} in .* is \[5\]"),
    ]:
        save_file(damaged, copy / file)
        with pytest.raises(ModelError, match=f"{message}.*download the model again"):
            load(copy)


@pytest.mark.parametrize("file", ["model.safetensors", WEIGHTS_NAME, "voices.tgz", "tokenizer_spm_32k_3.model"])
def test_a_cut_off_or_missing_file_is_named(copy, file):
    data = (copy / file).read_bytes()
    (copy / file).write_bytes(data[: len(data) // 2])
    for _ in ("cut off", "missing"):
        with pytest.raises(ModelError, match=f"{file}.*(download|belong together)"):
            load(copy)
        (copy / file).unlink(missing_ok=True)


def test_a_voice_that_holds_more_than_tensors_is_not_unpickled(copy):
    (copy / "voices").mkdir()
    tensors = {"embeddings": torch.zeros(4, 1, 1, 64), "cache": torch.zeros(1, 17, 4, dtype=torch.long)}
    torch.save(tensors, copy / "voices" / "ODD.pt")
    assert load(copy).info.voices == ("ODD",)
    torch.save(tensors | {"made": datetime.date(2026, 1, 1)}, copy / "voices" / "ODD.pt")
    with pytest.raises(ModelError, match="voice ODD"):
        load(copy)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "stt", "n_q": 32, "dep_q": 0, "delays": [0] * 33}, "not a full-duplex model"),
        ({"n_q": 8, "delays": [0] * 9}, "not a full-duplex model"),
        ({"model_type": "hibiki"}, "not a full-duplex model"),
        ({"norm": "layer_norm", "lora": True}, "architecture in norm, lora"),
    ],
)
def test_other_models_of_the_family_are_refused(copy, changes, message):
    (copy / "config.json").write_text(json.dumps(TINY_MOSHI.as_json() | changes))
    with pytest.raises(ModelError, match=message):
        load(copy)


def test_a_gated_or_unreachable_repo_names_the_remedy(monkeypatch):
    response = httpx.Response(403, request=httpx.Request("GET", "http://127.0.0.1/"))
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    for error, remedy in [
        (
            huggingface_hub.errors.GatedRepoError("gated", response=response),
            "accept its licence at https://huggingface.co/nvidia/personaplex-7b-v1.*HF_TOKEN",
        ),
        (huggingface_hub.errors.LocalEntryNotFoundError("offline"), "network, or give a folder"),
    ]:

        def fail(*_, error=error, **__):
            raise error

        monkeypatch.setattr(huggingface_hub, "list_repo_files", fail)
        with pytest.raises(ModelError, match=f"nvidia/personaplex-7b-v1.*{remedy}"):
            registry.locate("personaplex")


@pytest.mark.parametrize("free_gb", [9.9, 6.5, 5.9])
def test_too_little_memory_names_need_supply_and_a_setting_that_fits(tmp_path, monkeypatch, free_gb):
    (tmp_path / "tokenizer_spm_32k_3.model").touch()  # it says so before reading any file
    monkeypatch.setattr(memory, "free_bytes", lambda: int(free_gb * 1e9))
    with pytest.raises(ModelError, match=rf"needs 1\d\.\d GB .* but {free_gb} GB of memory is free") as raised:
        load(tmp_path)
    precision, kv, context = re.search(r"--weights (\w+) --kv (\w+) --context (\d+) fits", str(raised.value)).groups()
    assert budget.slots_that_fit("moshi", MoshiConfig().with_context(int(context)), precision, kv) >= 1


def test_when_nothing_fits_it_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda: 3 * 10**9)
    with pytest.raises(ModelError, match=r"smallest setting needs 5\.\d GB"):
        budget.slots_that_fit("moshi", MoshiConfig(), "int8", None)


def test_the_bytes_per_call_are_as_documented():
    sizes = [
        budget.needs(MoshiConfig().with_context(c), "int8", kv).stream_bytes
        for c in (3000, 750)
        for kv in (None, "int8")
    ]
    assert [round(size / 1e6) for size in sizes] == [1581, 819, 401, 211]

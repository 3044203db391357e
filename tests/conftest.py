import functools
import json
import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from support import checkpoints
from support.server import Server

import antiphon
from antiphon import registry
from antiphon.core.folders import CACHE_VARIABLE
from antiphon.core.settings import ModelSettings
from antiphon.kernels import backend

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads it on import

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)  # before markers select
def pytest_collection_modifyitems(items):
    """The longest files start first, or one worker would be left alone with them at the end."""
    for item in items:
        if item.name == "test_memory_stays_flat_far_past_the_window[whisper]":  # only a fixture knows the family
            item.add_marker(pytest.mark.long)
        elif item.name.endswith("[whisper]") and any(own in item.name for own in ("snapshot", "neighbours", "reused")):
            item.add_marker(pytest.mark.slow)
    longest = "test_quality", "test_contract", "test_page", "test_clients", "test_one_agent", "test_realtime"
    items.sort(key=lambda item: (*longest, item.path.stem).index(item.path.stem))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("there is no GPU")


@pytest.fixture(scope="session", autouse=True)
def kernels(tmp_path_factory):
    """As on an engine's thread, for the tests that run models directly. All workers share a new weight cache."""
    own = tmp_path_factory.getbasetemp()
    os.environ[CACHE_VARIABLE] = str((own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "cache")
    backend.start(None)
    backend.adopt_thread()


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "speech").is_dir():
        pytest.skip("the recordings in ../shared are not part of the project")
    return folder


@pytest.fixture(scope="session")
def steady_voice(tmp_path_factory):
    """The default voice without its noise, optionally declaring another rate."""

    @functools.cache
    def make(sample_rate=22_050):
        real = registry.locate("piper").path
        config = json.loads(real.with_name(f"{real.name}.json").read_text())
        config["inference"] |= {"noise_scale": 0.0, "noise_w": 0.0}
        config["audio"]["sample_rate"] = sample_rate
        graph = tmp_path_factory.mktemp("voice") / "steady.onnx"
        graph.symlink_to(real)
        graph.with_name("steady.onnx.json").write_text(json.dumps(config))
        return graph

    return make


@pytest.fixture(scope="session")
def engine(steady_voice):
    with antiphon.Engine(tts=steady_voice(), allow_slow=True) as engine:
        yield engine


@pytest.fixture(scope="session")
def whisper():
    return registry.load(registry.locate("whisper-base"), ModelSettings())


@pytest.fixture(scope="session")
def say(engine):
    """The tests' own speech, the same on every run."""
    return functools.cache(lambda text, sample_rate=16_000: engine.speak(text, sample_rate=sample_rate).samples)


@pytest.fixture(scope="session")
def server(steady_voice):
    with Server("--tts", steady_voice(), "--wyoming-port", 0) as server:
        yield server


@pytest.fixture(scope="session")
def moshi(tmp_path_factory):
    return checkpoints.tiny_moshi(tmp_path_factory.mktemp("moshi"))


@pytest.fixture(scope="session")
def personaplex(tmp_path_factory):
    return checkpoints.tiny_moshi(tmp_path_factory.mktemp("personaplex"), checkpoints.TINY_PERSONAPLEX)


@pytest.fixture(scope="session")
def voxtral(tmp_path_factory):
    return checkpoints.tiny_voxtral(tmp_path_factory.mktemp("voxtral"))


@pytest.fixture(scope="session")
def voxcpm(tmp_path_factory):
    return checkpoints.tiny_voxcpm(tmp_path_factory.mktemp("voxcpm"))


@pytest.fixture(params=backend.AVAILABLE)
def each_backend(request):
    """Forces each set of kernels that this processor can run, and plain torch."""
    backend.select(request.param)
    yield request.param
    backend.select()

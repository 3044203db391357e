import pytest
from support.endpoint import KEY, ScriptedEndpoint
from support.server import Server


@pytest.fixture(scope="session")
def _scripted(steady_voice):
    with ScriptedEndpoint() as endpoint:
        flags = "--llm", endpoint.url, "--llm-model", "scripted", "--llm-api-key", KEY, "--llm-timeout-s", 60
        with Server("--tts", steady_voice(), *flags, api_key="sesame") as server:
            yield endpoint, server


@pytest.fixture(scope="session")
def tiny_flags(voxtral, voxcpm, moshi, tmp_path_factory):
    models = "--asr", voxtral, "--tts", voxcpm, "--duplex", moshi, "--llm", "none", "--weights", "f32"
    return *models, "--voices-dir", tmp_path_factory.mktemp("voices")


@pytest.fixture(scope="session")
def asr_flags(voxtral):
    return "--asr", voxtral, "--tts", "none", "--llm", "none", "--weights", "f32"


@pytest.fixture(scope="session")
def _tiny(tiny_flags):
    with Server(*tiny_flags, "--limit", "queued_files=32") as server:
        yield server


@pytest.fixture
def tiny(_tiny):
    """A server with every socket protocol, on random weights."""
    yield _tiny
    _tiny.wait_until_idle()


@pytest.fixture
def endpoint(_scripted):
    _scripted[0].reset()
    return _scripted[0]


@pytest.fixture
def agent(_scripted, endpoint):
    """A server with a key, whose chat model is `endpoint`."""
    yield _scripted[1]
    _scripted[1].wait_until_idle()

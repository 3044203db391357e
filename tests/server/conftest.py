import pytest
from support.endpoint import KEY, ScriptedEndpoint
from support.server import Server


@pytest.fixture(scope="session")
def _scripted(steady_voice):
    with ScriptedEndpoint() as endpoint:
        flags = "--llm", endpoint.url, "--llm-model", "scripted", "--llm-api-key", KEY, "--llm-timeout-s", 60
        with Server("--tts", steady_voice(), *flags, api_key="sesame") as server:
            yield endpoint, server


@pytest.fixture
def endpoint(_scripted):
    _scripted[0].reset()
    return _scripted[0]


@pytest.fixture
def agent(_scripted, endpoint):
    """A server with a key, whose chat model is `endpoint`."""
    yield _scripted[1]
    _scripted[1].wait_until_idle()

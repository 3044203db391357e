import re
from importlib.metadata import version

import huggingface_hub
import pytest
from typer.testing import CliRunner

from antiphon import ModelError, registry
from antiphon.cli.main import app


def printed(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_pull_fetches_what_a_config_needs_and_models_shows_it(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    voice = "en_US-john-medium"
    (config := tmp_path / "antiphon.toml").write_text(
        f'port = 1\nasr = "none"\nllm = "http://127.0.0.1:1/v1"\ntts = "own"\nmodels.own.source = "{voice}"'
    )
    assert "downloaded" not in printed("models")
    with pytest.raises(ModelError):
        registry.locate(voice, download=False)
    assert printed("pull", "--config", config).split()[0] == voice
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert registry.locate(voice).path.is_relative_to(tmp_path)
    (row,) = [line for line in printed("models").splitlines() if "downloaded" in line]
    assert re.fullmatch(rf"{voice} +speak +piper +6\d\.\d MB +downloaded", row)


def test_the_version_is_the_same_everywhere(server):
    assert printed("--version") == f"antiphon {version('antiphon')}\n"
    assert server.http.get("/health").json()["version"] == version("antiphon")
    assert server.metric("info", version=version("antiphon")) == 1

import os

import pytest
import typer

from antiphon import InputError
from antiphon.cli.main import app
from antiphon.server.settings import ServerSettings
from antiphon.sessions.config import EngineConfig

FILE = """\
port = 9000
max-streams = 3
asr = ["whisper-base", "whisper-small"]
llm = ["fast", "smollm2"]
tts = "./voices/own.onnx"
record = "calls"
weights = "int8"

[models.whisper-small]
weights = "f32"

[models.fast]
source = "http://127.0.0.1:1/v1"
llm_model = "4"
llm_timeout_s = 2.5
llm_extra_body = { seed = 1 }

[aliases]
"gpt-4.1" = "fast"

[limits]
idle_s = 60
drain_s = 1

[pronunciations]
Nguyen = "Win"
"""


class CaughtError(Exception):
    pass


@pytest.fixture
def settings(tmp_path, monkeypatch):
    """What `serve` would start with."""

    def catch(own):
        EngineConfig.check(own)
        raise CaughtError(own)

    monkeypatch.setattr(ServerSettings, "check", catch)
    monkeypatch.setattr("antiphon.cli.serve.set_up_log", lambda _: None)

    def settings(text, *flags, encoding="utf-8", **variables):
        (path := tmp_path / "antiphon.toml").write_text(text, encoding)
        monkeypatch.setattr(os, "environ", os.environ | variables)
        with pytest.raises(CaughtError) as caught:
            typer.main.get_command(app)(["serve", "--config", str(path), *flags], standalone_mode=False)
        return caught.value.args[0]

    return settings


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_the_file_holds_what_the_flags_do(settings, tmp_path, encoding, newline):
    own = settings(FILE.replace("\n", newline), encoding=encoding)
    assert [own.settings("asr", name).weights for name in ("whisper-base", "whisper-small")] == ["int8", "f32"]
    assert (own.max_streams, own.record, own.names["tts"]) == (3, tmp_path / "calls", f"{tmp_path}/voices/own.onnx")
    fast = own.source("llm", "fast")
    assert (fast.name, fast.model, fast.timeout_s, fast.extra_body) == ("fast", "4", 2.5, {"seed": 1})
    assert (own.catalogue().aliases, own.limits().idle_s) == ({"gpt-4.1": "fast"}, 60)
    assert "Win" in own.catalogue().pronunciations


def test_flags_win_over_variables_and_those_over_the_file(settings):
    variables = {"ANTIPHON_MAX_STREAMS": "4", "ANTIPHON_WEIGHTS": "int4", "ANTIPHON_TTS": "/my voices/a.onnx"}
    own = settings(FILE, "--max-streams", "5", "--limit", "idle_s=7", "--llm", "none", **variables)
    assert (own.max_streams, own.limits().idle_s, own.limits().drain_s) == (5, 7, 1)
    assert own.settings("asr", "whisper-small").weights == "int4"
    assert own.models[2:] == [("tts", "/my voices/a.onnx")]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("port =", "prot =", "line 1: there is no setting prot; did you mean port"),
        ('weights = "f32"', 'wieghts = "f32"', "line 10: there is no setting wieghts; did you mean weights"),
        ("idle_s", "idel_s", "line 22: there is no setting idel_s; did you mean idle_s"),
        ("[aliases]", "[alias]", "line 18: there is no setting alias; did you mean aliases"),
        ("models.whisper-small", "models.whisper-smal", "line 9: .* did you mean whisper-small"),
        ("drain_s = 1", "threads = 1", r"line 23: threads does not belong in \[limits\]"),
        ("drain_s = 1", "drain_s = -1", "line 23: drain_s: Input should be greater"),
        ("9000", '"many"', "line 1: port: Input should be a valid integer"),
        ('"f32"', '"f64"', "line 10: weights: Input should be 'f32'"),
        ('record = "calls"', 'recrod = """\ncalls\n"""', "line 6: there is no setting recrod"),
        ("9000", "", "line 1"),
    ],
)
def test_a_mistake_names_its_line_and_the_nearest_right_key(settings, old, new, cause):
    with pytest.raises(InputError, match=f"antiphon.toml, .*{cause}"):
        settings(FILE.replace(old, new))


def test_one_key_is_not_sent_to_several_hosts():
    urls = ["http://a.invalid/v1", "http://b.invalid/v1"]
    names = {f"{url}.llm_model": url[7] for url in urls}
    with pytest.raises(InputError, match="several hosts"):
        EngineConfig(llm=urls, llm_api_key="secret", model_settings=names).check()
    EngineConfig(llm=urls, model_settings=names | {f"{urls[0]}.llm_api_key": "secret"}).check()

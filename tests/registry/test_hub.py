"""Which files are downloaded, from a hub on loopback."""

import hashlib
import json
import subprocess
import sys
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import pytest
from support.hub import serving

from antiphon import registry

HELD = "a" * 40
WANTED = ["config.json", "model.safetensors", "tokenizer.json"]
FETCH = "from antiphon.registry import hub; print(*(hub.fetch_checkpoint('a/b', online) for online in (True, False)))"


class LaggingMirror(BaseHTTPRequestHandler):
    """It has heard of a newer commit than the one that it holds."""

    files = dict.fromkeys([*WANTED, "pytorch_model.bin", "vocab.json", "mimi/notes.txt"], "")

    def do_GET(self):
        path = self.path.partition("?")[0]
        names = self.files
        pages = {
            f"/a/b/resolve/{revision}/{name}": names[name] or name for name in names for revision in ("main", HELD)
        }
        pages["/api/models/a/b"] = {"id": "a/b", "sha": "b" * 40, "siblings": [{"rfilename": name} for name in names]}
        pages["/api/models/a/b/tree/main"] = [{"type": "file", "path": name, "size": 1, "oid": "0"} for name in names]
        if path not in pages:
            return self.send_error(404)
        body = json.dumps(pages[path]).encode()
        self.send_response(200)
        self.send_header("x-repo-commit", HELD)
        self.send_header("etag", hashlib.sha256(body).hexdigest())
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def do_HEAD(self):
        self.do_GET()


def test_a_mirror_that_lags_gives_the_commit_it_holds_and_no_other_format(tmp_path):
    with serving(LaggingMirror, tmp_path) as (_, env):
        downloaded, cached = subprocess.check_output([sys.executable, "-c", FETCH], env=env, text=True).split()
    assert downloaded == cached
    assert Path(cached).name == HELD
    assert sorted(file.name for file in Path(cached).iterdir()) == WANTED


def mirror_of(files):
    return type("Mirror", (LaggingMirror,), {"files": files})


def test_a_fine_tune_in_the_older_formats_is_downloaded_whole(tmp_path):
    names = ["added_tokens.json", "config.json", "merges.txt", "pytorch_model.bin", "vocab.json"]
    with serving(mirror_of(dict.fromkeys([*names, "optimizer.pt"], "")), tmp_path) as (_, env):
        _, cached = subprocess.check_output([sys.executable, "-c", FETCH], env=env, text=True).split()
    assert sorted(file.name for file in Path(cached).iterdir()) == names


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model_type": "bert"}, "supported family"),
        ({"model_type": "llama"}, "cannot transcribe"),
        ({"encoder_layers": 10**7}, "GB of memory is free"),
    ],
)
def test_a_model_that_will_be_refused_is_refused_before_its_weights_come(tmp_path, change, cause):
    config = json.loads((registry.locate("whisper-tiny").path / "config.json").read_text()) | change
    with serving(mirror_of(dict.fromkeys(WANTED, "") | {"config.json": config}), tmp_path) as (_, env):
        command = [sys.executable, "-m", "antiphon", "serve", "--port", "0", "--asr", "a/b"]
        assert cause in subprocess.run(command, env=env, capture_output=True, text=True).stderr
    assert [len(list(tmp_path.rglob(name))) for name in ("config.json", "*.safetensors")] == [1, 0]

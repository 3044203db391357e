"""Which files are downloaded, from a hub on loopback."""

import hashlib
import json
import subprocess
import sys
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from support.hub import serving

HELD = "a" * 40
WANTED = ["config.json", "model.safetensors", "tokenizer.json"]
FETCH = "from antiphon.runtime import hub; print(*(hub.fetch_checkpoint('a/b', online) for online in (True, False)))"


class LaggingMirror(BaseHTTPRequestHandler):
    """It has heard of a newer commit than the one that it holds."""

    def do_GET(self):
        path = self.path.partition("?")[0]
        names = [*WANTED, "pytorch_model.bin", "mimi/notes.txt"]
        pages = {f"/a/b/resolve/{revision}/{name}": name for name in names for revision in ("main", HELD)}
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

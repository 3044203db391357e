"""An interrupted download or a full disk leaves nothing that could pass for whole."""

import contextlib
import hashlib
import resource
import subprocess
import sys
from http.server import BaseHTTPRequestHandler

import pytest
from support.hub import serving
from support.sound import STORY, babble, wav

from antiphon import AntiphonError, Audio
from antiphon.audio import encode
from antiphon.frontend.voices import VoiceStore

WEIGHTS = bytes(range(256)) * 100_000
FETCH = """
import resource, sys
from antiphon.core.errors import ModelError
from antiphon.registry import hub
if sys.argv[1] == "full":
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
try:
    print(hub.fetch_files("a/b", ["weights"], sys.argv[1] != "offline").stat().st_size)
except ModelError as error:
    print(error)
"""


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200)
        self.send_header("x-repo-commit", "0" * 40)
        self.send_header("etag", hashlib.sha256(WEIGHTS).hexdigest())
        self.send_header("content-length", str(len(WEIGHTS)))
        self.end_headers()

    def do_GET(self):
        if "/resolve/" not in self.path:
            return self.send_error(404)
        self.do_HEAD()
        with contextlib.suppress(OSError):
            self.wfile.write(WEIGHTS[:-1000])
            self.server.near_the_end()
            self.wfile.write(WEIGHTS[-1000:])


@contextlib.contextmanager
def full_disk():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.slow
def test_a_download_that_is_killed_or_fills_the_disk_is_not_taken_for_a_model(tmp_path):
    with serving(Hub, tmp_path) as (hub, env):

        def fetch(how):
            process = subprocess.Popen([sys.executable, "-c", FETCH, how], env=env, stdout=subprocess.PIPE, text=True)
            hub.near_the_end = process.kill if how == "killed" else lambda: None
            return process.communicate(timeout=100)[0]

        assert fetch("killed") == ""
        assert "File too large" in fetch("full")
        assert "has not been downloaded" in fetch("offline")
        assert int(fetch("whole")) == len(WEIGHTS)


def test_a_voice_that_does_not_fit_leaves_nothing(tmp_path):
    clip = wav(babble(STORY))
    with pytest.raises(AntiphonError, match="File too large"), full_disk():
        VoiceStore(tmp_path).add("a", clip)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", [".wav", ".flac", ".mp3", ".opus", ".pcm"])
def test_an_output_that_does_not_fit_leaves_the_old_file(tmp_path, suffix):
    (path := tmp_path / f"out{suffix}").write_bytes(b"old")
    audio = Audio(babble(STORY, 24_000), 24_000)
    with pytest.raises(AntiphonError, match="cannot write"), full_disk(), encode.saving(path) as save:
        save(audio)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]

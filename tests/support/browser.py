"""The page in a headless Chromium that has a recording for a microphone and reaches nothing but loopback."""

import contextlib
import json
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from support.sound import silence, wav

RATE = 48_000
_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
    "--disable-features=WebRtcHideLocalIpsWithMdns",  # which would announce a name to the local network
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--use-fake-device-for-media-stream",
]


@contextlib.contextmanager
def browser_page(folder, *sounds, allow_microphone=True, **settings):
    """The sounds play once each time that the microphone opens. A script error or a breach of the policy fails."""
    chromium = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if chromium is None:
        pytest.skip("there is no Chromium on the PATH; on Debian, apt install chromium")
    expect.set_options(timeout=60_000)
    (folder / "microphone.wav").write_bytes(wav(np.concatenate([*sounds, silence(1, RATE)]), RATE))
    flags = [
        *_FLAGS,
        f"--use-file-for-fake-audio-capture={folder / 'microphone.wav'}%noloop",
        "--use-fake-ui-for-media-stream" + ("" if allow_microphone else "=deny"),
    ]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=flags) as browser:
        page, faults = browser.new_page(**settings), []
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Security Policy" in message.text and faults.append(message.text))
        yield page
        assert not faults


class Wire:
    """The events that cross the page's sockets."""

    def __init__(self, page):
        self.sent, self.received, self.urls = [], [], []
        page.on("websocket", self._watch)

    def _watch(self, socket):
        self.urls.append(socket.url)
        socket.on("framesent", lambda frame: self.sent.append(json.loads(frame)))
        socket.on("framereceived", lambda frame: self.received.append(json.loads(frame)))


def of_type(kind, events):
    return [event for event in events if event["type"] == kind]

"""The page in a headless Chromium that has a recording for a microphone and reaches nothing but loopback."""

import base64
import contextlib
import json
import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from antiphon.audio.pcm import to_pcm16
from support.sound import silence, wav

RATE = 48_000
MARKUP = '<img src=x onerror="document.title=1"><b>bold</b> &amp;'
_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-gpu",  # which would be emulated
    "--no-first-run",
    "--disable-features=WebRtcHideLocalIpsWithMdns",  # which would announce a name to the local network
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--use-fake-device-for-media-stream",
]
_DROP = """([selector, files]) => {
    const dataTransfer = new DataTransfer();
    const bytes = (data) => Uint8Array.from(atob(data), (char) => char.charCodeAt(0));
    for (const [name, data] of files) dataTransfer.items.add(new File([bytes(data)], name));
    const event = new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true });
    document.querySelector(selector).dispatchEvent(event);
}"""


def program(*names):
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"on Debian, apt install {names[0]}")


@contextlib.contextmanager
def browser_page(folder, *sounds, allow_microphone=True, **settings):
    """The sounds play once each time that the microphone opens. A script error or a breach of the policy fails."""
    chromium = program("chromium", "chromium-browser", "google-chrome")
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
        page.on("dialog", lambda dialog: dialog.accept())
        yield page
        assert not faults


def visit(page, server, tab="talk", url=None):
    page.add_init_script(f"sessionStorage['antiphon-key'] ??= '{server.api_key}'")
    page.goto(f"{url or server.url}/#/{tab}")
    expect(page.locator("#health")).to_have_text("Ready")
    return page.locator(f"#{tab}")


def until(page, condition):
    """Playwright delivers events only while it is called."""
    for _ in range(1200):
        if result := condition():
            return result
        page.wait_for_timeout(50)
    raise AssertionError("the condition never held")


def download(page, name):
    with page.expect_download() as started:
        page.get_by_role("button", name=name, exact=True).click()
    return started.value


def downloaded(page, name):
    return download(page, name).path()


def drop(page, files, selector="header"):
    page.evaluate(_DROP, [selector, [[name, base64.b64encode(data).decode()] for name, data in files.items()]])


def is_in_view(page, selector):
    """Whether the middle of its first line can be seen."""
    return page.evaluate(
        """(selector) => {
        const element = document.querySelector(selector);
        const { x, y, width, height } = element.getClientRects()[0];
        return element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
    }""",
        selector,
    )


class Script:
    """Stands in for /v1/realtime."""

    def __init__(self, page):
        self.received = []
        page.route_web_socket(re.compile("/v1/realtime"), self._accept)

    def _accept(self, socket):
        self.socket = socket
        socket.on_message(lambda frame: self.received.append(json.loads(frame)))
        self.send("session.updated")

    def send(self, kind, **fields):
        self.socket.send(json.dumps({"type": kind, **fields}))

    def hear(self, item, text):
        self.send("input_audio_buffer.speech_started", item_id=item, audio_start_ms=0)
        self.send("input_audio_buffer.speech_stopped", item_id=item, audio_end_ms=1600)
        self.send("conversation.item.input_audio_transcription.completed", item_id=item, transcript=text)

    def reply(self, item, *clauses, clause_s=0.1, timings_ms=None, **outcome):
        tone = 0.3 * np.sin(np.arange(24_000 * clause_s, dtype=np.float32) / 9)
        place, audio = {"response_id": f"to {item}", "item_id": item}, base64.b64encode(to_pcm16(tone)).decode()
        self.send("response.created", response={"id": f"to {item}"})
        for clause in clauses:
            self.send("response.output_audio_transcript.delta", **place, delta=clause)
            self.send("response.output_audio.delta", **place, delta=audio, timings_ms=timings_ms)
        self.send("response.done", response={"id": f"to {item}", "status": "completed", **outcome})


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

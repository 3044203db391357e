"""Plain clients of the socket protocols."""

import base64
import contextlib
import json

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from antiphon.audio.pcm import to_pcm16

TRANSCRIPTION, DUPLEX = "/v1/realtime?intent=transcription", "/v1/duplex"
# For each protocol, its path and the event with which it takes a slot.
OPENINGS = {
    "realtime": (TRANSCRIPTION, {"type": "session.update", "session": {}}),
    "vllm": ("/v1/realtime", {"type": "session.update", "model": "whisper-1"}),
    "live": ("/v1/live/sessions", {"type": "session.start", "session": {}}),
    "omni": (DUPLEX, {"type": "session.update", "session": {"sample_rate_hz": 24_000, "seed": 1}}),
    "speech": ("/v1/audio/speech/stream", {"type": "session.config", "steps": 3, "seed": 1}),
    "moshi": ("/api/chat", None),
}


def append(samples):
    return {"type": "input_audio_buffer.append", "audio": base64.b64encode(to_pcm16(samples)).decode()}


@contextlib.contextmanager
def opened(server, protocol, **settings):
    path, opening = OPENINGS[protocol]
    with connect(server.socket_url(path), **{"max_queue": None, "close_timeout": 1, **settings}) as socket:
        with contextlib.suppress(ConnectionClosed):
            if opening:
                socket.send(json.dumps(opening))
        yield socket


def until(socket, kind):
    events = [json.loads(socket.recv(60))]
    while events[-1]["type"] != kind:
        events.append(json.loads(socket.recv(60)))
    return events


def last_words(socket):
    """The last frame before the server closed, and its close code."""
    frame = None
    with contextlib.suppress(ConnectionClosed):
        while True:
            frame = socket.recv(60)
    return frame.decode(errors="replace") if isinstance(frame, bytes) else frame, socket.close_code

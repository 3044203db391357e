"""Uses each dependency of the front end, in an environment without torch."""

import asyncio
import contextlib
import io
import json
import socket
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import av
import httpx
import numpy as np
import uvicorn

import antiphon
from antiphon.audio import encode, ogg_opus, packets
from antiphon.audio.decode import read_audio
from antiphon.core.events import Closed, Transcript
from antiphon.core.inputs import End
from antiphon.core.model import Loaded, ModelInfo
from antiphon.engine.messages import Output, Push
from antiphon.frontend.admission import Admission
from antiphon.frontend.client import EngineClient
from antiphon.models.piper.phonemiser import Phonemiser
from antiphon.registry import Located
from antiphon.server.app import create_app
from antiphon.server.auth.access import Access
from antiphon.server.service import Service
from antiphon.server.settings import ServerSettings
from antiphon.server.transport.socket_protocol import SocketProtocol
from antiphon.streaming.asr.vad import Detector, DetectorState
from antiphon.text.english import in_words

warnings.simplefilter("error")  # a user would see them, or they tell of the next break
warnings.simplefilter("ignore", ResourceWarning)
TONE = (0.4 * np.sin(np.arange(24_000) / 10)).astype(np.float32)

for name in encode.FORMATS.keys() - {"pcm", *encode.G711}:
    assert abs(read_audio(encode.encode([TONE], name, 24_000), 24_000).std() - TONE.std()) < 0.03, name
with av.open(film := io.BytesIO(), "w", "matroska") as media:
    track, frame = (
        media.add_stream("flac", rate=24_000, layout="mono"),
        av.AudioFrame.from_ndarray(TONE[None], "flt", "mono"),
    )
    track.metadata["title"], frame.sample_rate, frame.pts = "cafe", 24_000, 0
    media.mux([*track.encode(frame), *track.encode(None)])
assert read_audio(film.getvalue().replace(b"cafe", b"caf\xe9"), 24_000).size == 24_000
assert list(ogg_opus.OpusReader().read(ogg_opus.OpusWriter(24_000).write(TONE[:1920])))
assert packets.OpusDecoder().decode(bytes(packets.OpusEncoder(24_000).encode(TONE[:480]))).size == 960
assert Phonemiser("en-us", "espeak", ())(in_words("$5"))[0][0] == "f"
assert Detector()(np.zeros(512, np.float32), DetectorState())[0] < 0.5

for arguments, expected in [("serve --help", "--api-key"), ("models", "whisper-base"), ("speak", "error: Missing")]:
    done = subprocess.run([sys.executable, "-m", "antiphon", *arguments.split()], capture_output=True, text=True)
    assert expected in done.stdout + done.stderr, done


class Counter:
    """In the place of the worker: a transcriber that says how many samples it was sent."""

    def __init__(self, deliver, _):
        self.deliver, self.count = deliver, 0

    def load(self, *_):
        return Loaded(ModelInfo("counter", "asr", 2, "f32", 24_000), 1 << 40)

    def send(self, command):
        if isinstance(command, Push) and isinstance(command.item, End):
            ending = [Output(command.fence, event) for event in (Transcript(str(self.count), "en", 1), Closed())]
            threading.Thread(target=self.deliver, args=[ending]).start()
        self.count += np.size(command.item) if isinstance(command, Push) else 0


service = Service(ServerSettings(asr="none", llm="none", tts="none"))
service._client = EngineClient(Counter, Admission(allow_slow=True))
service._client.load(Located("counter", "whisper", Path()), None)
service.ready.set()
config = uvicorn.Config(create_app(service, Access("key")), ws=SocketProtocol, lifespan="off", log_level="warning")
with socket.create_server(("127.0.0.1", 0)) as listener:
    address = f"127.0.0.1:{listener.getsockname()[1]}"
    threading.Thread(target=asyncio.run, args=[uvicorn.Server(config).serve([listener])], daemon=True).start()
    http = httpx.Client(
        base_url=f"http://{address}", headers={"authorization": "Bearer key"}, trust_env=False, timeout=60
    )
    upload = {"file": encode.encode([TONE], "wav", 24_000)}
    assert http.post("/v1/audio/transcriptions", files=upload, data={"other": "x"}).json()["text"] == "24000"
    assert http.post("/v1/audio/transcriptions", files=upload, data={"prompt": "x" * 40_000}).status_code == 400
    assert "antiphon_streams_admitted" in http.get("/metrics").text
    with contextlib.closing(antiphon.Connection(f"ws://{address}/v1/realtime", api_key="key")) as call:
        call.send(
            {"type": "session.update", "session": {"instructions": "x" * 20_000, "input_audio_format": "g711_ulaw"}}
        )
        assert "audio/pcmu" in json.dumps([call.receive(60), call.receive(60)][1])

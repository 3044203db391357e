"""Calls as each telephone provider. Pipecat's serializers say what our messages must look like, and read the audio."""

import asyncio
import json
import sys
from pathlib import Path

from pipecat.frames import frames
from pipecat.serializers.plivo import PlivoFrameSerializer
from pipecat.serializers.telnyx import TelnyxFrameSerializer
from pipecat.serializers.twilio import TwilioFrameSerializer
from websockets.asyncio.client import connect

URL, KEY, FOLDER = sys.argv[1].replace("http", "ws"), sys.argv[2], Path(sys.argv[3])
SERIALIZERS = {
    "twilio": TwilioFrameSerializer(
        "S", params=TwilioFrameSerializer.InputParams(auto_hang_up=False, sample_rate=8000)
    ),
    "telnyx": TelnyxFrameSerializer(
        "S", "PCMU", "PCMU", params=TelnyxFrameSerializer.InputParams(auto_hang_up=False, sample_rate=8000)
    ),
    "plivo": PlivoFrameSerializer("S", params=PlivoFrameSerializer.InputParams(auto_hang_up=False, sample_rate=8000)),
}


async def call(name, serializer):
    serializer._sample_rate = 8000
    heard, is_cleared = b"", False
    said = json.loads(await serializer.serialize(frames.OutputAudioRawFrame(bytes(320), 8000, 1)))
    clear = json.loads(await serializer.serialize(frames.InterruptionFrame()))
    async with connect(f"{URL}/v1/phone/{name}", additional_headers={"authorization": f"Bearer {KEY}"}) as socket:
        await socket.send(
            json.dumps({"event": "start", "streamSid": "S", "stream_id": "S", "start": {"streamId": "S"}})
        )
        await socket.recv()  # the greeting has begun
        await socket.send(json.dumps({"event": "dtmf", "dtmf": {"digit": "#"}}))  # which cuts it
        while len(heard) < 2 * 8000 * 1.7:
            message = json.loads(await socket.recv())
            if message["event"] == clear["event"]:
                assert message == clear
                heard, is_cleared = b"", True
            elif message["event"] == said["event"]:
                assert message | {"media": message["media"] | {"payload": said["media"]["payload"]}} == said
                heard += (await serializer.deserialize(json.dumps(message | {"event": "media"}))).audio
    assert is_cleared
    (FOLDER / f"{name}.pcm").write_bytes(heard)


async def main():
    await asyncio.gather(*(call(*provider) for provider in SERIALIZERS.items()))


asyncio.run(main())

"""What every client is put through, by `tests/server/test_clients.py` and in the clients' own venv.

The person asks about France and hears the answer out, asks for a story, and talks over it to ask about the weather,
which takes a function call. Then one recording is transcribed and one sentence is synthesised.
"""

import asyncio
import json
import sys
import time
from pathlib import Path

URL, KEY, FOLDER = f"{sys.argv[1]}/v1", sys.argv[2], Path(sys.argv[3])
SOCKET_URL = f"ws{URL[4:]}/realtime"
RATE, PACKET_BYTES = 24_000, 960  # 20 ms
SENTENCE = "Please close the kitchen window."


def speech(name):
    return (FOLDER / f"{name}.pcm").read_bytes()


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)


class Scene:
    def __init__(self):
        self.replies = []  # the audio of each, as the client delivered it
        self.ended_replies = 0  # of those with audio
        self.cities, self.errors, self.transcripts = [], [], []
        self.events = []  # as they came, from a client that shows them
        self._unsent = b""

    async def microphone(self):
        """Never stops, and never runs ahead of real time."""
        due = time.monotonic()
        while True:
            packet, self._unsent = self._unsent[:PACKET_BYTES], self._unsent[PACKET_BYTES:]
            yield packet.ljust(PACKET_BYTES, b"\0")
            await asyncio.sleep((due := due + 0.02) - time.monotonic())

    async def talk(self):
        self._unsent = speech("france")
        await until(lambda: self.ended_replies == 1)
        await asyncio.sleep(len(self.replies[0]) / 2 / RATE + 0.3)
        self._unsent = speech("story")
        await until(lambda: len(self.replies) == 2)
        await asyncio.sleep(1.5)
        self._unsent = speech("weather")
        await until(lambda: self.ended_replies == 3)

    def get_weather(self, city):
        self.cities.append(city)
        return "sunny"

    def save(self, synthesis):
        for name, audio in {"first": self.replies[0], "last": self.replies[-1], "synthesis": synthesis}.items():
            (FOLDER / f"{name}.pcm").write_bytes(audio)
        report = {key: getattr(self, key) for key in ("cities", "errors", "transcripts", "events")}
        (FOLDER / "report.json").write_text(json.dumps(report))


def run(main):
    scene = Scene()
    try:
        scene.save(asyncio.run(main(scene)))
    except BaseException:
        print(scene.errors, [event["type"] for event in scene.events if "delta" not in event], file=sys.stderr)
        raise

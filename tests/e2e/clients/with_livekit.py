import asyncio
import time

import aiohttp
from livekit import rtc
from livekit.agents import Agent, AgentSession, function_tool, stt
from livekit.agents.utils import http_context
from livekit.agents.voice import io
from livekit.plugins import openai
from scene import KEY, RATE, SENTENCE, URL, run, speech

# The defaults of AgentSession's own detectors are LiveKit's hosted ones.
SERVERS_TURNS = {"turn_detection": "realtime_llm", "interruption": {"mode": "vad"}}


def frame_of(pcm):
    return rtc.AudioFrame(pcm, RATE, 1, len(pcm) // 2)


class Microphone(io.AudioInput):
    def __init__(self, scene):
        super().__init__(label="microphone")
        self._packets = scene.microphone()

    async def __anext__(self):
        return frame_of(await anext(self._packets))


class Speaker(io.AudioOutput):
    """Plays in real time."""

    def __init__(self, scene):
        super().__init__(label="speaker", capabilities=io.AudioOutputCapabilities(pause=False), sample_rate=RATE)
        self._scene, self._started, self._timer = scene, None, None

    async def capture_frame(self, frame):
        await super().capture_frame(frame)
        if self._started is None:
            self._started = time.time()
            self._scene.replies.append(bytearray())
            self.on_playback_started(created_at=self._started)
        self._scene.replies[-1] += bytes(frame.data)

    def flush(self):
        super().flush()
        if self._started and not self._timer:
            left_s = self._started + len(self._scene.replies[-1]) / 2 / RATE - time.time()
            self._timer = asyncio.get_running_loop().call_later(left_s, self._stop, False)

    def clear_buffer(self):
        if self._started:
            self._stop(True)

    def _stop(self, interrupted):
        played_s = min(time.time() - self._started, len(self._scene.replies[-1]) / 2 / RATE)
        if self._timer:
            self._timer.cancel()
        self._started = self._timer = None
        self._scene.ended_replies += 1
        self.on_playback_finished(playback_position=played_s, interrupted=interrupted)


async def converse(scene, model):
    @function_tool
    async def get_weather(city: str) -> str:
        """The weather in a city."""
        return scene.get_weather(city)

    session = AgentSession(llm=model, vad=None, turn_handling=SERVERS_TURNS, aec_warmup_duration=0)
    session.input.audio, session.output.audio = Microphone(scene), Speaker(scene)
    session.on("error", lambda event: scene.errors.append(str(event.error)))
    agent = Agent(instructions="Be brief.", tools=[get_weather])
    await session.start(agent, record=False)
    agent.realtime_llm_session.on("openai_server_event_received", scene.events.append)
    await scene.talk()
    await session.aclose()


async def main(scene):
    where = {"base_url": URL, "api_key": KEY}
    async with aiohttp.ClientSession() as http:
        await converse(scene, openai.realtime.RealtimeModel(**where, http_session=http))
    whole = await openai.STT(**where, model="whisper-1").recognize(frame_of(speech("france")))
    scene.transcripts.append(whole.alternatives[0].text)
    async with http_context.open(), openai.STT(**where, use_realtime=True, vad=None).stream() as live:
        live.push_frame(frame_of(speech("france") + bytes(4 * RATE)))
        final = await anext(event async for event in live if event.type == stt.SpeechEventType.FINAL_TRANSCRIPT)
        scene.transcripts.append(final.alternatives[0].text)
    return bytes((await openai.TTS(**where).synthesize(SENTENCE).collect()).data)


run(main)

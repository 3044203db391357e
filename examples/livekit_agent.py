"""A LiveKit agent that answers a mono 16-bit recording. Only `base_url` is Antiphon's.

pip install livekit-plugins-openai
python examples/livekit_agent.py QUESTION.wav REPLY.wav
"""

import asyncio
import os
import sys
import wave

import aiohttp
from livekit import rtc
from livekit.plugins import openai

URL = os.environ.get("ANTIPHON_URL", "http://127.0.0.1:8000")


async def main(question: wave.Wave_read, reply: wave.Wave_write) -> None:
    async with aiohttp.ClientSession() as http:
        key = os.environ.get("ANTIPHON_API_KEY", "none")
        # In a room, this goes to AgentSession(llm=model), which does the rest.
        model = openai.realtime.RealtimeModel(base_url=f"{URL}/v1", api_key=key, http_session=http)
        session, generations, rate = model.session(), asyncio.Queue(), question.getframerate()
        session.on("generation_created", generations.put_nowait)
        audio = question.readframes(question.getnframes()) + bytes(6 * rate)  # silence ends the turn
        session.push_audio(rtc.AudioFrame(audio, rate, 1, len(audio) // 2))
        async for message in (await generations.get()).message_stream:
            async for frame in message.audio_stream:
                reply.writeframes(frame.data)
            print("".join([text async for text in message.text_stream]))
        await session.aclose()


with wave.open(sys.argv[1]) as question, wave.open(sys.argv[2], "wb") as reply:
    reply.setparams((1, 2, 24_000, 0, "NONE", ""))
    asyncio.run(main(question, reply))

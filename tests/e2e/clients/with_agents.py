import asyncio

import numpy as np
from agents import function_tool, set_tracing_disabled
from agents.realtime import RealtimeAgent, RealtimeRunner
from agents.voice import AudioInput, OpenAIVoiceModelProvider, StreamedAudioInput, STTModelSettings, TTSModelSettings
from openai import AsyncOpenAI
from scene import KEY, SENTENCE, SOCKET_URL, URL, run, speech

set_tracing_disabled(True)


async def listen(session, scene):
    item_id = None
    async for event in session:
        if event.type == "raw_model_event" and event.data.type == "raw_server_event":
            scene.events.append(event.data.data)
        elif event.type == "error":
            scene.errors.append(str(event.error))
        elif event.type == "audio":
            if event.item_id != item_id:
                item_id = event.item_id
                scene.replies.append(bytearray())
            scene.replies[-1] += event.audio.data
        elif event.type == "audio_end":
            scene.ended_replies += 1


async def send(session, scene):
    async for packet in scene.microphone():
        await session.send_audio(packet)


async def main(scene):
    @function_tool
    def get_weather(city: str) -> str:
        """The weather in a city."""
        return scene.get_weather(city)

    runner = RealtimeRunner(RealtimeAgent("Guide", instructions="Be brief.", tools=[get_weather]))
    async with await runner.run(model_config={"url": SOCKET_URL, "api_key": KEY}) as session:
        tasks = [asyncio.create_task(loop(session, scene)) for loop in (listen, send)]
        await scene.talk()
        for task in tasks:
            task.cancel()

    models = OpenAIVoiceModelProvider(openai_client=AsyncOpenAI(base_url=URL, api_key=KEY))
    samples, stt, live = np.frombuffer(speech("france"), np.int16), models.get_stt_model(None), StreamedAudioInput()
    scene.transcripts.append(await stt.transcribe(AudioInput(samples), STTModelSettings(), False, False))
    turns = await stt.create_session(live, STTModelSettings(), False, False)
    await live.add_audio(samples)
    await live.add_audio(None)
    scene.transcripts += [text async for text in turns.transcribe_turns()]
    await turns.close()
    return b"".join([audio async for audio in models.get_tts_model(None).run(SENTENCE, TTSModelSettings())])


run(main)

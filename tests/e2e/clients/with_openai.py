import asyncio
import base64
import json
import time

from openai import AsyncOpenAI
from scene import FOLDER, KEY, RATE, SENTENCE, URL, run


async def listen(call, scene):
    item_id, started = None, 0.0
    async for event in call:
        scene.events.append(event.to_dict(mode="json"))
        if event.type == "error":
            scene.errors.append(event.error.message)
        elif event.type == "response.output_audio.delta":
            if event.item_id != item_id:
                item_id, started = event.item_id, time.monotonic()
                scene.replies.append(bytearray())
            scene.replies[-1] += base64.b64decode(event.delta)
        elif event.type == "response.output_audio.done":
            scene.ended_replies += 1
        elif event.type == "input_audio_buffer.speech_started" and item_id:
            played_ms = int(1000 * min(time.monotonic() - started, len(scene.replies[-1]) / 2 / RATE))
            await call.conversation.item.truncate(item_id=item_id, content_index=0, audio_end_ms=played_ms)
        elif event.type == "response.done":
            for made in (item for item in event.response.output if item.type == "function_call"):
                output = scene.get_weather(**json.loads(made.arguments))
                await call.conversation.item.create(
                    item={"type": "function_call_output", "call_id": made.call_id, "output": output}
                )
                await call.response.create()


async def send(call, scene):
    async for packet in scene.microphone():
        await call.input_audio_buffer.append(audio=base64.b64encode(packet).decode())


async def main(scene):
    client = AsyncOpenAI(base_url=URL, api_key=KEY)
    secret = await client.realtime.client_secrets.create(
        session={"type": "realtime", "tools": [{"name": "get_weather"}]}
    )
    async with AsyncOpenAI(base_url=URL, api_key=secret.value).realtime.connect(model="gpt-realtime") as call:
        tasks = [asyncio.create_task(loop(call, scene)) for loop in (listen, send)]
        await scene.talk()
        for task in tasks:
            task.cancel()
    scene.transcripts.append(
        (await client.audio.transcriptions.create(model="whisper-1", file=FOLDER / "france.wav")).text
    )
    return (
        await client.audio.speech.create(model="tts-1", voice="alloy", input=SENTENCE, response_format="pcm")
    ).content


run(main)

"""Speech, a Realtime turn with a function, and a transcription, through the official package.

pip install "openai[realtime]"
python examples/openai_client.py "What is the capital of France?" REPLY.wav
"""

import base64
import json
import os
import sys
import wave
from pathlib import Path

from openai import OpenAI

URL = os.environ.get("ANTIPHON_URL", "http://127.0.0.1:8000")
WEATHER = {
    "type": "function",
    "name": "get_weather",
    "description": "The weather in a city.",
    "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
}

client = OpenAI(base_url=f"{URL}/v1", api_key=os.environ.get("ANTIPHON_API_KEY", "none"))
question = client.audio.speech.create(model="tts-1", voice="alloy", input=sys.argv[1], response_format="pcm").content

with client.realtime.connect(model="gpt-realtime") as call, wave.open(sys.argv[2], "wb") as reply:
    reply.setparams((1, 2, 24_000, 0, "NONE", ""))
    call.session.update(session={"type": "realtime", "tools": [WEATHER]})
    call.input_audio_buffer.append(audio=base64.b64encode(question + bytes(96_000)).decode())  # silence ends the turn
    for event in call:
        if event.type == "error":
            sys.exit(event.error.message)
        elif event.type == "conversation.item.input_audio_transcription.completed":
            print("You:", event.transcript)
        elif event.type == "response.output_audio.delta":
            reply.writeframes(base64.b64decode(event.delta))
        elif event.type == "response.done":
            if event.response.status == "failed":
                sys.exit(event.response.status_details.error.message)
            calls = [item for item in event.response.output if item.type == "function_call"]
            if not calls:
                break
            for made in calls:
                output = f"It is sunny in {json.loads(made.arguments)['city']}."
                call.conversation.item.create(
                    item={"type": "function_call_output", "call_id": made.call_id, "output": output}
                )
            call.response.create()

print("Agent:", client.audio.transcriptions.create(model="whisper-1", file=Path(sys.argv[2])).text)

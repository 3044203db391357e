"""A Pipecat bot that answers a mono 16-bit recording. Only `base_url` is Antiphon's.

pip install pipecat-ai
python examples/pipecat_bot.py QUESTION.wav REPLY.wav
"""

import asyncio
import os
import sys
import wave

from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineWorker
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.services.openai.realtime.llm import OpenAIRealtimeLLMService
from pipecat.workers.runner import WorkerRunner

URL = os.environ.get("ANTIPHON_URL", "http://127.0.0.1:8000").replace("http", "ws", 1)


async def main(question: wave.Wave_read, reply: wave.Wave_write) -> None:
    class Speaker(FrameProcessor):  # a live bot has its transport's input and output around the service instead
        async def process_frame(self, frame, direction):
            await super().process_frame(frame, direction)
            if isinstance(frame, frames.TTSAudioRawFrame):
                reply.writeframes(frame.audio)
            elif isinstance(frame, frames.TTSTextFrame):
                print(frame.text, end="")
            elif isinstance(frame, frames.LLMFullResponseEndFrame):
                await worker.queue_frame(frames.EndFrame())
            await self.push_frame(frame, direction)

    llm = OpenAIRealtimeLLMService(base_url=f"{URL}/v1/realtime", api_key=os.environ.get("ANTIPHON_API_KEY", "none"))
    worker, runner, rate = PipelineWorker(Pipeline([llm, Speaker()])), WorkerRunner(), question.getframerate()
    audio = question.readframes(question.getnframes()) + bytes(4 * rate)  # silence ends the turn
    await worker.queue_frame(frames.InputAudioRawFrame(audio, rate, 1))
    await runner.add_workers(worker)
    await runner.run()
    print()


with wave.open(sys.argv[1]) as question, wave.open(sys.argv[2], "wb") as reply:
    reply.setparams((1, 2, 24_000, 0, "NONE", ""))
    asyncio.run(main(question, reply))

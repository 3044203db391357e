import asyncio
import contextlib

from pipecat.adapters.schemas.function_schema import FunctionSchema
from pipecat.adapters.schemas.tools_schema import ToolsSchema
from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMContextAggregatorPair, LLMUserAggregatorParams
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.services.openai.realtime.llm import OpenAIRealtimeLLMService
from pipecat.services.openai.stt import OpenAIRealtimeSTTService, OpenAISTTService
from pipecat.services.openai.tts import OpenAITTSService
from pipecat.turns.user_turn_strategies import ExternalUserTurnStrategies
from pipecat.workers.runner import WorkerRunner
from scene import KEY, RATE, SENTENCE, SOCKET_URL, URL, Scene, run, speech, until


class Speaker(FrameProcessor):
    """In the place of a transport's output, which also says when the bot has stopped."""

    def __init__(self, scene):
        super().__init__()
        self._scene, self._is_playing = scene, False

    async def process_frame(self, frame, direction):
        await super().process_frame(frame, direction)
        if isinstance(frame, frames.TTSAudioRawFrame):
            self._scene.replies += [] if self._is_playing else [bytearray()]
            self._scene.replies[-1] += frame.audio
            self._is_playing = True
        elif isinstance(frame, frames.TTSStoppedFrame | frames.InterruptionFrame) and self._is_playing:
            self._scene.ended_replies, self._is_playing = self._scene.ended_replies + 1, False
            await self.broadcast_frame(frames.BotStoppedSpeakingFrame)
        elif isinstance(frame, frames.TranscriptionFrame):
            self._scene.transcripts.append(frame.text)
        await self.push_frame(frame, direction)


@contextlib.asynccontextmanager
async def running(scene, *processors):
    rates = PipelineParams(audio_in_sample_rate=RATE, audio_out_sample_rate=RATE)
    worker, runner, started = PipelineWorker(Pipeline(processors), params=rates), WorkerRunner(), asyncio.Event()
    worker.add_event_handler("on_pipeline_started", lambda *_: started.set())
    worker.add_event_handler("on_pipeline_error", lambda _, frame: scene.errors.append(frame.error))
    await runner.add_workers(worker)
    task = asyncio.create_task(runner.run())
    await until(started.is_set)
    try:
        yield worker
    finally:
        await worker.cancel()
        await task


async def send(worker, scene):
    async for packet in scene.microphone():
        await worker.queue_frame(frames.InputAudioRawFrame(packet, RATE, 1))


async def converse(scene):
    async def get_weather(call):
        await call.result_callback(scene.get_weather(**call.arguments))

    weather = FunctionSchema("get_weather", "The weather in a city.", {"city": {"type": "string"}}, ["city"])
    context = LLMContext([{"role": "user", "content": "Hello."}], ToolsSchema([weather]))
    turns = LLMUserAggregatorParams(user_turn_strategies=ExternalUserTurnStrategies())
    user, assistant = LLMContextAggregatorPair(context, user_params=turns)
    llm = OpenAIRealtimeLLMService(base_url=SOCKET_URL, api_key=KEY)
    llm.register_function("get_weather", get_weather)
    async with running(scene, user, llm, Speaker(scene), assistant) as worker:
        await worker.queue_frame(frames.LLMRunFrame())  # its bots speak first
        await until(lambda: scene.ended_replies)
        scene.replies, scene.ended_replies = [], 0
        sending = asyncio.create_task(send(worker, scene))
        await scene.talk()
        sending.cancel()
    scene.transcripts.clear()


async def transcribe(scene, stt):
    count = len(scene.transcripts)
    async with running(scene, stt, Speaker(scene)) as worker:
        await worker.queue_frame(frames.VADUserStartedSpeakingFrame())
        await worker.queue_frame(frames.InputAudioRawFrame(speech("france"), RATE, 1))
        await worker.queue_frame(frames.VADUserStoppedSpeakingFrame())
        await until(lambda: len(scene.transcripts) > count)


async def main(scene):
    await converse(scene)
    await transcribe(scene, OpenAISTTService(base_url=URL, api_key=KEY))
    await transcribe(scene, OpenAIRealtimeSTTService(base_url=SOCKET_URL, api_key=KEY))
    spoken = Scene()
    async with running(scene, OpenAITTSService(base_url=URL, api_key=KEY), Speaker(spoken)) as worker:
        await worker.queue_frame(frames.TTSSpeakFrame(SENTENCE))
        await until(lambda: spoken.ended_replies)
    return spoken.replies[0]


run(main)

"""The library's entry point."""

import atexit
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from antiphon import registry
from antiphon.agent.agenda import Cue
from antiphon.agent.cascade import CascadeOptions
from antiphon.agent.responder import DEFAULT_INSTRUCTIONS, ReplyOptions
from antiphon.audio.decode import AudioReader, Source
from antiphon.audio.format import AudioFormat
from antiphon.audio.pcm import EMPTY
from antiphon.core.errors import AudioWarning, InputError
from antiphon.core.events import Audio, Codes, Event, Notice, ReplyEnded, Transcript
from antiphon.core.inputs import (
    ChatOptions,
    CodecOptions,
    DuplexOptions,
    Eagerness,
    Sampling,
    SpeakOptions,
    TranscribeOptions,
    check_range,
)
from antiphon.core.model import Role
from antiphon.core.settings import KVPrecision, Precision
from antiphon.frontend.admission import Admission
from antiphon.frontend.client import EngineClient
from antiphon.frontend.endpoint.settings import ChatEndpoint, ExtraBody
from antiphon.frontend.speech import SpeechSession, check_said
from antiphon.frontend.voices import VoiceStore
from antiphon.library.conversation import Conversation, checked_text
from antiphon.library.functions import functions_of, offered
from antiphon.library.messages import entries_of
from antiphon.library.stream import DuplexStream, Stream
from antiphon.library.threads import awaitable
from antiphon.sessions import CASCADE, Sessions
from antiphon.sessions.config import EngineConfig, ModelName, ModelSource
from antiphon.sessions.files import Progress, run_file
from antiphon.sessions.speakers import with_clip, with_persona, with_voice
from antiphon.worker.host import Host


@dataclass(frozen=True)
class Reply:
    """What `Engine.converse` returns."""

    heard: str  # empty from a duplex model, which does not transcribe
    text: str
    audio: Audio


class Engine:
    """Runs models in this process, for any number of threads or tasks. Each model loads when it is first needed.

    A model is a short name, a hub id or a folder; None or "none" switches its role off. `llm` may also be the URL of
    an OpenAI-compatible endpoint. `model_settings` holds settings for one model alone, as {"duplex.weights": "int4"}.
    """

    def __init__(
        self,
        *,
        asr: ModelName = registry.DEFAULTS["asr"],
        llm: ModelName = registry.DEFAULTS["llm"],
        tts: ModelName = registry.DEFAULTS["tts"],
        duplex: ModelName = None,
        codec: ModelName = None,
        device: str = "auto",
        weights: Precision | None = None,
        threads: int | None = None,
        context: int | None = None,
        kv: KVPrecision | None = None,
        encoder_weights: Precision | None = None,
        encoder_positions: int = EngineConfig.encoder_positions,
        model_settings: Mapping[str, Any] | Sequence[str] = (),
        voices_dir: str | os.PathLike[str] | None = None,
        allow_slow: bool = False,
        max_streams: int | None = None,
        llm_model: str | None = None,
        llm_api_key: str | None = None,
        llm_timeout_s: float = ChatEndpoint.timeout_s,
        llm_extra_body: ExtraBody = None,
    ) -> None:
        arguments = dict(locals())
        self._config = EngineConfig(**{name: value for name, value in arguments.items() if name != "self"})
        self._config.check()
        self._loading, self._loaded = threading.Lock(), dict[Role, ModelSource]()
        self._client = EngineClient(Host, Admission(allow_slow, max_streams), VoiceStore(voices_dir))
        self._sessions = Sessions(self._client, self._load)
        # Lanes are daemon threads, and one that is inside a model when Python exits would abort the process.
        atexit.register(self.close)

    def load(self) -> Self:
        """Loads, warms and measures every model now, so that no stream has to wait for it."""
        self._load(*self._config.names)
        return self

    def close(self) -> None:
        """Ends all streams with a `ModelError` and frees the models."""
        atexit.unregister(self.close)
        with self._loading:
            self._client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def open_transcription(
        self,
        *,
        sample_rate: int,
        language: str | None = None,
        prompt: str = "",
        live: bool = True,
        delay_ms: int | None = None,
        turn_silence_ms: int | None = None,
        eagerness: Eagerness | None = None,
        keywords: Sequence[str] = (),
    ) -> Stream:
        """Audio in. Out, for each turn: `SpeechStarted`, `TextDelta`s, `TurnEnded` and the `Transcript`."""
        options = TranscribeOptions(live, language, prompt, delay_ms=delay_ms, turn_silence_ms=turn_silence_ms)
        options = replace(options, eagerness=eagerness, keywords=keywords)
        return Stream(self._sessions.transcribe(options, AudioFormat(sample_rate)))

    def open_speech(
        self,
        *,
        voice: Source | None = None,
        speed: float = 1.0,
        sample_rate: int | None = None,
        instructions: str = "",
        ref_audio: Source | None = None,
        ref_text: str | None = None,
        seed: int | None = None,
        guidance: float = SpeakOptions.guidance,
        steps: int = SpeakOptions.steps,
        live: bool = True,
    ) -> Stream:
        """Text in, in pieces of any size. Out: `Audio`, at the voice's own rate unless one is given."""
        options = SpeakOptions(live, None, speed, instructions, seed=seed, guidance=guidance, steps=steps)
        return Stream(self._speech(options, voice, ref_audio, ref_text, sample_rate))

    def open_conversation(
        self,
        *,
        sample_rate: int,
        prompt: str = DEFAULT_INSTRUCTIONS,
        voice: Source | None = None,
        language: str | None = None,
        temperature: float = 0.0,
        seed: int = 0,
        turn_silence_ms: int | None = 500,
        eagerness: Eagerness | None = None,
        keywords: Sequence[str] = (),
        tools: Iterable[Callable[..., object]] = (),
        tool_timeout_s: float = 30,
        greeting: str | None = None,
        history: Iterable[Mapping[str, Any]] = (),
    ) -> Conversation:
        """Audio in. Out: a transcription's events, and `ReplyStarted`, `ReplyDelta`s, `Audio` and `ReplyEnded`."""
        check_range("tool_timeout_s", tool_timeout_s, 0.001, 86_400)
        functions, entries = functions_of(tools), list(entries_of(history))
        script = checked_text("the greeting", greeting) if greeting else None
        asr = TranscribeOptions(
            language=language, turn_silence_ms=turn_silence_ms, eagerness=eagerness, keywords=keywords
        )
        self._load(*CASCADE)
        speaker = with_voice(SpeakOptions(seed=seed), self._sessions, voice)
        reply = ReplyOptions(prompt, ChatOptions(temperature, seed=seed), speaker, tools=offered(functions))
        session = self._sessions.converse(CascadeOptions(asr, reply, awaits_results=True), AudioFormat(sample_rate))
        for entry in entries:
            session.history.add(entry)
        if script:
            session.cue(Cue(script))
        return Conversation(session, functions, tool_timeout_s)

    def open_duplex(
        self,
        *,
        sample_rate: int,
        prompt: str | None = None,
        voice: Source | None = None,
        text: Sampling = DuplexOptions.text,
        audio: Sampling = DuplexOptions.audio,
        max_steps: int | None = None,
        live: bool = True,
        cancel_echo: bool = False,
    ) -> DuplexStream:
        """Audio in. Out: a `Frame` for every 80 ms of it. `voice` is a preset's name or a recording."""
        options = DuplexOptions(live, prompt, text=text, audio=audio, max_steps=max_steps)
        options = with_persona(options, voice, self._sessions.model("duplex"))
        return DuplexStream(self._sessions.duplex(options, AudioFormat(sample_rate), cancel_echo))

    def open_encoder(self, *, sample_rate: int, codebooks: int = CodecOptions.codebooks) -> Stream:
        """Audio in. Out: `Codes`."""
        return Stream(self._sessions.encode(CodecOptions(codebooks=codebooks), AudioFormat(sample_rate)))

    def open_decoder(self) -> Stream:
        """Codes in, as [frames, codebooks]. Out: `Audio`."""
        return Stream(self._sessions.decode(live=True))

    def encode(self, source: Source, *, codebooks: int = CodecOptions.codebooks) -> NDArray[np.int64]:
        """[frames, codebooks]"""
        with AudioReader(source) as reader:
            session = self._sessions.encode(CodecOptions(False, codebooks), AudioFormat(reader.sample_rate))
            events = run_file(reader, session)
        return np.concatenate([event.codes for event in events if isinstance(event, Codes)])

    def decode(self, codes: ArrayLike) -> Audio:
        events = _run(Stream(self._sessions.decode(live=False)), codes)
        return _joined(events, self._sessions.model("codec").sample_rate)

    def transcribe(
        self,
        source: Source,
        *,
        language: str | None = None,
        prompt: str = "",
        delay_ms: int | None = None,
        track: int | None = None,
        progress: Progress | None = None,
        keywords: Sequence[str] = (),
        beam_size: int = 1,
        vad_threshold: float = TranscribeOptions.vad_threshold,
    ) -> Transcript:
        """A recording of any length: a path, a file's bytes, or a binary file or pipe."""
        options = TranscribeOptions(live=False, language=language, prompt=prompt, delay_ms=delay_ms)
        options = replace(options, keywords=keywords, beam_size=beam_size, vad_threshold=vad_threshold)
        with AudioReader(source, track=track) as reader:
            events = run_file(reader, self._sessions.transcribe(options, AudioFormat(reader.sample_rate)), progress)
        return next(event for event in _warned(events) if isinstance(event, Transcript))

    def speak(
        self,
        text: str,
        *,
        voice: Source | None = None,
        speed: float = 1.0,
        sample_rate: int | None = None,
        instructions: str = "",
        ref_audio: Source | None = None,
        ref_text: str | None = None,
        seed: int | None = None,
        guidance: float = SpeakOptions.guidance,
        steps: int = SpeakOptions.steps,
    ) -> Audio:
        if not text.strip():
            raise InputError("there is no text to speak")
        options = SpeakOptions(False, None, speed, instructions, seed=seed, guidance=guidance, steps=steps)
        session = self._speech(options, voice, ref_audio, ref_text, sample_rate)
        events = _run(Stream(session), text)
        audio = _joined(events, session.sample_rate)
        check_said(audio.samples.size > 0, _notices(events))
        _warned(events)
        return audio

    def converse(
        self,
        source: Source,
        *,
        prompt: str | None = None,
        voice: Source | None = None,
        language: str | None = None,
        temperature: float | None = None,
        seed: int = 0,
        tail_s: float = 0,
        track: int | None = None,
        progress: Progress | None = None,
    ) -> Reply:
        """Answers a recording. To the cascade it is one turn; a duplex model talks as long, plus `tail_s`."""
        check_range("tail_s", tail_s, 0, 600)
        with AudioReader(source, track=track) as reader:
            if "duplex" not in self._config.names:
                return self._answer(reader, prompt, voice, language, ChatOptions(temperature or 0, seed=seed), progress)
            options, model = DuplexOptions(False, prompt).sampled(temperature, seed), self._sessions.model("duplex")
            session = self._sessions.duplex(with_persona(options, voice, model), AudioFormat(reader.sample_rate))
            events = run_file(reader, session, progress, tail_s)
        audio = _joined(events, model.sample_rate)
        return Reply("", audio.text.strip(), audio)

    # For asyncio. Opening a stream blocks too, while its model loads or a voice's recording is read.
    aload = awaitable(load)
    aclose = awaitable(close)
    aopen_transcription = awaitable(open_transcription)
    aopen_speech = awaitable(open_speech)
    aopen_conversation = awaitable(open_conversation)
    aopen_duplex = awaitable(open_duplex)
    aopen_encoder = awaitable(open_encoder)
    aopen_decoder = awaitable(open_decoder)
    aencode = awaitable(encode)
    adecode = awaitable(decode)
    atranscribe = awaitable(transcribe)
    aspeak = awaitable(speak)
    aconverse = awaitable(converse)

    def _answer(
        self,
        reader: AudioReader,
        prompt: str | None,
        voice: Source | None,
        language: str | None,
        chat: ChatOptions,
        progress: Progress | None,
    ) -> Reply:
        self._load(*CASCADE)
        speaker = with_voice(SpeakOptions(live=False, seed=chat.seed), self._sessions, voice)
        sample_rate = self._sessions.model("tts").sample_rate
        reply = ReplyOptions(DEFAULT_INSTRUCTIONS if prompt is None else prompt, chat, speaker, sample_rate=sample_rate)
        options = CascadeOptions(TranscribeOptions(live=False, language=language), reply)
        events = _warned(run_file(reader, self._sessions.converse(options, AudioFormat(reader.sample_rate)), progress))
        heard = "".join(event.text for event in events if isinstance(event, Transcript))
        if not heard:
            raise InputError(f"there is no speech in {reader.name} to answer")
        ended = next(event for event in events if isinstance(event, ReplyEnded))
        if ended.error:
            raise ended.error
        if ended.status == "filtered":
            warnings.warn("the chat endpoint's content filter cut the reply short", AudioWarning, stacklevel=3)
        return Reply(heard, ended.text, _joined(events, sample_rate))

    def _speech(
        self,
        options: SpeakOptions,
        voice: Source | None,
        ref_audio: Source | None,
        ref_text: str | None,
        sample_rate: int | None,
    ) -> SpeechSession:
        options = with_clip(options, self._sessions.model("tts"), ref_audio, ref_text)
        return self._sessions.speak(with_voice(options, self._sessions, voice), sample_rate)

    def _load(self, *roles: Role) -> None:
        for role in (role for role in roles if role not in self._loaded and role in self._config.names):
            with self._loading:
                if role not in self._loaded and not self._client.error:
                    self._client.load(source := self._config.source(role), self._config.settings(role))
                    self._loaded[role] = source
                    if self._loaded.keys() == self._config.names.keys():
                        self._config.warn_of_unused(self._loaded.values())


def _run(stream: Stream, data: ArrayLike | str) -> list[Event]:
    events: list[Event] = []
    with stream:
        ended = stream.on_event(events.append)
        stream.push(data)
        stream.finish()
        ended.result()
    return events


def _warned(events: list[Event]) -> list[Event]:
    for message in _notices(events):
        warnings.warn(message, AudioWarning, stacklevel=3)
    return events


def _notices(events: list[Event]) -> list[str]:
    return [event.message for event in events if isinstance(event, Notice)]


def _joined(events: Iterable[Event], sample_rate: int) -> Audio:
    pieces = [event for event in events if isinstance(event, Audio)]
    samples = np.concatenate([EMPTY, *(piece.samples for piece in pieces)])
    return Audio(samples, sample_rate, "".join(piece.text for piece in pieces))

"""The library's entry point."""

import atexit
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from antiphon import registry
from antiphon.agent.agenda import Cue
from antiphon.agent.cascade import CascadeOptions
from antiphon.agent.responder import DEFAULT_INSTRUCTIONS, ReplyOptions
from antiphon.audio.decode import AudioReader, Source
from antiphon.audio.format import AudioFormat
from antiphon.core.errors import InputError
from antiphon.core.events import Audio, Codes, Transcript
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
from antiphon.frontend.endpoint.settings import ChatEndpoint, ExtraBody
from antiphon.frontend.speech import SpeechSession
from antiphon.library.conversation import Conversation, checked_text
from antiphon.library.functions import functions_of, offered
from antiphon.library.loader import Loader
from antiphon.library.messages import entries_of
from antiphon.library.stream import DuplexStream, Stream
from antiphon.library.threads import awaitable, until_cancelled
from antiphon.library.transcription import Recording, transcribe
from antiphon.library.whole import Reply, events_of, joined, reply_in, speech_of
from antiphon.sessions import CASCADE, Sessions
from antiphon.sessions.config import EngineConfig, ModelName, ModelNames
from antiphon.sessions.files import Progress, run_file
from antiphon.sessions.speakers import cloner, with_clip, with_language, with_persona, with_voice


class Engine:
    """Runs models in this process, for any number of threads or tasks. Each model loads when it is first needed.

    A model is a short name, a hub id or a folder; None or "none" switches its role off. `llm` may also be the URL of
    an OpenAI-compatible endpoint. `asr`, `llm` and `tts` take a list too, whose first is the default. `model_settings`
    holds settings for one model alone, as {"duplex.weights": "int4"}.
    """

    def __init__(
        self,
        *,
        asr: ModelNames = registry.DEFAULTS["asr"],
        llm: ModelNames = registry.DEFAULTS["llm"],
        tts: ModelNames = registry.DEFAULTS["tts"],
        duplex: ModelName = None,
        codec: ModelName = None,
        device: str = "auto",
        weights: Precision | None = None,
        gpu_memory_gb: float | None = None,
        threads: int | None = None,
        context: int | None = None,
        kv: KVPrecision | None = None,
        encoder_weights: Precision | None = None,
        encoder_positions: int = EngineConfig.encoder_positions,
        model_settings: Mapping[str, Any] | Sequence[str] = (),
        aliases: Mapping[str, str] | Sequence[str] = (),
        pronunciations: str | os.PathLike[str] | Mapping[str, str] | None = None,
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
        self._loader = Loader(self._config)
        self._client, self._sessions = self._loader.client, Sessions(self._loader.client, self._loader.load)
        # Lanes are daemon threads, and one that is inside a model when Python exits would abort the process.
        atexit.register(self.close)

    def load(self) -> Self:
        """Loads, warms and measures every model now, so that no stream has to wait for it."""
        self._loader.load(*self._config.names)
        return self

    def close(self) -> None:
        """Ends all streams with a `ModelError` and frees the models."""
        atexit.unregister(self.close)
        self._loader.close()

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
        model: str | None = None,
    ) -> Stream:
        """Audio in. Out, for each turn: `SpeechStarted`, `TextDelta`s, `TurnEnded` and the `Transcript`."""
        options = TranscribeOptions(live, language, prompt, delay_ms=delay_ms, turn_silence_ms=turn_silence_ms)
        options = replace(options, eagerness=eagerness, keywords=keywords, model=model)
        self._sessions.check_loaded(model, "asr")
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
        language: str | None = None,
        model: str | None = None,
    ) -> Stream:
        """Text in, in pieces of any size. Out: `Audio`, at the voice's own rate unless one is given."""
        options = SpeakOptions(live, None, speed, instructions, seed=seed, guidance=guidance, steps=steps)
        options = replace(options, model=model, language=language)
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
        model: str | Sequence[str] | None = None,
    ) -> Conversation:
        """Audio in. Out: a transcription's events, and `ReplyStarted`, `ReplyDelta`s, `Audio` and `ReplyEnded`."""
        check_range("tool_timeout_s", tool_timeout_s, 0.001, 86_400)
        functions, entries = functions_of(tools), list(entries_of(history))
        script = checked_text("the greeting", greeting) if greeting else None
        asr = TranscribeOptions(
            language=language, turn_silence_ms=turn_silence_ms, eagerness=eagerness, keywords=keywords
        )
        reply = ReplyOptions(prompt, ChatOptions(temperature, seed=seed), tools=offered(functions))
        options = replace(self._cascade(asr, reply, voice, model), awaits_results=True)
        session = self._sessions.converse(options, AudioFormat(sample_rate))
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
        events = events_of(self._sessions.decode(live=False), codes)
        return joined(events, self._sessions.model("codec").sample_rate)

    def transcribe(
        self,
        source: Recording,
        *,
        language: str | None = None,
        prompt: str = "",
        delay_ms: int | None = None,
        track: int | None = None,
        progress: Progress | None = None,
        keywords: Sequence[str] = (),
        beam_size: int = 1,
        vad_threshold: float = TranscribeOptions.vad_threshold,
        sample_rate: int | None = None,
        translate: bool = False,
        speakers: bool | int = False,
        known_speakers: Mapping[str, Source | Audio] | None = None,
        model: str | None = None,
    ) -> Transcript:
        """Of any length: a path, a file's bytes, a binary file or pipe, `Audio`, or an array with its `sample_rate`."""
        options = TranscribeOptions(False, language, prompt, delay_ms=delay_ms, translate=translate, model=model)
        options = replace(options, keywords=keywords, beam_size=beam_size, vad_threshold=vad_threshold)
        progress = until_cancelled(progress)
        return transcribe(self._sessions, source, options, sample_rate, track, speakers, known_speakers, progress)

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
        language: str | None = None,
        model: str | None = None,
    ) -> Audio:
        if not text.strip():
            raise InputError("there is no text to speak")
        options = SpeakOptions(False, None, speed, instructions, seed=seed, guidance=guidance, steps=steps)
        options = with_language(replace(options, model=model, language=language), self._sessions, text)
        return speech_of(self._speech(options, voice, ref_audio, ref_text, sample_rate), text)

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
        model: str | Sequence[str] | None = None,
    ) -> Reply:
        """Answers a recording. To the cascade it is one turn; a duplex model talks as long, plus `tail_s`."""
        check_range("tail_s", tail_s, 0, 600)
        with AudioReader(source, track=track) as reader:
            heard_as = AudioFormat(reader.sample_rate)
            if "duplex" in self._config.names and model in (None, self._config.names["duplex"]):
                duplex = self._sessions.model("duplex")
                persona = with_persona(DuplexOptions(False, prompt).sampled(temperature, seed), voice, duplex)
                events = run_file(reader, self._sessions.duplex(persona, heard_as), progress, tail_s)
                audio = joined(events, duplex.sample_rate)
                return Reply("", audio.text.strip(), audio)
            reply = ReplyOptions(
                DEFAULT_INSTRUCTIONS if prompt is None else prompt, ChatOptions(temperature or 0, seed=seed)
            )
            options = self._cascade(TranscribeOptions(live=False, language=language), reply, voice, model)
            sample_rate = self._client.model_for(options.reply.voice or SpeakOptions()).sample_rate
            options = replace(options, reply=replace(options.reply, sample_rate=sample_rate))
            events = run_file(reader, self._sessions.converse(options, heard_as), progress)
            return reply_in(events, reader.name, sample_rate)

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

    def _speech(
        self,
        options: SpeakOptions,
        voice: Source | None,
        ref_audio: Source | None,
        ref_text: str | None,
        sample_rate: int | None,
    ) -> SpeechSession:
        self._sessions.check_loaded(options.model, "tts")
        options = with_clip(options, cloner(self._sessions, options.model), ref_audio, ref_text)
        return self._sessions.speak(with_voice(options, self._sessions, voice), sample_rate)

    def _cascade(
        self, asr: TranscribeOptions, reply: ReplyOptions, voice: Source | None, model: str | Sequence[str] | None
    ) -> CascadeOptions:
        """Each name in `model` is for the stage that has such a model."""
        self._loader.load(*CASCADE)
        chosen: dict[Role, str] = {}
        for name in [model] if isinstance(model, str) else model or ():
            self._sessions.check_loaded(name, *CASCADE)
            role = next(role for role in CASCADE if self._client.catalogue.named(name, role))
            if chosen.setdefault(role, name) != name:
                raise InputError(f"a conversation has one {role} model, so choose {chosen[role]} or {name}")
        speaker = with_voice(
            SpeakOptions(asr.live, seed=reply.chat.seed, model=chosen.get("tts")), self._sessions, voice
        )
        reply = replace(reply, chat=replace(reply.chat, model=chosen.get("llm")), voice=speaker)
        return CascadeOptions(replace(asr, model=chosen.get("asr")), reply)

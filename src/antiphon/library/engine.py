"""The library's entry point."""

import atexit
import os
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from antiphon.agent.cascade import DEFAULT_INSTRUCTIONS, Cascade, CascadeOptions, ReplyOptions
from antiphon.audio.decode import AudioReader, Source
from antiphon.audio.pcm import EMPTY
from antiphon.core.errors import InputError
from antiphon.core.events import Audio, Event, ReplyEnded, Transcript
from antiphon.core.inputs import ChatOptions, SpeakOptions, TranscribeOptions
from antiphon.core.model import LoadOptions, Role, Width
from antiphon.library.stream import Stream
from antiphon.runtime import registry
from antiphon.runtime.client import Client
from antiphon.runtime.files import Progress, run_file
from antiphon.runtime.host import Host
from antiphon.runtime.media import AudioInput, SpeechSession, TextInput
from antiphon.runtime.session import Session

ModelName = str | os.PathLike[str] | None


@dataclass(frozen=True)
class Reply:
    """What `Engine.converse` returns."""

    heard: str
    text: str
    audio: Audio


class Engine:
    """Runs models in this process, for any number of threads or tasks. Each model loads when it is first needed.

    A model is a short name, a hub id or a folder; None or "none" switches its role off.
    """

    def __init__(
        self,
        *,
        asr: ModelName = registry.DEFAULTS["asr"],
        llm: ModelName = registry.DEFAULTS["llm"],
        tts: ModelName = registry.DEFAULTS["tts"],
        device: str = "cpu",
        weights: Width | None = None,
        threads: int | None = None,
    ) -> None:
        chosen: dict[Role, ModelName] = {"asr": asr, "llm": llm, "tts": tts}
        self._names = {role: os.fspath(name) for role, name in chosen.items() if name and name != "none"}
        self._options = LoadOptions(device, weights, threads)
        self._loading = threading.Lock()
        self._client = Client(Host)
        # Lanes are daemon threads, and one that is inside a model when Python exits would abort the process.
        atexit.register(self.close)

    def load(self) -> Self:
        """Loads and warms every model now, so that no stream has to wait for it."""
        self._ready(*self._names)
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

    def open_transcription(
        self,
        *,
        sample_rate: int,
        language: str | None = None,
        prompt: str = "",
        live: bool = True,
        delay_ms: int = TranscribeOptions.delay_ms,
        turn_silence_ms: int | None = None,
    ) -> Stream:
        """Audio in. Out, for each turn: `SpeechStarted`, `TextDelta`s, `TurnEnded` and the `Transcript`."""
        options = TranscribeOptions(live, language, prompt, delay_ms=delay_ms, turn_silence_ms=turn_silence_ms)
        intake = AudioInput(sample_rate, self._ready("asr").model("asr").sample_rate)
        return Stream(Session(self._client, [("asr", options)]), intake)

    def open_speech(self, *, voice: str | None = None, speed: float = 1.0, sample_rate: int | None = None) -> Stream:
        """Text in, in pieces of any size. Out: `Audio`, at the voice's own rate unless one is given."""
        options = SpeakOptions(voice=voice, speed=speed)
        return Stream(SpeechSession(self._ready("tts"), options, sample_rate), TextInput())

    def open_conversation(
        self,
        *,
        sample_rate: int,
        prompt: str = DEFAULT_INSTRUCTIONS,
        voice: str | None = None,
        language: str | None = None,
        temperature: float = 0.0,
        seed: int = 0,
        turn_silence_ms: int | None = 500,
    ) -> Stream:
        """Audio in. Out: a transcription's events, and `ReplyStarted`, `ReplyDelta`s, `Audio` and `ReplyEnded`."""
        ears = TranscribeOptions(language=language, turn_silence_ms=turn_silence_ms)
        reply = ReplyOptions(prompt, ChatOptions(temperature, seed=seed), SpeakOptions(voice=voice))
        intake = AudioInput(sample_rate, self._ready("asr", "llm", "tts").model("asr").sample_rate)
        return Stream(Cascade(self._client, CascadeOptions(ears, reply), sample_rate), intake)

    def transcribe(
        self, source: Source, *, language: str | None = None, prompt: str = "", progress: Progress | None = None
    ) -> Transcript:
        """A recording of any length: a path, a file's bytes, or a binary file or pipe."""
        options = TranscribeOptions(live=False, language=language, prompt=prompt)
        with AudioReader(source) as reader:
            events = run_file(reader, Session(self._ready("asr"), [("asr", options)]), progress)
        return next(event for event in events if isinstance(event, Transcript))

    def speak(
        self, text: str, *, voice: str | None = None, speed: float = 1.0, sample_rate: int | None = None
    ) -> Audio:
        if not text.strip():
            raise InputError("there is no text to speak")
        events: list[Event] = []
        session = SpeechSession(self._ready("tts"), SpeakOptions(False, voice, speed), sample_rate)
        with Stream(session, TextInput()) as stream:
            ended = stream.on_event(events.append)
            stream.push(text)
            stream.finish()
            ended.result()
        return _joined(events, session.sample_rate)

    def converse(
        self,
        source: Source,
        *,
        prompt: str = DEFAULT_INSTRUCTIONS,
        voice: str | None = None,
        language: str | None = None,
        temperature: float = 0.0,
        seed: int = 0,
    ) -> Reply:
        """Answers a recording, all of which counts as one turn."""
        ears = TranscribeOptions(live=False, language=language)
        reply = ReplyOptions(prompt, ChatOptions(temperature, seed=seed), SpeakOptions(False, voice))
        with AudioReader(source) as reader:
            sample_rate = self._ready("asr", "llm", "tts").model("tts").sample_rate
            events = run_file(reader, Cascade(self._client, CascadeOptions(ears, reply), sample_rate))
        heard = "".join(event.text for event in events if isinstance(event, Transcript))
        if not heard:
            raise InputError(f"there is no speech in {reader.name} to answer")
        ended = next(event for event in events if isinstance(event, ReplyEnded))
        if ended.error:
            raise ended.error
        return Reply(heard, ended.text, _joined(events, sample_rate))

    def _ready(self, *roles: Role) -> Client:
        for role in roles:
            if role in self._names and role not in self._client.models:
                with self._loading:
                    if role not in self._client.models and not self._client.error:
                        self._client.load(registry.locate(self._names[role], role), self._options)
        return self._client


def _joined(events: Iterable[Event], sample_rate: int) -> Audio:
    pieces = [event for event in events if isinstance(event, Audio)]
    samples = np.concatenate([EMPTY, *(piece.samples for piece in pieces)])
    return Audio(samples, sample_rate, "".join(piece.text for piece in pieces))

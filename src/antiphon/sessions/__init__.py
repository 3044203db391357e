"""The one way to open a job. The library, the server's protocols and the benchmarks all use it."""

from collections.abc import Callable

from antiphon.agent.cascade import Cascade, CascadeOptions
from antiphon.audio.format import AudioFormat
from antiphon.core.errors import InputError
from antiphon.core.inputs import ChatOptions, CodecOptions, DuplexOptions, SpeakOptions, TranscribeOptions
from antiphon.core.model import ModelInfo, Role
from antiphon.frontend.client import EngineClient
from antiphon.frontend.duplex import DuplexSession
from antiphon.frontend.media import AudioInput, CodesInput
from antiphon.frontend.session import AudioSession, Session
from antiphon.frontend.speech import SpeechSession

CASCADE: tuple[Role, ...] = ("asr", "llm", "tts")


class Sessions:
    """Each job is admitted at once or raises `BusyError`. `load` is called with a role before its model is used."""

    def __init__(self, client: EngineClient, load: Callable[[Role], None] = lambda role: None) -> None:
        self.client, self.voices, self._load = client, client.voices, load

    def model(self, role: Role, name: str | None = None) -> ModelInfo:
        """The default, if no model of the role has that name."""
        self._load(role)
        return self.client.model(role, name)

    def check_loaded(self, name: str | None, *roles: Role) -> None:
        """Refuses a name that no model of these roles has."""
        for role in roles:
            self._load(role)
        if name is not None and not self.client.catalogue.named(name, *roles):
            loaded = " or ".join(model.name for model in self.client.catalogue.of(*roles))
            raise InputError(f"the model {name!r} is not loaded for this job; use {loaded or 'another engine'}")

    def transcribe(self, options: TranscribeOptions, audio: AudioFormat) -> AudioSession:
        return AudioSession(self.client, [("asr", options)], AudioInput(audio, self.model("asr", options.model)))

    def speak(self, options: SpeakOptions, sample_rate: int | None = None) -> SpeechSession:
        """At the voice's own rate unless one is given."""
        self._load("tts")
        own_rate = self.client.model_for(options).sample_rate
        return SpeechSession(self.client, options, own_rate if sample_rate is None else sample_rate)

    def converse(self, options: CascadeOptions, audio: AudioFormat) -> Cascade:
        """Replies come at the rate of `audio`, unless their options give another."""
        for role in CASCADE:
            self._load(role)
        return Cascade(self.client, options, audio)

    def duplex(self, options: DuplexOptions, audio: AudioFormat, cancel_echo: bool = False) -> DuplexSession:
        self._load("duplex")
        return DuplexSession(self.client, options, audio, cancel_echo)

    def chat(self, options: ChatOptions) -> Session:
        self._load("llm")
        return Session(self.client, [("llm", options)])

    def encode(self, options: CodecOptions, audio: AudioFormat) -> AudioSession:
        return AudioSession(self.client, [("codec", options)], AudioInput(audio, self.model("codec")))

    def decode(self, live: bool) -> Session:
        return Session(self.client, [("codec", CodecOptions(live, codebooks=1))], CodesInput(self.model("codec")))

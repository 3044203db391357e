"""Keeps a worker process with warm models running, and maps the names that clients send onto those models."""

import logging
import re
import threading
from collections.abc import Sequence

from starlette.requests import HTTPConnection

from antiphon.core.errors import AntiphonError, BusyError
from antiphon.core.inputs import SpeakOptions
from antiphon.core.model import LoadOptions, ModelInfo, Role
from antiphon.runtime.client import Client
from antiphon.runtime.completions import Endpoint
from antiphon.runtime.registry import SHORT_NAMES, Located
from antiphon.runtime.speech import with_name
from antiphon.runtime.voices import VoiceStore
from antiphon.runtime.worker import Worker
from antiphon.server.errors import RequestError

log = logging.getLogger(__name__)

_OPENAI_MODEL = re.compile(r"whisper-1|tts-1.*|gpt-.*")
_OPENAI_VOICES = "alloy ash ballad cedar coral echo fable marin nova onyx sage shimmer verse".split()  # noqa: SIM905
_WATCH_S = 0.1


class Service:
    def __init__(
        self,
        models: Sequence[Located | Endpoint],
        options: LoadOptions,
        allow_slow: bool = False,
        voices: VoiceStore | None = None,
    ) -> None:
        self._models, self._options, self._allow_slow, self._voices = models, options, allow_slow, voices
        self._client: Client | None = None
        self._stopping = threading.Event()
        self.ready = threading.Event()

    def supervise(self) -> None:
        """Starts a worker, and a new one whenever it dies, until `stop`. Raises if the models cannot be loaded."""
        while not self._stopping.is_set():
            self._client = client = Client(Worker, self._allow_slow, self._voices)
            try:
                for located in self._models:
                    if not self._stopping.is_set():
                        client.load(located, self._options)
                self.ready.set()
                log.info("ready: %s", ", ".join(_label(source, client) for source in self._models))
                while not self._stopping.wait(_WATCH_S) and not client.error:
                    pass
                if not self._stopping.is_set():
                    log.error("%s; starting it again", client.error)
            except AntiphonError:
                if not self._stopping.is_set():
                    raise
            finally:
                self.ready.clear()
                client.close()

    def stop(self) -> None:
        self._stopping.set()
        if self._client:
            self._client.close()

    def client(self) -> Client:
        if not self.ready.is_set() or self._client is None or self._client.error:
            raise BusyError("the models are loading; try again shortly")
        return self._client


def _label(source: Located | Endpoint, client: Client) -> str:
    if isinstance(source, Endpoint):
        return f"{client.models['llm'].name} (at {source.host})"
    return f"{source.name} ({client.models[source.role].weights})"


def client_of(connection: HTTPConnection) -> Client:
    service: Service = connection.app.state.service
    return service.client()


def check_model(name: str | None, client: Client, *roles: Role) -> None:
    """Any of OpenAI's names means the loaded model. Another model's name is refused, not silently replaced."""
    loaded = [info.name for role, info in client.models.items() if role in roles]
    if name and not _OPENAI_MODEL.fullmatch(name) and _source(name) not in map(_source, loaded):
        message = f"the model {name!r} is not loaded for this route; use {' or '.join(loaded) or 'another server'}"
        raise RequestError(message, "model_not_found", "model", 404)


def _source(name: str) -> str:
    return SHORT_NAMES[name][1] if name in SHORT_NAMES else name


def with_wire_voice(options: SpeakOptions, client: Client, voice: str | dict[str, str] | None) -> SpeakOptions:
    """A saved voice may take one of OpenAI's names, since some clients allow no others."""
    model, name = client.model("tts"), voice.get("id", "") if isinstance(voice, dict) else voice
    if not (name and model.clip_rate and name in client.voices):
        name = None if name == "default" and name not in model.voices else voice_name(voice, model)
    elif options.reference:  # clients must name a voice, so the recording that they sent has the last word
        return options
    return with_name(options, client, name)


def voice_name(voice: str | dict[str, str] | None, model: ModelInfo) -> str | None:
    """OpenAI's voices all mean the model's default one."""
    name = voice.get("id", "") if isinstance(voice, dict) else voice
    name = name.removesuffix(".pt") if name else None  # PersonaPlex's clients name its presets by their files
    return None if name in _OPENAI_VOICES and name not in model.voices else name

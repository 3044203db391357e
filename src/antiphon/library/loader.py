"""Loads an engine's models in this process, each role's when it is first needed."""

import threading

from antiphon.core.model import Role
from antiphon.frontend.admission import Admission
from antiphon.frontend.client import EngineClient
from antiphon.frontend.voices import VoiceStore
from antiphon.sessions.config import EngineConfig, ModelSource
from antiphon.text.language import identifier
from antiphon.worker.host import Host


class Loader:
    def __init__(self, config: EngineConfig) -> None:
        config.check()
        self._config, self._models = config, config.models
        self._loading, self._loaded = threading.Lock(), dict[tuple[Role, str], ModelSource]()
        admission = Admission(config.allow_slow, config.max_streams)
        self.client = EngineClient(Host, admission, VoiceStore(config.voices_dir), config.catalogue())

    def load(self, *roles: Role) -> None:
        for model in (model for model in self._models if model[0] in roles and model not in self._loaded):
            with self._loading:
                if model not in self._loaded and not self.client.error:
                    self._load(*model)

    def close(self) -> None:
        with self._loading:
            self.client.close()

    def _load(self, role: Role, name: str) -> None:
        self.client.load(source := self._config.source(role, name), self._config.settings(role, name))
        if len(self.client.catalogue.languages_spoken()) > 1:
            identifier()  # now, or the first reply would hold up every stream for it
        self._loaded[role, name] = source
        if len(self._loaded) == len(self._models):
            self._config.warn_of_unused(self._loaded.values())
            self.client.catalogue.check_aliases(self.client.voices)

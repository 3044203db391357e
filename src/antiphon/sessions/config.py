"""Which models an engine runs, and how. The library's arguments, the flags and a cluster's config have these names."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from antiphon import registry
from antiphon.core.errors import InputError
from antiphon.core.model import Role
from antiphon.core.settings import KVPrecision, ModelSettings, Precision
from antiphon.frontend.endpoint.settings import ChatEndpoint, ExtraBody, endpoint_at

log = logging.getLogger(__name__)

ModelName = str | os.PathLike[str] | None
ModelSource = registry.Located | ChatEndpoint

_COMMON = ("weights", "kv", "context")
_FOR_EVERY_MODEL = (*_COMMON, "encoder_weights", "encoder_positions")


@dataclass(frozen=True, kw_only=True)
class EngineConfig:
    asr: ModelName = registry.DEFAULTS["asr"]
    llm: ModelName = registry.DEFAULTS["llm"]
    tts: ModelName = registry.DEFAULTS["tts"]
    duplex: ModelName = None
    codec: ModelName = None
    llm_model: str | None = None
    llm_api_key: str | None = field(default=None, repr=False)
    llm_timeout_s: float = ChatEndpoint.timeout_s
    llm_extra_body: ExtraBody = field(default=None, repr=False)
    device: str = "auto"
    threads: int | None = None
    # These are defaults for every model that takes them.
    weights: Precision | None = None
    context: int | None = None
    kv: KVPrecision | None = None
    encoder_weights: Precision | None = None
    encoder_positions: int = 1
    model_settings: Mapping[str, Any] | Sequence[str] = ()  # for one model: {"asr.weights": "f32"} or "asr.weights=f32"
    voices_dir: str | os.PathLike[str] | None = None
    allow_slow: bool = False
    max_streams: int | None = None

    @property
    def names(self) -> dict[Role, str]:
        """Of the roles that are not switched off."""
        chosen = {role: getattr(self, role) for role in registry.JOBS}
        return {role: os.fspath(name) for role, name in chosen.items() if name and name != "none"}

    def check(self) -> None:
        """Whatever can be refused before a download."""
        self._endpoint()
        for role in registry.JOBS:
            self.settings(role)

    def settings(self, role: Role | None = None) -> ModelSettings:
        """Without a role, those that every model gets."""
        given = self._defaults() | {name: value for (own, name), value in self._for_one_model().items() if own == role}
        common = {name: given.pop(name, None) for name in _COMMON}
        for family in registry.FAMILIES.values():
            if family.extra:
                family.extra(**{name: given[name] for name in family.extra_names if name in given})
        return ModelSettings(self.device, threads=self.threads, extra=given, **common)

    def source(self, role: Role) -> ModelSource:
        """Downloads the model if need be."""
        return (role == "llm" and self._endpoint()) or registry.locate(self.names[role], role, self.settings(role))

    def warn_of_unused(self, loaded: Iterable[ModelSource]) -> None:
        taken = {(source.role, name) for source in loaded for name in _taken_by(source)}
        unused = [f"--{name.replace('_', '-')}" for name in self._defaults() if name not in {own for _, own in taken}]
        for setting in unused + [".".join(key) for key in self._for_one_model() if key not in taken]:
            log.warning("the setting %s has no effect, since no loaded model takes it", setting)

    def _endpoint(self) -> ChatEndpoint | None:
        llm = self.names.get("llm", "")
        return endpoint_at(llm, self.llm_model, self.llm_api_key, self.llm_timeout_s, self.llm_extra_body)

    def _defaults(self) -> dict[str, Any]:
        given = {name: getattr(self, name) for name in _FOR_EVERY_MODEL}
        return {name: value for name, value in given.items() if value != getattr(EngineConfig, name)}

    def _for_one_model(self) -> dict[tuple[str, str], Any]:
        given = self.model_settings
        texts = [f"{key}={value}" for key, value in given.items()] if isinstance(given, Mapping) else given
        known = [*_COMMON, *(name for family in registry.FAMILIES.values() for name in family.extra_names)]
        parsed: dict[tuple[str, str], Any] = {}
        for key, _, value in (text.partition("=") for text in texts):
            role, _, name = key.replace("-", "_").partition(".")
            if role not in registry.JOBS or name not in known:
                raise InputError(
                    f"--model-settings takes ROLE.NAME=VALUE, with a role from {', '.join(registry.JOBS)} "
                    f"and a name from {', '.join(known)}; not {key!r}"
                )
            parsed[role, name] = int(value) if value.isdecimal() else value
        return parsed


def _taken_by(source: ModelSource) -> list[str]:
    if isinstance(source, ChatEndpoint):
        return ["context"]
    family = registry.FAMILIES[source.family]
    return [*family.settings, *family.extra_names]

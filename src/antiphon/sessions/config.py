"""Which models an engine runs, and how. The library's arguments, the flags and a cluster's config have these names."""

import json
import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from antiphon import registry
from antiphon.core.errors import InputError
from antiphon.core.model import Role
from antiphon.core.settings import KVPrecision, ModelSettings, Precision
from antiphon.frontend.catalogue import Catalogue
from antiphon.frontend.endpoint.settings import ChatEndpoint, ExtraBody, endpoint_at
from antiphon.text.pronunciations import read_pronunciations

log = logging.getLogger(__name__)

ModelName = str | os.PathLike[str] | None
ModelNames = ModelName | Sequence[str | os.PathLike[str]]
ModelSource = registry.Located | ChatEndpoint

_COMMON = ("weights", "kv", "context")
_FOR_EVERY_MODEL = (*_COMMON, "encoder_weights", "encoder_positions")
_OF_ENDPOINT = ("llm_model", "llm_api_key", "llm_timeout_s", "llm_extra_body")
_OF_SOURCE = ("source", *_OF_ENDPOINT)
_OF_FAMILIES = dict.fromkeys(name for family in registry.FAMILIES.values() for name in family.extra_names)
MODEL_KEYS = (*_COMMON, *_OF_FAMILIES, "device", "slots", *_OF_SOURCE)  # what one model can be given


@dataclass(frozen=True, kw_only=True)
class EngineConfig:
    asr: ModelNames = registry.DEFAULTS["asr"]
    llm: ModelNames = registry.DEFAULTS["llm"]
    tts: ModelNames = registry.DEFAULTS["tts"]
    duplex: ModelName = None
    codec: ModelName = None
    llm_model: str | None = None
    llm_api_key: str | None = field(default=None, repr=False)
    llm_timeout_s: float = ChatEndpoint.timeout_s
    llm_extra_body: ExtraBody = field(default=None, repr=False)
    device: str = "auto"
    gpu_memory_gb: float | None = None
    threads: int | None = None
    # These are defaults for every model that takes them.
    weights: Precision | None = None
    context: int | None = None
    kv: KVPrecision | None = None
    encoder_weights: Precision | None = None
    encoder_positions: int = 1
    # For one role or model: {"asr.weights": "f32"} or "asr.weights=f32".
    model_settings: Mapping[str, Any] | Sequence[str] = field(default=(), repr=False)
    aliases: Mapping[str, str] | Sequence[str] = ()  # of models and voices: {"nova": "af_bella"} or "nova=af_bella"
    pronunciations: str | os.PathLike[str] | Mapping[str, str] | None = None
    voices_dir: str | os.PathLike[str] | None = None
    allow_slow: bool = False
    max_streams: int | None = None

    @property
    def models(self) -> list[tuple[Role, str]]:
        """The role and name of each. A role's first is its default."""
        return [(role, name) for role in registry.JOBS for name in _names(getattr(self, role))]

    @property
    def names(self) -> dict[Role, str]:
        """The default of each role that is not switched off."""
        return {role: names[0] for role in registry.JOBS if (names := _names(getattr(self, role)))}

    def catalogue(self) -> Catalogue:
        """An empty one, for the models to be loaded into."""
        if wrong := [name for name, target in _pairs(self.aliases) if not name or not target]:
            raise InputError(f"--alias takes NAME=MODEL or NAME=VOICE, such as nova=af_bella; not {wrong[0]!r}")
        return Catalogue(dict(_pairs(self.aliases)), read_pronunciations(self.pronunciations))

    def places(self) -> list[tuple[Role, str]]:
        """The short name, hub id or folder of each model that runs here."""
        places = [(role, self._place(role, name)) for role, name in self.models]
        return [(role, place) for role, place in places if not _is_url(place)]

    def check(self) -> None:
        """Whatever can be refused before a download."""
        if crowded := [role for role in ("duplex", "codec") if len(_names(getattr(self, role))) > 1]:
            raise InputError(f"an engine has one {crowded[0]} model; only asr, llm and tts take several")
        self.catalogue()
        for role in registry.JOBS:
            self.settings(role)
        for model in self.models:
            self.settings(*model)
        self._check_endpoints()

    def settings(self, role: Role | None = None, name: str | None = None) -> ModelSettings:
        """Without a name, those of the role's default. Without a role, those that every model gets."""
        if role is None:
            return self._settings(None, "")
        model = role, name or self.names.get(role, "")
        after = self.models[self.models.index(model) + 1 :] if model in self.models else []
        later = [(self._place(*own), self._settings(*own)) for own in after if not _is_url(self._place(*own))]
        return replace(self._settings(*model), later=tuple(later))

    def source(self, role: Role, name: str | None = None) -> ModelSource:
        """Downloads the model if need be. Without a name, the role's default."""
        name = name or self.names[role]
        if role == "llm" and (endpoint := self._endpoint(name)):
            return endpoint
        return replace(registry.locate(self._place(role, name), role, self.settings(role, name)), name=name)

    def warn_of_unused(self, loaded: Iterable[ModelSource]) -> None:
        taken = {(own, key) for source in loaded for own in (source.role, source.name) for key in _taken_by(source)}
        unused = [f"--{key.replace('_', '-')}" for key in self._defaults() if key not in {own for _, own in taken}]
        given = [(own, key) for own, key in self._for_one_model() if key not in _OF_SOURCE and not _is_url(own)]
        for setting in unused + [".".join(pair) for pair in given if pair not in taken]:
            log.warning("the setting %s has no effect, since no loaded model takes it", setting)

    def _settings(self, role: Role | None, name: str) -> ModelSettings:
        own = self._own(role, name) if role else {}
        given = self._defaults() | {key: value for key, value in own.items() if key not in _OF_SOURCE}
        device, common = given.pop("device", self.device), {key: given.pop(key, None) for key in _COMMON}
        slots = given.pop("slots", self.max_streams and self.max_streams + 1)  # the spare one is for a file
        common |= {"slots": slots, "gpu_memory_gb": self.gpu_memory_gb}
        for family in registry.FAMILIES.values():
            if family.extra:
                family.extra(**{key: given[key] for key in family.extra_names if key in given})
        return ModelSettings(device, threads=self.threads, extra=given, **common)

    def _place(self, role: Role, name: str) -> str:
        return str(self._own(role, name).get("source", name))

    def _endpoint(self, name: str) -> ChatEndpoint | None:
        place, own = self._place("llm", name), self._own("llm", name)
        # With an endpoint beside it, a local model leaves the shared flags to that.
        is_bystander = not _is_url(place) and any(_is_url(self._place("llm", other)) for other in _names(self.llm))
        given: list[Any] = [own.get(key, None if is_bystander else getattr(self, key)) for key in _OF_ENDPOINT]
        endpoint = endpoint_at(place, *given)
        return endpoint and replace(endpoint, own_name=None if place == name else name)

    def _check_endpoints(self) -> None:
        endpoints = [endpoint for name in _names(self.llm) or [""] if (endpoint := self._endpoint(name))]
        if len({endpoint.name for endpoint in endpoints}) < len(endpoints):
            raise InputError("two chat endpoints have one name; give each its own llm_model, or a name with a source")
        if len({own.host for own in endpoints if self.llm_api_key and own.api_key == self.llm_api_key}) > 1:
            raise InputError("--llm-api-key would be sent to several hosts; give each endpoint its own llm_api_key")

    def _defaults(self) -> dict[str, Any]:
        given = {name: getattr(self, name) for name in _FOR_EVERY_MODEL}
        return {name: value for name, value in given.items() if value != getattr(EngineConfig, name)}

    def _own(self, role: Role, name: str) -> dict[str, Any]:
        given = self._for_one_model().items()
        return {key: value for wanted in (role, name) for (own, key), value in given if own == wanted}

    def _for_one_model(self) -> dict[tuple[str, str], Any]:
        owners = [*registry.JOBS, *(name for _, name in self.models)]
        parsed: dict[tuple[str, str], Any] = {}
        for text, value in _pairs(self.model_settings):
            own, _, key = text.rpartition(".")
            if own not in owners or (key := key.replace("-", "_")) not in MODEL_KEYS:
                raise InputError(
                    f"--model-settings takes ROLE.NAME=VALUE or MODEL.NAME=VALUE, with a role from "
                    f"{', '.join(registry.JOBS)} or a model that is given, and a name from {', '.join(MODEL_KEYS)}; "
                    f"not {text!r}"
                )
            is_number = key not in ("source", "llm_model", "llm_api_key") and re.fullmatch(r"[0-9]+(\.[0-9]+)?", value)
            parsed[own, key] = (int(value) if value.isdecimal() else float(value)) if is_number else value
        return parsed


def _names(given: ModelNames) -> list[str]:
    """A "none" switches off those before it."""
    names: list[str] = []
    for name in [given] if isinstance(given, str | os.PathLike | None) else given:
        names = [*names, os.fspath(name)] if name and name != "none" else []
    return list(dict.fromkeys(names))


def _pairs(given: Mapping[str, Any] | Sequence[str]) -> list[tuple[str, str]]:
    if isinstance(given, Mapping):
        return [(key, json.dumps(value) if isinstance(value, Mapping) else str(value)) for key, value in given.items()]
    return [text.partition("=")[::2] for text in given]


def _is_url(name: str) -> bool:
    return "://" in name


def _taken_by(source: ModelSource) -> list[str]:
    if isinstance(source, ChatEndpoint):
        return ["context"]
    family = registry.FAMILIES[source.family]
    return ["device", "slots", *family.settings, *family.extra_names]

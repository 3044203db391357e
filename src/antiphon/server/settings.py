"""What `antiphon serve` is told, but for where it listens. A cluster's config has the same names."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from antiphon import registry
from antiphon.core.errors import InputError
from antiphon.core.model import KVPrecision, LoadOptions, Precision, Role
from antiphon.frontend.admission import Admission
from antiphon.frontend.endpoint.settings import ChatEndpoint, endpoint_at
from antiphon.server.auth.access import Access
from antiphon.server.limits import Limits


class ServerSettings(BaseModel, frozen=True, extra="forbid"):
    asr: str = registry.DEFAULTS["asr"]
    llm: str = registry.DEFAULTS["llm"]
    llm_model: str | None = None
    llm_api_key: str | None = Field(default=None, repr=False)
    llm_timeout_s: float = ChatEndpoint.timeout_s
    llm_extra_body: dict[str, Any] | str | None = Field(default=None, repr=False)
    tts: str = registry.DEFAULTS["tts"]
    duplex: str = "none"
    allow_slow: bool = False
    max_streams: int | None = Field(default=None, ge=1)
    api_key: str | None = Field(default=None, repr=False)
    allow_no_key: bool = False
    allow_origin: tuple[str, ...] = ()
    limit: tuple[str, ...] = ()  # each is NAME=VALUE
    device: str = "auto"
    weights: Precision | None = None
    threads: int | None = None
    context: int | None = None
    kv: KVPrecision | None = None
    encoder_weights: Precision | None = None
    encoder_positions: int = 1
    voices_dir: Path | None = None

    def check(self) -> None:
        """Whatever can be refused before a download."""
        if self.asr == self.tts == self.duplex == "none":
            raise InputError("there is nothing to serve: give a model to --asr, --tts or --duplex")
        for build in (self.options, self.limits, self._endpoint):
            build()

    def options(self) -> LoadOptions:
        return LoadOptions(
            self.device, self.weights, self.threads, self.context, self.kv, self.encoder_weights, self.encoder_positions
        )

    def limits(self) -> Limits:
        return Limits.from_flags(self.limit)

    def access(self) -> Access:
        return Access(self.api_key, self.allow_origin, self.allow_no_key)

    def admission(self) -> Admission:
        return Admission(self.allow_slow, self.max_streams, expects_calls=True)

    def models(self) -> list[registry.Located | ChatEndpoint]:
        """Downloads them if need be."""
        names: dict[Role, str] = {"asr": self.asr, "llm": self.llm, "tts": self.tts, "duplex": self.duplex}
        return [
            (role == "llm" and self._endpoint()) or registry.locate(name, role, self.options())
            for role, name in names.items()
            if name != "none"
        ]

    def _endpoint(self) -> ChatEndpoint | None:
        return endpoint_at(self.llm, self.llm_model, self.llm_api_key, self.llm_timeout_s, self.llm_extra_body)

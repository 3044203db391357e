"""What `antiphon serve` is told, but for where it listens. A cluster's config has the same names."""

import os
from dataclasses import dataclass, field

from antiphon.core.errors import InputError
from antiphon.server.auth.access import Access
from antiphon.server.limits import Limits
from antiphon.sessions.config import EngineConfig


@dataclass(frozen=True, kw_only=True)
class ServerSettings(EngineConfig):
    api_key: str | None = field(default=None, repr=False)
    allow_no_key: bool = False
    allow_origin: tuple[str, ...] = ()
    limit: tuple[str, ...] = ()  # each is NAME=VALUE
    agent: str | os.PathLike[str] | None = None
    record: str | os.PathLike[str] | None = None
    public_url: str | None = None
    twilio_auth_token: str | None = field(default=None, repr=False)

    def check(self) -> None:
        if self.names.keys() <= {"llm"}:
            raise InputError("there is nothing to serve: give a model to --asr, --tts or --duplex")
        super().check()
        self.limits()

    def limits(self) -> Limits:
        return Limits.from_flags(self.limit)

    def access(self) -> Access:
        return Access(self.api_key, self.allow_origin, self.allow_no_key, self.public_url, self.twilio_auth_token)

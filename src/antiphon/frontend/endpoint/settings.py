"""Where a chat endpoint is, and how it is to be asked."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar
from urllib.parse import urlsplit

import httpx

from antiphon.core.errors import InputError
from antiphon.core.inputs import check_range
from antiphon.core.model import Role

ExtraBody = Mapping[str, Any] | str | None  # a string holds a JSON object

_OWN_FIELDS = {"messages", "stream", "tools"}


@dataclass(frozen=True)
class ChatEndpoint:
    role: ClassVar[Role] = "llm"

    url: str = field(repr=False)  # of the API's root
    model: str | None = None
    api_key: str | None = field(default=None, repr=False)
    timeout_s: float = 20.0  # for the first piece of a reply, and for each next one
    extra_body: Mapping[str, Any] = field(default_factory=dict, repr=False)  # None takes a field out
    own_name: str | None = None

    def __post_init__(self) -> None:
        check_range("the chat endpoint's timeout in seconds", self.timeout_s, 0.1, 3600)
        try:
            parts = urlsplit(self.url)
            is_valid = parts.scheme in ("http", "https") and parts.port != 0 and httpx.URL(self.url).host
        except (ValueError, httpx.InvalidURL):
            is_valid = False
        if not is_valid:
            raise InputError("the chat endpoint's URL is not valid; write it like http://127.0.0.1:8080/v1")
        if self.api_key and not re.fullmatch(r"[!-~]+", self.api_key):
            raise InputError("the chat endpoint's key holds spaces or characters outside ASCII; copy it again")
        if taken := _OWN_FIELDS & self.extra_body.keys():
            raise InputError(f"--llm-extra-body cannot set {min(taken)!r}, which each request to the endpoint fills in")

    @property
    def name(self) -> str:
        return self.own_name or self.model or "endpoint"

    @property
    def host(self) -> str:
        return urlsplit(self.url).netloc.rpartition("@")[2]

    @property
    def chat_url(self) -> str:
        parts = urlsplit(self.url)
        root = parts.path.rstrip("/").removesuffix("/chat/completions") if parts.path.strip("/") else "/v1"
        return parts._replace(path=f"{root}/chat/completions").geturl()

    def quoted(self, text: str, max_chars: int = 300) -> str:
        """Callers see the endpoint's words in errors, and the key is not theirs."""
        text = text.replace(self.api_key, "…") if self.api_key else text
        return " ".join(text[: 4 * max_chars].split())[:max_chars]


def endpoint_at(
    llm: str, model: str | None, api_key: str | None, timeout_s: float, extra_body: ExtraBody = None
) -> ChatEndpoint | None:
    """None if `llm` names a local model."""
    if "://" in llm:
        return ChatEndpoint(llm, model, api_key, timeout_s, _json_object(extra_body or {}))
    if model or extra_body:
        given = f"the model name {model!r}" if model else "--llm-extra-body"
        raise InputError(f"{given} is for a chat endpoint: give that endpoint's URL as --llm")
    return None


def _json_object(given: Mapping[str, Any] | str) -> dict[str, Any]:
    try:
        fields = {**(json.loads(given) if isinstance(given, str) else given)}
        return json.loads(json.dumps(fields, allow_nan=False, ensure_ascii=False).encode())
    except (ValueError, TypeError) as error:
        example = '{"reasoning_effort": "none"}'
        raise InputError(f"--llm-extra-body takes a JSON object for the endpoint, such as {example}: {error}") from None

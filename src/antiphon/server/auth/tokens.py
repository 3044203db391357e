"""Client secrets: signed and not stored, so every server with the same API key honours them."""

import base64
import hashlib
import hmac
import json
import time
import zlib
from typing import Any, NamedTuple

from antiphon.server.errors import RequestError

_PREFIX = "ek_"
MAX_CHARS = 7000  # a secret travels in a header, and a line of those may have 8,192 bytes


class Grant(NamedTuple):
    expires_at: int
    session: dict[str, Any]  # the settings that its sockets start with

    @property
    def has_expired(self) -> bool:
        return time.time() >= self.expires_at


class Signer:
    def __init__(self, api_key: str | None) -> None:
        # Slow on purpose: whoever holds a secret can test guesses of the API key against it.
        self._key = hashlib.pbkdf2_hmac("sha256", (api_key or "").encode(), b"antiphon client secret", 200_000)

    def sign(self, grant: Grant) -> str:
        body = _PREFIX + _encoded(zlib.compress(json.dumps(grant, ensure_ascii=False).encode()))
        secret = f"{body}.{self._signature(body)}"
        if len(secret) > MAX_CHARS:
            raise RequestError(
                f"these settings make a secret of {len(secret)} characters, and the limit is {MAX_CHARS}; "
                "send long instructions and tools in session.update",
                param="session",
            )
        return secret

    def read(self, secret: str) -> Grant | None:
        """None unless this key signed it."""
        body, _, signature = secret.rpartition(".")
        if not hmac.compare_digest(signature.encode(), self._signature(body).encode()):
            return None
        try:  # without an API key anyone can sign
            packed = base64.urlsafe_b64decode(body.removeprefix(_PREFIX) + "==")
            expires_at, session = json.loads(zlib.decompressobj().decompress(packed, 1 << 20))
            return Grant(int(expires_at), dict(session))
        except (ValueError, TypeError, OverflowError, RecursionError, zlib.error):
            return None

    def _signature(self, body: str) -> str:
        return _encoded(hmac.digest(self._key, body.encode(), "sha256"))


def _encoded(data: bytes) -> str:
    """In the characters that a subprotocol's name may have."""
    return base64.urlsafe_b64encode(data).decode().rstrip("=")

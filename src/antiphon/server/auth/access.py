"""Who may call: the key, and which pages."""

import contextlib
import hmac
import ipaddress
import re
from collections.abc import Iterable
from typing import Any, Literal
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection

from antiphon.core.errors import InputError
from antiphon.server.auth import twilio
from antiphon.server.auth.tokens import Signer
from antiphon.server.errors import RequestError

_BROWSER_KEY = "openai-insecure-api-key."  # a subprotocol, since a page cannot set a socket's headers
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


class Access:
    def __init__(
        self,
        api_key: str | None = None,
        origins: Iterable[str] = (),
        allow_no_key: bool = False,
        public_url: str | None = None,
        twilio_auth_token: str | None = None,
    ) -> None:
        if api_key == "":
            raise InputError("--api-key is empty: give a key, or leave the flag out")
        if twilio_auth_token == "":
            raise InputError("--twilio-auth-token is empty: give the token, or leave the flag out")
        self._public_url, self._twilio_auth_token = public_url and _base_url(public_url), twilio_auth_token
        self.takes_signatures = twilio_auth_token is not None
        self._api_key, self.signer = api_key, Signer(api_key)
        self.origins = [_origin(origin) for origin in origins]
        self._is_local = api_key is None and not allow_no_key  # only this machine's own users are trusted

    def check_address(self, address: str | None) -> None:
        """None stands for a cluster's."""
        if self._is_local and not (address and ipaddress.ip_address(address).is_loopback):
            raise InputError(
                f"other machines could reach {address or 'the cluster'}, and there is no key: set --api-key, "
                "or pass --allow-no-key if something else guards this server"
            )

    def check(self, connection: HTTPConnection, takes_secret: bool, key_in_query: str) -> dict[str, Any]:
        """Returns the settings that a client secret holds."""
        offered, grant = _offered_keys(connection, key_in_query), None
        if takes_secret:
            grant = next(filter(None, map(self.signer.read, offered)), None)
        if not (grant and self._api_key):  # whoever has the key made the secret for a page of their own
            self._check_page(connection)
        if grant and grant.has_expired:
            raise _unauthorised("the client secret has expired; ask for a new one")
        if grant:
            return grant.session
        if self._api_key and not any(hmac.compare_digest(key.encode(), self._api_key.encode()) for key in offered):
            raise _unauthorised("the API key is missing or wrong")
        return {}

    def check_signature(self, connection: HTTPConnection, form: bytes) -> None:
        """A request without one needs the key."""
        if self._api_key and twilio.HEADER not in connection.headers:
            self.check(connection, False, "")
            return
        query = connection.scope["query_string"].decode("latin-1")
        url = self.public_url(connection, "http" if connection.scope["type"] == "http" else "ws") + f"?{query}" * bool(
            query
        )
        with contextlib.suppress(ValueError):  # from a Host header that is no address
            if twilio.is_signed(self._twilio_auth_token or "", url, form, connection.headers):
                return
        cause = f"Twilio's signature is missing or wrong for {url}; if that is not the public address, set --public-url"
        raise RequestError(cause, "invalid_signature", status=403)

    def public_url(self, connection: HTTPConnection, scheme: Literal["http", "ws"]) -> str:
        """Of this route, as the world sees it. The scheme gains an s if the connection came over TLS."""
        is_secure = connection.scope["scheme"] in ("https", "wss")
        base = self._public_url or f"http{'s' * is_secure}://{connection.headers.get('host', '')}"
        return scheme + base.removeprefix("http") + connection.scope["path"]

    def _check_page(self, connection: HTTPConnection) -> None:
        if "*" in self.origins:
            return
        host, origin = connection.headers.get("host", "").lower(), connection.headers.get("origin")
        # A stranger's page can point its own name at loopback. It then counts as ours, and its GETs carry no Origin.
        if self._is_local and not self._is_our_name(_hostname(host)):
            cause = f"this server has no key and does not know the name {host!r}; behind a proxy, pass --allow-origin"
            raise RequestError(f"{cause} with the public address", "host_not_allowed", status=403)
        if origin is not None and origin not in self.origins and origin.partition("://")[2] != host:
            cause = f"pages from {origin} may not use this server unless it is started with --allow-origin for them"
            raise RequestError(cause, "origin_not_allowed", status=403)

    def _is_our_name(self, name: str) -> bool:
        try:
            ipaddress.ip_address(name)
        except ValueError:
            allowed = (urlsplit(origin).hostname for origin in self.origins)
            return name in ("", "localhost", *allowed) or name.endswith(".localhost")
        return True


def _hostname(host: str) -> str:
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]


def _origin(given: str) -> str:
    """As a browser spells it."""
    try:
        url = urlsplit(given.lower())
        if given == "*" or (url.scheme and url.hostname and url.path in ("", "/") and "*" not in given):
            return (
                url.path
                if given == "*"
                else f"{url.scheme}://{url.netloc}".removesuffix(_DEFAULT_PORTS.get(url.scheme, ""))
            )
    except ValueError:
        pass
    raise InputError(f"--allow-origin takes a scheme and a host, such as https://example.org, or *; not {given!r}")


def _base_url(given: str) -> str:
    if not re.fullmatch(r"https?://[^/?#\s]+(/[^?#\s]*)?", given):
        raise InputError(f"--public-url takes an address such as https://speech.example.org, not {given!r}")
    return given.rstrip("/")


def _unauthorised(cause: str) -> RequestError:
    return RequestError(cause, "invalid_api_key", status=401)


def _offered_keys(connection: HTTPConnection, key_in_query: str) -> list[str]:
    scheme, _, token = connection.headers.get("authorization", "").partition(" ")
    offered = [token.strip()] if scheme.lower() == "bearer" else []
    if key_in_query:
        offered += connection.query_params.getlist(key_in_query)
    protocols = connection.scope.get("subprotocols", ())
    return offered + [name.removeprefix(_BROWSER_KEY) for name in protocols if name.startswith(_BROWSER_KEY)]

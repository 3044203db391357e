"""Twilio sends no key. It signs the URL and the form of each request with the account's auth token."""

import base64
import hmac
from urllib.parse import parse_qsl, urlsplit

from starlette.datastructures import Headers

HEADER = "x-twilio-signature"


def is_signed(auth_token: str, url: str, form: bytes, headers: Headers) -> bool:
    """`url` is the public one. Twilio may sign it with or without its port, and a socket's with a final slash."""
    parts = urlsplit(url)
    host = parts.netloc.removesuffix(f":{parts.port}")
    netlocs = host, f"{host}:{parts.port or (443 if parts.scheme in ('https', 'wss') else 80)}"
    urls = [parts._replace(netloc=own, path=parts.path + end).geturl() for own in netlocs for end in ("", "/")]
    pairs = sorted(set(parse_qsl(form.decode(errors="replace"), keep_blank_values=True)))
    fields, offered = "".join(name + value for name, value in pairs), headers.get(HEADER, "").encode()
    digest = "sha256" if "HMAC_SHA256" in headers.get("x-twilio-webhooks-signature-settings", "").upper() else "sha1"
    signatures = (hmac.digest(auth_token.encode(), (own + fields).encode(), digest) for own in urls)
    return any(hmac.compare_digest(base64.b64encode(signature), offered) for signature in signatures)

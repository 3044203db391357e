"""The one id of a request or a call: the client is told it, log lines carry it, and the chat endpoint is sent it."""

import contextlib
import re
import secrets
from collections.abc import Iterator
from contextvars import ContextVar

HEADER = "X-Request-Id"

_USABLE = re.compile(r"[A-Za-z0-9_.:/+=@-]{1,128}")  # nothing that could break a log line or a header

request_id: ContextVar[str] = ContextVar("request_id", default="")
_is_given: ContextVar[bool] = ContextVar("is_given", default=False)


@contextlib.contextmanager
def identified(prefix: str = "req", given: str = "") -> Iterator[None]:
    """By the client's own id, if that is usable."""
    is_given = bool(_USABLE.fullmatch(given))
    before = request_id.set(given if is_given else f"{prefix}_{secrets.token_hex(10)}"), _is_given.set(is_given)
    try:
        yield
    finally:
        request_id.reset(before[0])
        _is_given.reset(before[1])


def adopt(call_id: str) -> None:
    """A request that opens a call goes by the call's id from then on, unless the client gave it one."""
    if not _is_given.get():
        request_id.set(call_id)

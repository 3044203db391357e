"""The one id of a request or a call: the client is told it, log lines carry it, and the chat endpoint is sent it."""

from contextvars import ContextVar

HEADER = "X-Request-Id"

request_id: ContextVar[str] = ContextVar("request_id", default="")

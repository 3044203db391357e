"""Errors in OpenAI's shape."""

from typing import Any

from fastapi.responses import JSONResponse
from pydantic import ValidationError

from antiphon.core.errors import AntiphonError, BusyError, InputError

_MAX_MESSAGE_CHARS = 1000  # messages quote what the client sent


class RequestError(InputError):
    def __init__(self, message: str, code: str = "invalid_value", param: str | None = None, status: int = 400) -> None:
        super().__init__(message)
        self.code, self.param, self.status = code, param, status


def from_validation(error: ValidationError) -> RequestError:
    first = error.errors(include_url=False)[0]
    param = ".".join(str(part) for part in first["loc"] if "[" not in str(part))
    code = "missing_required_parameter" if first["type"] == "missing" else "invalid_value"
    message = first["msg"].removeprefix("Value error, ")
    return RequestError(f"{param}: {message}" if param else message, code, param or None)


def describe(error: AntiphonError) -> dict[str, Any]:
    message = str(error)[:_MAX_MESSAGE_CHARS].encode(errors="replace").decode()
    if isinstance(error, InputError):
        code, param = (error.code, error.param) if isinstance(error, RequestError) else ("invalid_value", None)
        return {"message": message, "type": "invalid_request_error", "param": param, "code": code}
    code = "server_busy" if isinstance(error, BusyError) else "model_error"
    return {"message": message, "type": "server_error", "param": None, "code": code}


def error_response(error: AntiphonError) -> JSONResponse:
    if isinstance(error, BusyError):
        return JSONResponse({"error": describe(error)}, 503, {"Retry-After": "1"})
    status = error.status if isinstance(error, RequestError) else 400 if isinstance(error, InputError) else 500
    return JSONResponse({"error": describe(error)}, status)

"""Writes the OpenAPI document from the table of routes."""

import functools
import re
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

from pydantic import TypeAdapter

from antiphon.core.request_id import HEADER
from antiphon.server.openapi import answers
from antiphon.server.openapi.operations import JSON, OPERATIONS, Content, Operation
from antiphon.server.protocol import Json, Route
from antiphon.server.routes import HEALTH, ROUTES

_ERRORS = (400, 401, 403, 408, 413, 500, 503)
_TEXT = {"type": "string"}
_ABOUT = (
    "These routes follow OpenAI's audio API. They need the key only if the server was started with one. "
    "The WebSockets are described in the manual."
)


@functools.cache
def describe() -> Json:
    schemas: Json = {}
    paths: Json = {}
    for route in ROUTES:
        if route.method != "WebSocket" and (route.credentials != "none" or route is HEALTH):  # the rest are pages
            path = route.path.replace(":path", "")
            operation = _operation(route, path, OPERATIONS[f"{route.method} {path}"], schemas)
            paths.setdefault(path, {})[route.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "Antiphon", "version": version("antiphon"), "description": _ABOUT},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
    }


def _operation(route: Route, path: str, operation: Operation, schemas: Json) -> Json:
    def response(status: int, content: Content) -> Json:
        described = {"description": HTTPStatus(status).phrase, "headers": {HEADER: {"required": True, "schema": _TEXT}}}
        return described | ({"content": _content(content, schemas)} if content else {})

    errors: dict[int, Content] = {status: {JSON: answers.Error} for status in sorted((*_ERRORS, *operation.errors))}
    outcomes = {operation.status: operation.gives} | ({503: operation.gives} if route is HEALTH else errors)
    in_path = {"in": "path", "required": True, "schema": _TEXT | {"minLength": 1}}
    described = {
        "operationId": "_".join(re.findall(r"[a-z_]+", f"{route.method.lower()} {path.removeprefix('/v1')}")),
        "summary": route.purpose,
        "security": [] if route.credentials == "none" else [{"key": []}],
        "parameters": [
            *({"name": name, **in_path} for name in re.findall(r"{(\w+)}", path)),
            *({"name": name, "in": "query", "schema": _TEXT} for name in operation.query),
        ],
        "responses": {str(status): response(status, content) for status, content in outcomes.items()},
    }
    if operation.takes:
        described["requestBody"] = {"required": operation.needs_body, "content": _content(operation.takes, schemas)}
    return described


def _content(content: Content, schemas: Json) -> Json:
    """Adds the named types to `schemas`."""

    def schema(kind: Any) -> Json:
        own = TypeAdapter(kind).json_schema(ref_template="#/components/schemas/{model}")
        schemas.update(own.pop("$defs", {}))
        return own

    return {media_type: {"schema": schema(kind)} for media_type, kind in content.items()}

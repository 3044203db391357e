"""GET /openapi.json, which describes the HTTP routes, and /docs, which shows it. Neither holds a secret."""

from importlib.resources import files

from fastapi import HTTPException, Response
from fastapi.responses import HTMLResponse

from antiphon.server.protocol import Json

_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>Antiphon's HTTP routes</title><link rel="icon" href="static/icon.svg">
<link rel="stylesheet" href="docs/swagger-ui.css"><div id="routes"></div>
<script src="docs/swagger-ui-bundle.js"></script><script src="docs/start.js"></script></html>"""
_START = 'SwaggerUIBundle({url: "openapi.json", dom_id: "#routes", validatorUrl: null});'
_POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; media-src 'self' blob:; "
    "base-uri 'none'; frame-ancestors 'none'"
)
_SWAGGER = {"swagger-ui.css": "text/css", "swagger-ui-bundle.js": "text/javascript"}


def document() -> Json:
    from antiphon.server.openapi.describe import describe  # it reads the table that holds this route

    return describe()


def page() -> Response:
    return HTMLResponse(_PAGE, headers={"Content-Security-Policy": _POLICY})


def static(name: str) -> Response:
    if name == "start.js":
        return Response(_START, media_type="text/javascript")
    if name not in _SWAGGER:
        raise HTTPException(404)
    return Response((files("fastapi_offline") / "static" / name).read_bytes(), media_type=_SWAGGER[name])

"""GET / and /static/*: the page to talk, transcribe and speak in. It holds no secret, and asks for the key itself."""

from pathlib import Path

from fastapi import HTTPException, Response

# Not `mimetypes`: it obeys Windows' registry, where .js may be plain text, and a browser then refuses the modules.
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FILES = {path.name: path for path in (Path(__file__).parent / "static").iterdir() if path.suffix in _MEDIA_TYPES}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; media-src blob:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def index() -> Response:
    return static("index.html")


def static(name: str) -> Response:
    if (path := _FILES.get(name)) is None:
        raise HTTPException(404)
    return Response(path.read_bytes(), media_type=_MEDIA_TYPES[path.suffix], headers=_HEADERS)

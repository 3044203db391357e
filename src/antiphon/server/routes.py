"""Every route. The server, its guard, the cluster's proxy and router, and the manual all read this table."""

from functools import partial
from typing import Any

from starlette.requests import HTTPConnection
from starlette.routing import compile_path

from antiphon.frontend.voices import MAX_CLIP_BYTES
from antiphon.server import openapi, page, status
from antiphon.server.limits import Limits
from antiphon.server.lines import media_streams, providers, webrtc
from antiphon.server.page import subtitles
from antiphon.server.protocol import Route
from antiphon.server.protocols import moshi
from antiphon.server.protocols.openai import calls, client_secrets, live, models, speech, transcriptions
from antiphon.server.protocols.openai.realtime import dialects
from antiphon.server.protocols.vllm import duplex, speech_stream, transcription, voices

_INLINE_CLIP_BYTES = 15 << 20


def _with_clip(clip_bytes: int, limits: Limits) -> int:
    return limits.json_bytes + min(clip_bytes, limits.upload_bytes)


_socket = partial(Route, "WebSocket")
_upload = partial(Route, "POST", jobs=("transcription",), body_bytes=lambda limits: limits.upload_bytes)
_duplex = partial(_socket, serve=duplex.start, jobs=("duplex",), format_error=duplex.format_error)
_realtime = partial(
    _socket,
    "/v1/realtime",
    dialects.start,
    credentials="key or client secret",
    dialects={transcription.is_opening: transcription.format_error},
    uses_voices=True,
)


def _phone(provider: providers.Provider, **access: Any) -> tuple[Route, Route]:
    path, name = f"/v1/phone/{provider.name}", provider.name.title()
    row = partial(Route, path=path, jobs=("duplex", "conversation"), uses_voices=True, **access)
    webhook = row(method="POST", serve=media_streams.webhook_of(provider), purpose=f"Tells {name} where to send a call")
    return webhook, row(
        method="WebSocket",
        serve=media_streams.socket_of(provider),
        purpose=f"Holds a telephone call ({name})",
        format_error=media_streams.no_error_message,
        can_resume=False,
    )


# fmt: off
HEALTH = Route("GET", "/health", status.health, "Whether the server is ready", credentials="none")
ROUTES = (
    _upload("/v1/audio/transcriptions", transcriptions.transcribe, "Transcribes a file"),
    _upload("/v1/audio/translations", transcriptions.translate, "Translates a file into English text"),
    Route("POST", "/v1/audio/subtitles", subtitles.render, "Writes a corrected transcript as subtitles",
          body_bytes=lambda limits: min(subtitles.MAX_BYTES, limits.upload_bytes)),
    Route("POST", "/v1/audio/speech", speech.speak, "Speaks a text", ("speech",),
          body_bytes=partial(_with_clip, _INLINE_CLIP_BYTES), uses_voices=True),
    _socket("/v1/audio/speech/stream", speech_stream.start, "Speaks text as it arrives (vLLM-Omni)", ("speech",),
            format_error=speech_stream.format_error, uses_voices=True),
    Route("GET", "/v1/audio/voices", voices.list_voices, "Lists the voices", uses_voices=True),
    Route("POST", "/v1/audio/voices", voices.add_voice, "Saves a voice",
          body_bytes=partial(_with_clip, MAX_CLIP_BYTES), uses_voices=True),
    Route("DELETE", "/v1/audio/voices/{name:path}", voices.delete_voice, "Deletes a saved voice", uses_voices=True),
    _socket("/v1/realtime", calls.join, "Watches and steers a call", when={"call_id": ()}),
    _duplex("/v1/realtime", purpose="The same as `/v1/duplex`", when={"duplex": ("1", "true")}),
    _realtime("Transcribes live (OpenAI Realtime)", ("transcription",), when={"intent": ("transcription",)}),
    _realtime("Holds a conversation (OpenAI Realtime), or transcribes (vLLM)", ("conversation", "transcription")),
    Route("POST", "/v1/realtime/client_secrets", client_secrets.create, "Makes a client secret", uses_voices=True),
    Route("POST", webrtc.PATH, webrtc.create, "Holds a conversation over WebRTC (OpenAI Realtime)",
          credentials="key or client secret"),
    Route("GET", webrtc.PATH, calls.list_calls, "Lists the open calls"),
    Route("POST", f"{webrtc.PATH}/{{call_id}}/hangup", calls.hang_up, "Ends a call"),
    *_phone(providers.TWILIO, credentials="key or signature"),
    *_phone(providers.TELNYX, key_in_query="key"),
    *_phone(providers.PLIVO, key_in_query="key"),
    _socket("/v1/live/sessions", live.start, "Holds a conversation (OpenAI Live)", ("duplex", "conversation"),
            format_error=live.format_error, uses_voices=True),
    _duplex("/v1/duplex", purpose="Holds a duplex call (vLLM-Omni)"),
    _socket("/api/chat", moshi.start, "Holds a duplex call (Moshi and PersonaPlex)", ("duplex",),
            format_error=moshi.format_error, is_binary=True, can_resume=False, key_in_query="worker_auth_id"),
    Route("GET", "/v1/models", models.list_models, "Lists the loaded models"),
    Route("GET", "/v1/models/{name:path}", models.describe_model, "Describes a loaded model"),
    HEALTH,
    Route("GET", "/metrics", status.metrics, "Prometheus metrics"),
    Route("GET", "/openapi.json", openapi.document, "Describes the HTTP routes", credentials="none"),
    Route("GET", "/docs", openapi.page, "Shows that description", credentials="none"),
    Route("GET", "/docs/{name}", openapi.static, "That page's files", credentials="none"),
    Route("GET", "/", page.index, "The page to try it in", credentials="none"),
    Route("GET", "/static/{name}", page.static, "The page's files", credentials="none"),
)
# fmt: on
_PATTERNS = [(compile_path(route.path)[0], route) for route in ROUTES]


def methods_of(route: Route) -> list[str]:
    return [route.method, *(["HEAD"] if route.serve in (page.index, page.static) else [])]


def route_of(connection: HTTPConnection) -> Route | None:
    scope, query = connection.scope, connection.query_params
    for pattern, route in _PATTERNS:
        is_here = pattern.fullmatch(scope["path"]) and scope.get("method", "WebSocket") in methods_of(route)
        if is_here and all(
            query.get(name) in values if values else name in query for name, values in route.when.items()
        ):
            return route
    return None

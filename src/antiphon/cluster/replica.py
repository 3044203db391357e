"""The single machine's server and engine, behind Ray's proxy in place of a socket of its own."""

import asyncio
import contextlib
import contextvars
import warnings
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from ray import serve
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from antiphon.cluster import relay
from antiphon.cluster.head_store import SHARE_EVERY_S, MirroredVoices, SharedMetrics
from antiphon.cluster.intake import Intake
from antiphon.cluster.scaling import FULLNESS
from antiphon.core.errors import AudioWarning, BusyError, ModelError
from antiphon.core.logs import set_up_log
from antiphon.server.app import create_app
from antiphon.server.routes import route_of
from antiphon.server.service import Service
from antiphon.server.settings import ServerSettings

_COPY_S = 60


class Replica:
    async def __init__(self, settings: ServerSettings, head_store: Any, log_level: str | None) -> None:  # type: ignore[misc]
        """Ray counts it as running once this returns, so an update retires no replica before its successor is warm."""
        set_up_log(log_level)
        warnings.simplefilter("ignore", AudioWarning)  # the client is told, in a header
        name = serve.get_replica_context().replica_id.unique_id
        self._voices, self._metrics = MirroredVoices(head_store), SharedMetrics(head_store, name)
        self._service = await asyncio.to_thread(Service, settings, self._voices, self._metrics, name, relay.CORES)
        self._server = create_app(self._service, settings.access(), name)
        self._requests = 0
        self._supervising = ThreadPoolExecutor(1, "antiphon-supervisor").submit(self._service.supervise)
        while not self._service.ready.is_set():
            await self.check_health()
            await asyncio.sleep(0.05)
        self._clones = any(model.clip_rate for model in self._service.sessions().client.models.values())
        self._sharing = asyncio.create_task(self._share(), context=contextvars.Context())

    def __serve_build_asgi_app__(self) -> ASGIApp:
        async def app(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] == "lifespan":
                return await self._server(scope, receive, send)
            await self._handle(scope, receive, send)

        return app

    async def record_routing_stats(self) -> dict[str, Any]:
        with contextlib.suppress(BusyError):
            return {"room": self._service.room(), "requests": self._requests}
        return {"room": {}, "requests": self._requests}

    async def record_autoscaling_stats(self) -> dict[str, float]:
        with contextlib.suppress(BusyError):
            room, capacity = self._service.room(), self._service.capacity
            return {FULLNESS: max((1 - room[job] / most for job, most in capacity.items() if most), default=0.0)}
        return {FULLNESS: 1.0}

    async def check_health(self) -> None:
        """A worker that dies or hangs is the service's to replace."""
        if self._supervising.done():
            raise self._supervising.exception() or ModelError("the engine has stopped")

    def __del__(self) -> None:
        if hasattr(self, "_service"):
            self._service.stop()

    async def _handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._clones and (route := route_of(HTTPConnection(scope))) and route.uses_voices:
            await self._voices.refresh()
        if scope["type"] == "websocket":
            return await relay.run_relayed(self._serve, scope, receive, send, self._service.limits.idle_s)
        await self._serve(scope, receive, send)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A request is counted only from here, since the router takes it that the room reported allows for it."""
        self._requests += 1
        try:
            if scope["type"] == "websocket":
                await Intake(scope, receive, send, self._service.limits).run(self._server)
            else:
                await self._server(scope, receive, send)
        finally:
            self._requests -= 1

    async def _share(self) -> None:
        """The voices too, for calls that are under way when one is saved."""
        while True:
            await self._metrics.share()
            if self._clones:
                await self._voices.refresh(_COPY_S)
            await asyncio.sleep(SHARE_EVERY_S)

"""Antiphon on Ray Serve. A config names `app` and `middlewares`; everything else here is internal."""

from collections.abc import Mapping
from typing import Any


def app(args: Mapping[str, Any]) -> Any:
    """The application for `serve deploy` and KubeRay. `args` are the flags of `antiphon serve`, with underscores."""
    from antiphon.cluster.application import from_config

    return from_config(args)


def middlewares() -> list[Any]:
    """For Ray's proxies: they tell a caller, in its own protocol, that there is no replica or that its own has died."""
    from starlette.middleware import Middleware

    from antiphon.cluster.proxy import ProxyErrors

    return [Middleware(ProxyErrors)]

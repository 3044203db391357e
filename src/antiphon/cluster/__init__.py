"""Antiphon on Ray Serve. A config names `app` and `middlewares`; everything else here is internal."""

import os
from collections.abc import Mapping
from typing import Any


def app(args: Mapping[str, Any]) -> Any:
    """The application for `serve deploy` and KubeRay. `args` are the flags of `antiphon serve`, with underscores."""
    from antiphon.cluster.application import from_config

    return from_config(args)


def middlewares() -> list[Any]:
    """For Ray's proxies: they relay a call's audio, and tell the caller if there is no replica or its own has died."""
    from ray.util import get_node_ip_address
    from starlette.middleware import Middleware

    from antiphon.cluster.proxy import ProxyErrors

    is_encrypted = os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true")  # which the relay is not
    return [Middleware(ProxyErrors, relay_host=None if is_encrypted else get_node_ip_address())]

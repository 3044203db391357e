"""Antiphon on Ray Serve. A config names `antiphon.cluster:app`; everything else here is internal."""

from collections.abc import Mapping
from typing import Any


def app(args: Mapping[str, Any]) -> Any:
    """The application for `serve deploy` and KubeRay. `args` are the flags of `antiphon serve`, with underscores."""
    from antiphon.cluster.application import from_config

    return from_config(args)

"""A server's log. Every line has the time, the level and the id of the request that it is about."""

import json
import logging
import os
from datetime import UTC, datetime
from typing import Literal

from antiphon.core.request_id import request_id

Level = Literal["debug", "info", "warning", "error"]
LEVEL_VARIABLE = "ANTIPHON_LOG_LEVEL"


class _Formatter(logging.Formatter):
    """A record whose message is a dict becomes a JSON object."""

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level = record.levelname.lower()
        if isinstance(record.msg, dict):
            return json.dumps({"time": time, "level": level, "id": request_id.get() or None, **record.msg})
        start = f"{time} {level} {request_id.get() or '-'}"
        return "\n".join(f"{start} {line}" for line in super().format(record).splitlines())


def set_up_log(level: str | None = None) -> None:
    """The processes that this one starts take the same level."""
    level = os.environ[LEVEL_VARIABLE] = level or os.environ.get(LEVEL_VARIABLE, "info")
    number = logging.getLevelNamesMapping().get(level.upper(), logging.INFO)
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    # Other packages stay at warnings, since their debug lines hold what callers said, and their keys.
    logging.basicConfig(level=max(number, logging.WARNING), handlers=[handler], force=True)
    logging.getLogger("antiphon").setLevel(number)
    logging.captureWarnings(True)

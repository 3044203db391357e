"""Where Antiphon keeps what it can make or fetch again."""

import os
from pathlib import Path

CACHE_VARIABLE = "ANTIPHON_CACHE_DIR"
TURN_MODEL_VARIABLE = "ANTIPHON_TURN_MODEL"


def cache_folder() -> Path:
    """The value "none" turns off only the cache of weights, since a download has to go somewhere."""
    given = os.environ.get(CACHE_VARIABLE)
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "antiphon")
    return Path(os.path.expanduser(given if given and given != "none" else usual))  # noqa: PTH111 (HOME may be unset)

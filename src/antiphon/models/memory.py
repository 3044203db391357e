"""How much memory is left for a model, a container's limit included."""

from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")
_LIMITS = [  # (folder, limit, the line of memory.stat that counts what cannot be reclaimed)
    (_CGROUP, "memory.max", "anon"),
    (_CGROUP / "memory", "memory.limit_in_bytes", "total_rss"),
]


def free_bytes() -> int:
    free: int = psutil.virtual_memory().available
    for folder, limit, held in _LIMITS:
        try:
            counts = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
            free = min(free, int((folder / limit).read_text()) - int(counts[held]))
        except (OSError, ValueError, KeyError):  # no such cgroup, or "max"
            continue
    return free

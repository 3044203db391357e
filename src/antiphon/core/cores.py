"""How much of the machine is ours."""

import os
from pathlib import Path


def usable_cores() -> int:
    """The cores that this process may use, a container's CPU quota included."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        quota_us, period_us = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return max(1, min(cores, round(int(quota_us) / int(period_us))))
    except (OSError, ValueError):  # no cgroup, or "max"
        return cores

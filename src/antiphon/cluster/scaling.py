"""Ray's autoscaling hook: calls against capacity."""

from typing import Any

FULLNESS = "fullness"  # the share of a replica's capacity that is taken
_TARGET = 0.7  # the rest takes the calls that come while a new replica loads


def replicas_wanted(context: Any) -> tuple[float, dict[str, Any]]:
    """Ray rounds it up, and applies the delays and the bounds."""
    reported = (context.aggregated_metrics or {}).get(FULLNESS, {})
    running = [reported[replica] for replica in context.running_replicas if replica in reported]
    return (sum(running) / _TARGET if running else context.target_num_replicas), {}

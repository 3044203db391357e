"""How long the command takes to answer, and a model to load with the weight cache empty and then filled."""

import subprocess
import sys
import time

from antiphon.bench import lockstep
from antiphon.bench.harness import Figures, Plan, peak_rss_bytes
from antiphon.bench.synthetic import own_weight_cache


def run(plan: Plan) -> Figures:
    started, command = time.perf_counter(), [sys.executable, "-X", "importtime", "-m", "antiphon", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    figures: Figures = {
        "help_s": round(time.perf_counter() - started, 2),
        "help_imports_torch": "yes" if " torch\n" in imports else "no",
    }
    with own_weight_cache():
        figures |= lockstep.load(plan)[1]
    return figures | {"peak_rss_bytes": peak_rss_bytes()}

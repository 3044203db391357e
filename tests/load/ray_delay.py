"""The delay that Ray adds to a frame. The plain server and one replica take turns, with a model that only echoes."""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from support.isolation import is_isolated, isolated, obstacle
from support.server import Server

from antiphon.bench.engine import round_trips_ms
from antiphon.bench.harness import percentile
from antiphon.models.echo.model import write_checkpoint


def main(counts):
    with tempfile.TemporaryDirectory() as folder:
        flags = "--duplex", write_checkpoint(Path(folder)), "--asr", "none", "--llm", "none", "--tts", "none"
        with Server(*flags) as plain, Server(*flags, "--replicas", 1, may_complain=True) as ray:
            servers = {"plain": plain, "Ray": ray}
            for count in counts:
                delays_ms, busy_s = {name: [] for name in servers}, dict.fromkeys(servers, 0.0)
                for name, server in [*servers.items()] * 3:
                    busy_s[name] -= cpu_s(server)
                    delays_ms[name] += round_trips_ms(server.socket_url(""), count, frames=50)
                    busy_s[name] += cpu_s(server)
                for name, own in delays_ms.items():
                    cores = busy_s[name] / (3 * 60 * 0.08)  # each turn has ten more frames, to warm up
                    print(
                        f"{count} calls, {name}: round trip {percentile(own, 50):.1f} ms, 99th percentile "
                        f"{percentile(own, 99):.1f} ms; all its processes took {cores:.2f} cores"
                    )


def cpu_s(server):
    return sum(sum(process.cpu_times()[:2]) for process in server.processes() if process.is_running())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, nargs="+", default=[1, 16])
    arguments = parser.parse_args()
    if not is_isolated():
        if reason := obstacle():
            sys.exit(reason)
        os.execvp("unshare", isolated(sys.executable, *sys.argv))
    main(arguments.calls)

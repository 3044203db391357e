"""What Ray adds to a call, in delay and in cores. The plain server and one replica take turns, and only echo."""

import argparse
import os
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from support.isolation import is_isolated, isolated, obstacle
from support.server import Server

from antiphon.bench.engine import round_trips_ms
from antiphon.bench.harness import percentile
from antiphon.models.echo.model import FRAME_S, write_checkpoint

TURNS, FRAMES, IDLE_S = 2, 60, 3


def main(counts, packets, compression):
    def call(count, server):
        return round_trips_ms(server.socket_url(""), count, packets, FRAMES, compression)

    with tempfile.TemporaryDirectory() as folder:
        flags = "--duplex", write_checkpoint(Path(folder)), "--asr", "none", "--llm", "none", "--tts", "none"
        with Server(*flags) as plain, Server(*flags, "--replicas", 1, may_complain=True) as ray:
            _, idle = in_turns([plain, ray], lambda _: time.sleep(IDLE_S) or [])
            print(f"no calls: {idle[plain]:.2f} cores plain, {idle[ray]:.2f} through Ray")
            for count in counts:
                delays_ms, cores = in_turns([plain, ray], partial(call, count))
                for name, server in (("plain", plain), ("Ray", ray)):
                    median, worst = (percentile(delays_ms[server], share) for share in (50, 99))
                    print(
                        f"{count} calls, {name}: round trip {median:.1f} ms, 99th percentile {worst:.1f} ms; "
                        f"all its processes took {cores[server]:.2f} cores"
                    )
                added = (cores[ray] - idle[ray]) - (cores[plain] - idle[plain])
                is_behind = percentile(delays_ms[ray], 50) > 1000 * FRAME_S
                note = "; it fell behind, so it needs more" if is_behind else ""
                print(f"{count} calls: Ray takes {added / count:.4f} cores for each{note}")


def in_turns(servers, work):
    """By server, all that `work` returned, and the cores that the server took meanwhile."""
    results = {server: [] for server in servers}
    busy_s, passed_s = dict.fromkeys(servers, 0.0), dict.fromkeys(servers, 0.0)
    for server in servers * TURNS:
        before_s, started = cpu_s(server), time.monotonic()
        results[server] += work(server)
        passed_s[server] += time.monotonic() - started
        busy_s[server] += cpu_s(server) - before_s
    return results, {server: busy_s[server] / passed_s[server] for server in servers}


def cpu_s(server):
    return sum(sum(process.cpu_times()[:2]) for process in server.processes() if process.is_running())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--packets", type=int, default=1, help="in which each 80 ms frame is sent")
    parser.add_argument("--deflate", action="store_true", help="offer compression, as browsers do; only Ray takes it")
    arguments = parser.parse_args()
    if not is_isolated():
        if reason := obstacle():
            sys.exit(reason)
        os.execvp("unshare", isolated(sys.executable, *sys.argv))
    main(arguments.calls, arguments.packets, "deflate" if arguments.deflate else None)

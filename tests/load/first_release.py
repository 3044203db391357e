"""Voxtral at full size beside the first release, on a file and live: make load-first-release

Each has a process of its own with the same random checkpoint, and they take turns. The release guesses no blanks, so
its time does not depend on its tokens. The present code replays those of speech.
"""

import argparse
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from antiphon.bench import voxtral
from antiphon.kernels import backend

RELEASE = "64cf1b5"
LEAST_SPEEDUP = {"file": 2, "live": 1.5}
REAL_TIME = 0.98  # a live stream can be no faster than that, whatever the release does; its last step comes after it
RATE, PACKET_SAMPLES, TURN_POSITIONS = 16_000, 320, 32


class Side:
    """Either source, whose names differ."""

    def __init__(self, folder, weights, is_release):
        if is_release:
            from antiphon.runtime import registry

            from antiphon.core.model import LoadOptions as Settings
            from antiphon.models import pace as profiling
        else:
            from antiphon import registry
            from antiphon.core.settings import ModelSettings as Settings
            from antiphon.streaming import profiling

        self.is_release, self.step = is_release, profiling.step
        with np.load(folder / "script.npz") as script:
            self.samples, self.tokens = script["samples"], script["tokens"].tolist()
        backend.start(None)
        self.model = registry.load(registry.locate(str(folder / "model")), Settings("cpu", weights=weights))
        backend.adopt_thread()
        self.model.warm_up()

    def open(self, live):
        if self.is_release:
            return self.model.open(0, voxtral.TranscribeOptions(live=live))
        from antiphon.bench.voxtral_speech import Replayed, Script

        return Replayed(self.model.shared, 0, live, Script(self.samples, self.tokens))

    def file(self):
        """Yields the seconds of each turn."""
        stream, stages_s = self.open(live=False), Counter()
        stream.push(self.samples, 0)
        stream.push(sys.modules[voxtral.TranscribeOptions.__module__].End(), 0)
        for turn in range(file_turns(self.tokens)):
            goal = 32 + TURN_POSITIONS * (turn + 1) if turn + 1 < file_turns(self.tokens) else np.inf
            stages_s.clear()
            if self.is_release:
                while stream.run.decoded < goal and self.step(self.model, [stream], stages_s) is not None:
                    pass
            else:
                from antiphon.bench.voxtral_speech import file_turn

                file_turn(self.model, stream, goal, stages_s)
            yield stages_s.total()

    def live(self):
        """Seconds until the speech, sent at its own pace, has been decoded with full windows."""
        shared, stream, sent = self.model.shared, self.open(live=True), 0
        for cache in (shared.encoder_cache, shared.decoder_cache):
            cache.clear(0)
        started, window = time.perf_counter(), shared.net.config.decoder.window
        while True:
            due = int((time.perf_counter() - started) * RATE) // PACKET_SAMPLES * PACKET_SAMPLES
            if (packets := self.samples[sent:due]).size:
                stream.push(packets, 0)
                sent += packets.size
            if self.step(self.model, [stream]) is None:
                if sent == self.samples.size:
                    return time.perf_counter() - started
                time.sleep(0.001)
            if self.is_release and (run := stream.run).prompt_length <= run.decoded < window:  # as Replayed moves on
                run.start -= 5 * window // 2
                run.encoded, run.decoded = run.encoded + window, run.decoded + window


def file_turns(tokens):
    return len(tokens) // TURN_POSITIONS + 1


def serve(folder, weights, source):
    side = Side(Path(folder), weights, source == RELEASE)
    file = iter(())
    print(0, flush=True)
    for work in map(str.strip, sys.stdin):
        file = side.file() if work == "open" else file
        print(side.live() if work == "live" else next(file), flush=True)


def prepare(folder, speech):
    """Returns the script."""
    from antiphon.bench.voxtral_speech import script_of
    from antiphon.models.voxtral.config import VoxtralConfig
    from antiphon.models.voxtral.layout import write_synthetic
    from antiphon.verify.corpus import load_clips

    subprocess.run(["git", "archive", "--output", folder / "release.tar", RELEASE], check=True)
    with tarfile.open(folder / "release.tar") as archive:
        archive.extractall(folder / RELEASE, filter="data")
    subprocess.run([sys.executable, "setup.py", "-q", "build_ext", "--inplace"], cwd=folder / RELEASE, check=True)
    if not list((folder / RELEASE / "src").rglob("_native*.so")):
        sys.exit("the release's kernels were not built")
    (folder / "model").mkdir()
    write_synthetic(folder / "model", config=VoxtralConfig())
    np.savez(folder / "script.npz", **(script := script_of(load_clips(speech)))._asdict())
    return script


def main(speech, weights, rounds):
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as processes:
        script, sides = prepare(Path(scratch), speech), {}
        for source, more in {RELEASE: {"PYTHONPATH": f"{scratch}/{RELEASE}/src"}, "now": {}}.items():
            command = [sys.executable, __file__, "serve", scratch, weights, source]
            env = os.environ | more | {"ANTIPHON_CACHE_DIR": "none"}
            side = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env)
            sides[source] = processes.enter_context(side)
            side.stdout.readline()  # it has loaded
        seconds = {kind: Counter() for kind in LEAST_SPEEDUP}
        for work in ["open", *["file"] * (file_turns(script.tokens) - 1), "live"] * rounds:
            for source, side in sides.items():
                print(work, file=side.stdin, flush=True)
                seconds["live" if work == "live" else "file"][source] += float(side.stdout.readline())
    speedups = {kind: own[RELEASE] / own["now"] for kind, own in seconds.items()}
    is_real_time = rounds * script.duration_s / seconds["live"]["now"] >= REAL_TIME
    for kind, own in seconds.items():
        paces = {source: round(rounds * script.duration_s / total_s, 2) for source, total_s in own.items()}
        print(f"{kind}: {speedups[kind]:.2f} times as fast; times real time: {json.dumps(paces)}")
    return speedups["file"] >= LEAST_SPEEDUP["file"] and (is_real_time or speedups["live"] >= LEAST_SPEEDUP["live"])


if __name__ == "__main__":
    if sys.argv[1:2] == ["serve"]:
        sys.exit(serve(*sys.argv[2:]))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--speech", type=Path, help="a folder of recordings; by default the default voice speaks")
    parser.add_argument("--weights", choices=["int8", "int4"], default="int4")
    parser.add_argument("--rounds", type=int, default=3, help="of the file and the live stream")
    sys.exit(not main(**vars(parser.parse_args())))

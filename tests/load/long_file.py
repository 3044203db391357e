"""A file ten times as long may take eleven times as long, and hardly more memory: make load-long-file"""

import argparse
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np
from support.server import Server
from support.sound import write_long

from antiphon.verify.corpus import load_clips

SCRATCH_BYTES = 30e6  # memory swings by this much within a reading, and a longer run is sampled nearer its top
CACHE_BYTES = 30e6  # each of the eight slots that read a file is resident up to the longest chunk that it has held


def transcribe(server, path):
    """Seconds, the peak of allocated memory, and words."""
    started, peak_bytes = time.monotonic(), 0
    with path.open("rb") as file, ThreadPoolExecutor(1) as pool:
        answer = pool.submit(server.http.post, "/v1/audio/transcriptions", files={"file": file}, timeout=None)
        while not wait([answer], 0.2).done:
            peak_bytes = max(peak_bytes, server.allocated_bytes())
    return time.monotonic() - started, peak_bytes, len(answer.result().raise_for_status().json()["text"].split())


def main(repeats):
    speech = np.concatenate([clip.samples for clip in load_clips(None)])
    short_s = repeats * speech.size / 16_000
    with tempfile.TemporaryDirectory() as folder, Server("--llm", "none", "--tts", "none") as server:
        short, long = (write_long(Path(folder, f"{n}.wav"), speech, n * short_s) for n in (1, 10))
        # The short file comes before and after, so that a drift in the machine's speed falls on both.
        before, (seconds, peak_bytes, words), after = (transcribe(server, path) for path in (short, long, short))
    short_seconds = (before[0] + after[0]) / 2
    print(f"{short_s:.0f} s of speech: {short_seconds:.1f} s, {before[1] / 1e6:.0f} MB, {before[2]} words")
    print(f"ten times that: {seconds / short_seconds:.2f} times as long, {peak_bytes / 1e6:.0f} MB, {words} words")
    is_flat = peak_bytes <= before[1] + SCRATCH_BYTES + CACHE_BYTES
    return seconds <= 11 * short_seconds and is_flat and words > 9.5 * before[2]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--repeats",
        type=int,
        default=10,
        help="of 40 s of speech, in the short file, which must outlast what is read ahead",
    )
    sys.exit(not main(**vars(parser.parse_args())))

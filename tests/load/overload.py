"""Offers a Whisper server more paced callers than it holds. Run it on an idle machine: make load-overload"""

import argparse
import contextlib
import itertools
import json
import math
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
from support.realtime import COMPLETED, DELTA, MANUAL, RATE
from support.server import Server, wait_for
from support.sockets import append, opened
from support.sound import pieces, wav, write_long
from websockets.exceptions import ConnectionClosed

import antiphon
from antiphon.audio.resample import Resampler
from antiphon.bench.live import with_word_ends, word_lags_s
from antiphon.verify.corpus import SAMPLE_RATE, load_clips

MEDIAN_S, P95_S = 1.5, 3


def scripts(clips, count, seconds):
    """What each caller says. They start at different clips, so that their pauses do not coincide."""
    for number in range(count):
        own = []
        for clip in itertools.islice(itertools.cycle(clips), len(clips) * number // count, None):
            own.append(clip)
            if sum(clip.duration_s for clip in own) >= seconds:
                break
        samples = Resampler(SAMPLE_RATE, RATE).process(np.concatenate([clip.samples for clip in own]), final=True)
        yield own, [json.dumps(append(packet)) for packet in pieces(samples, RATE // 50)]


def play(socket, packets, started):
    with contextlib.suppress(ConnectionClosed):
        for number, packet in enumerate(packets, 1):
            time.sleep(max(0, started + number / 50 - time.monotonic()))
            socket.send(packet)
        socket.send(json.dumps({"type": "input_audio_buffer.commit"}))


def call(server, clips, packets):
    """How it ended, after how long, and its words' lags."""
    asked = started = time.monotonic()
    outcome, deltas = "refused", []
    with opened(server, "realtime") as socket, contextlib.suppress(ConnectionClosed):
        socket.send(json.dumps({"type": "session.update", "session": MANUAL}))
        for event in map(json.loads, socket):
            if event["type"] == "session.created":
                outcome, started = "closed", time.monotonic()
                threading.Thread(target=play, args=(socket, packets, started), daemon=True).start()
            elif event["type"] == DELTA:
                deltas.append((event["delta"], time.monotonic() - started))
            elif event["type"] == COMPLETED:
                outcome = "finished"
                break
    return outcome, time.monotonic() - asked, word_lags_s(clips, deltas)


def offer(title, server, clips, count, seconds):
    with ThreadPoolExecutor(count) as pool:
        calls = list(pool.map(lambda script: call(server, *script), list(scripts(clips, count, seconds))))
    median_s, p95_s = np.percentile([lag for *_, lags in calls for lag in lags], [50, 95])
    refusals_s = [seconds for outcome, seconds, _ in calls if outcome == "refused"]
    finished = sum(outcome == "finished" for outcome, *_ in calls)
    print(f"{title}: {count} offered, {finished} finished; word lag median {median_s:.2f} s, p95 {p95_s:.2f} s", end="")
    print(f"; {len(refusals_s)} refused, within {max(refusals_s):.3f} s" if refusals_s else "", flush=True)
    return finished, refusals_s, median_s < MEDIAN_S and p95_s < P95_S


def upload(server, path):
    with contextlib.suppress(httpx.TransportError), path.open("rb") as file:  # the server is stopped before its end
        httpx.post(f"{server.url}/v1/audio/transcriptions", files={"file": file}, timeout=None)


def main(model, speech, seconds):
    asr = "--asr", model, "--llm", "none", "--tts", "none"
    with antiphon.Engine(allow_slow=True) as engine:
        clips = [with_word_ends(clip, lambda samples: engine.transcribe(wav(samples))) for clip in load_clips(speech)]
    verdicts = {}
    with tempfile.TemporaryDirectory() as folder, Server(*asr, measured=True) as server:
        capacity = int(server.metric("capacity", job="transcription"))
        finished, refusals_s, held = offer(f"3 x a capacity of {capacity}", server, clips, 3 * capacity, seconds)
        verdicts["the admitted calls hold"] = held and finished == capacity
        verdicts["the rest are refused in a second"] = len(refusals_s) == 2 * capacity and max(refusals_s) < 1
        server.wait_until_idle()
        hour = write_long(Path(folder, "hour.wav"), np.concatenate([clip.samples for clip in clips]), 3600)
        threading.Thread(target=upload, args=(server, hour), daemon=True).start()
        wait_for(lambda: server.streams()["asr"])
        finished, _, held = offer("beside a one-hour upload", server, clips, 1, seconds)
        verdicts["an upload does not make a call late"] = held and finished == 1
    with Server(*asr) as server:
        verdicts["half as many again miss"] = not offer("forced", server, clips, math.ceil(1.5 * capacity), seconds)[2]
    for claim, holds in verdicts.items():
        print("ok  " if holds else "FAIL", claim)
    return all(verdicts.values())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="whisper-base")
    parser.add_argument("--speech", type=Path, help="as for `antiphon bench`; by default it is synthesised")
    parser.add_argument("--seconds", type=float, default=90, help="of each call")
    sys.exit(not main(**vars(parser.parse_args())))

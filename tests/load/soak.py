"""Callers join, cancel and vanish. Memory must stay flat, and every slot must return: make load-soak"""

import argparse
import contextlib
import json
import random
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from support.realtime import COMPLETED, RATE
from support.relay import Relay
from support.server import Server
from support.sockets import TRANSCRIPTION, append
from support.sound import FRANCE, JAPAN, STORY, pieces, silence, wav
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

import antiphon

CALLERS = 4
GROWTH = 1.03  # from the middle third of the run to the last; the first is warm-up
ENDINGS = "finish", "cancel", "cut", "freeze"


def on_socket(server, path, samples, ending, chance):
    # This client acknowledges nothing, so a call that can resume would pause before the end of a long reply.
    resume = f"{'&' if '?' in path else '?'}resume=new" if chance.random() < 0.5 and ending != "finish" else ""
    packets = pieces(np.concatenate([samples, silence(1, RATE)]), RATE // 50)
    with Relay(server) as relay, connect(relay.socket_url(path + resume), max_queue=None, close_timeout=0) as socket:
        with contextlib.suppress(ConnectionClosed):
            for packet in packets[: None if ending == "finish" else chance.randrange(len(packets))]:
                socket.send(json.dumps(append(packet)))
                time.sleep(0.02)
        if ending in ("cut", "freeze"):
            getattr(relay, ending)()
            time.sleep(1)
        while ending == "finish":
            event = json.loads(socket.recv(120))
            if event["type"] == "error":
                assert event["error"]["code"] == "server_busy", event
                return "busy"
            if event["type"] == (COMPLETED if path == TRANSCRIPTION else "response.done"):
                break
    return ending


def over_http(server, path, ending, **body):
    with server.http.stream("POST", path, timeout=300, **body) as response:
        assert response.status_code in (200, 503), response.read()
        response.read() if ending == "finish" else next(response.iter_bytes())
    return "busy" if response.status_code == 503 else "finish" if ending == "finish" else "cancel"


def keep_calling(server, speech, seed, until):
    chance, outcomes = random.Random(seed), Counter()
    while time.monotonic() < until:
        job = chance.choice(["conversation", "transcription", "upload", "speech"])
        ending, samples = chance.choice(ENDINGS), chance.choice(speech)
        if job == "speech":
            outcome = over_http(server, "/v1/audio/speech", ending, json={"input": STORY})
        elif job == "upload":
            form = {"files": {"file": wav(samples, RATE)}, "data": {"stream": "true"}}
            outcome = over_http(server, "/v1/audio/transcriptions", ending, **form)
        else:
            outcome = on_socket(
                server, "/v1/realtime" if job == "conversation" else TRANSCRIPTION, samples, ending, chance
            )
        outcomes[f"{job} {outcome}"] += 1
        time.sleep(chance.uniform(0, 4))
    return outcomes


def main(minutes):
    with antiphon.Engine(allow_slow=True) as engine:
        speech = [engine.speak(text, sample_rate=RATE).samples for text in (FRANCE, JAPAN, STORY)]
    with (
        Server("--limit", "ping_s=5", "--limit", "resume_s=2", measured=True) as server,
        ThreadPoolExecutor(CALLERS) as pool,
    ):
        until, sizes = time.monotonic() + 60 * minutes, []
        callers = [pool.submit(keep_calling, server, speech, seed, until) for seed in range(CALLERS)]
        while time.monotonic() < until:
            sizes.append(server.allocated_bytes())
            time.sleep(1)
        print(*(f"{n:5} {what}" for what, n in sorted(sum((c.result() for c in callers), Counter()).items())), sep="\n")
        server.wait_until_idle()
        left = {name: server.metric(name) for name in ("streams_live", "load", "worker_restarts_total")}
        left["model errors"] = server.metric("streams_failed_total", code="model_error")
        print(f"{server.metric('streams_admitted_total'):.0f} slots were taken; afterwards: {left}")
    thirds = [np.median(third) for third in np.array_split(sizes, 3)]
    print("median allocated memory in each third:", ", ".join(f"{size / 1e6:.0f} MB" for size in thirds))
    return not any(left.values()) and thirds[2] <= GROWTH * thirds[1]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    sys.exit(not main(**vars(parser.parse_args())))

"""A voice's time to first audio and its speed, with several callers at once."""

import time
from concurrent.futures import ThreadPoolExecutor

from antiphon.bench.harness import Figures, Harness, Plan, in_ms
from antiphon.core.errors import InputError
from antiphon.core.events import Audio
from antiphon.core.inputs import SpeakOptions
from antiphon.verify.corpus import SENTENCES


def run(plan: Plan) -> Figures:
    if plan.peer:
        raise InputError("Piper is wrapped, not reimplemented, so it has no peer: leave out --peer")
    with Harness(plan) as harness, ThreadPoolExecutor(harness.plan.streams) as pool:
        started = time.perf_counter()
        firsts_s, lengths_s = zip(
            *pool.map(lambda text: _say(harness, text), SENTENCES * harness.plan.streams), strict=True
        )
        speed = sum(lengths_s) / (time.perf_counter() - started)
        first_ms = in_ms(firsts_s)
        return harness.summary() | {"first_audio_ms_p50": first_ms, "times_real_time": round(speed, 1)}


def _say(harness: Harness, text: str) -> tuple[float, float]:
    session, started = harness.sessions.speak(SpeakOptions()), time.perf_counter()
    session.finish([text])
    pieces = [(time.perf_counter(), event.samples.size) for event in session.events() if isinstance(event, Audio)]
    return pieces[0][0] - started, sum(size for _, size in pieces) / session.sample_rate

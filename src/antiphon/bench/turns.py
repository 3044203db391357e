"""Turn-taking on recorded calls, beside plain silence detection: pauses, nods, interruptions and echo."""

import logging
import re
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from antiphon import registry
from antiphon.agent.cascade import CascadeOptions
from antiphon.agent.responder import ReplyOptions
from antiphon.audio.echo import EchoCanceller
from antiphon.audio.format import AudioFormat
from antiphon.audio.pcm import EMPTY
from antiphon.bench.cascade import spoken
from antiphon.bench.degrade import by_telephone, in_room
from antiphon.bench.harness import Figures, Harness, Plan, in_ms, timed
from antiphon.bench.recorded_calls import Call, load_calls
from antiphon.core.errors import InputError
from antiphon.core.events import Audio, Event, Samples, SpeechStarted, Transcript, TurnEnded
from antiphon.core.inputs import TranscribeOptions
from antiphon.library.stream import Stream
from antiphon.streaming.asr import turn_model
from antiphon.verify.corpus import SAMPLE_RATE, SENTENCES

log = logging.getLogger(__name__)

_SEMANTIC, _SILENCE = TranscribeOptions(eagerness="medium"), TranscribeOptions(turn_silence_ms=500, patience=1)
_ENDPOINTERS = {
    "": _SEMANTIC,
    "high_": replace(_SEMANTIC, eagerness="high"),
    "low_": replace(_SEMANTIC, eagerness="low"),
    **{f"silence_{ms}_ms_": replace(_SILENCE, turn_silence_ms=ms) for ms in (500, 1000, 1500)},
}
_NODS = ("Okay.", "Yeah.", "Uh huh.", "Right.")
_INTERRUPTIONS = ("Stop.", "No, wait.", "Okay, but what about Tuesday?")
_RECORDED_NOD, _MOST_RECORDED = re.compile("okay|ok|yes|yeah|uh huh|mhm|right|alright"), 4
_ECHO_DELAYS_S, _ECHO_GAIN = (0.05, 0.2, 0.35, 0.5), 0.25
_PACKET, _ONSET_S, _TRIAL_S = SAMPLE_RATE // 50, 1.5, 4.0


def run(plan: Plan) -> Figures:
    if plan.speech is None:
        raise InputError("the benchmark of turns needs --speech, a folder that has calls/segments.tsv")
    calls = load_calls(plan.speech / "calls")
    figures: Figures = {"turn_model": "Smart Turn v3" if turn_model.find() else "none", "speech": plan.speech.name}
    with Harness(plan) as harness:
        for role in ("llm", "tts"):
            harness.client.load(registry.locate(registry.DEFAULTS[role], role), plan.settings, False)
        for prefix, options in _ENDPOINTERS.items():
            log.info("%d calls, %s", len(calls), prefix.strip("_") or "medium")
            figures |= _pauses(harness, calls, options, prefix)
        return figures | _over_replies(harness, calls) | _costs(spoken(harness, " ".join(SENTENCES[:2])))


def _pauses(harness: Harness, calls: list[Call], options: TranscribeOptions, prefix: str) -> Figures:
    """A pause lies between two of the caller's segments, and an end before the agent's. Times are the audio's."""
    cut_ins, delays_s = [], []
    for call in calls:
        ends = _turn_ends_s(harness, options, call.channels[0])
        for own, following in zip(call.segments, [*call.segments[1:], None], strict=True):
            if own.channel == 0:
                noticed_s = next((at_s for at_s in ends if at_s > own.end_s), np.inf)
                if following and following.channel == 0:
                    cut_ins.append(noticed_s < following.start_s + 0.2)  # the detector may be so late
                else:
                    delays_s.append(noticed_s - own.end_s)
    median_s = round(statistics.median(delays_s), 2)
    return {
        "pauses": len(cut_ins),
        "ends": len(delays_s),
        f"{prefix}cut_ins": sum(cut_ins),
        f"{prefix}end_s_p50": median_s,
    }


def _turn_ends_s(harness: Harness, options: TranscribeOptions, samples: Samples) -> list[float]:
    stream, events = Stream(harness.sessions.transcribe(options, AudioFormat(SAMPLE_RATE))), list[Event]()
    done = stream.on_event(events.append)
    stream.push(np.pad(samples, (0, 5 * SAMPLE_RATE)))
    stream.finish()
    done.result()
    return [event.at_s for event in events if isinstance(event, TurnEnded)]


def _over_replies(harness: Harness, calls: list[Call]) -> Figures:
    recorded = [(call.cut(own), own.text) for call in calls for own in call.segments]
    nods = [samples for samples, text in recorded if _RECORDED_NOD.fullmatch(text)][:_MOST_RECORDED]
    nods += [spoken(harness, text) for text in _NODS]
    interruptions = [samples for samples, text in recorded if text.startswith("no")][:_MOST_RECORDED]
    interruptions += [spoken(harness, text) for text in _INTERRUPTIONS]
    log.info("nods, interruptions and echoes in real time")
    with ThreadPoolExecutor(2) as pool:

        def stops_s(options: TranscribeOptions, sounds: list[Samples]) -> list[float]:
            times = (_talk_over(harness, options, sound) for sound in sounds)  # timed, so one at a time
            return [time_s - _ONSET_S for time_s in times if time_s is not None]

        def echoes_that_stop(cancels: bool) -> int:
            cases = [(options, delay_s) for options in (_SEMANTIC, _SILENCE) for delay_s in _ECHO_DELAYS_S]
            times = pool.map(lambda case: _talk_over(harness, case[0], EMPTY, case[1], cancels), cases)
            return sum(time_s is not None for time_s in times)

        stopped_s = stops_s(_SEMANTIC, interruptions)
        return {
            "nods": len(nods),
            "nods_that_stop": len(stops_s(_SEMANTIC, nods)),
            "silence_nods_that_stop": len(stops_s(_SILENCE, nods)),
            "interruptions": len(interruptions),
            "interruptions_that_stop": len(stopped_s),
            "interruption_s_max": round(max(stopped_s, default=np.inf), 2),
            "echoes": 2 * len(_ECHO_DELAYS_S),
            "echoes_that_stop": echoes_that_stop(cancels=True),
            "uncancelled_echoes_that_stop": echoes_that_stop(cancels=False),
        }


def _talk_over(
    harness: Harness, options: TranscribeOptions, sound: Samples, echo_s: float | None = None, cancels: bool = True
) -> float | None:
    """In real time. How long into a reply the caller was told that a turn had begun, if they were."""
    session = harness.sessions.converse(CascadeOptions(options, answers=()), AudioFormat(SAMPLE_RATE))
    session.intake.echo = session.intake.echo if cancels else None
    session.respond(ReplyOptions(script=" ".join(SENTENCES[:2])))
    line, events, reply = np.zeros(round(_TRIAL_S * SAMPLE_RATE), np.float32), session.events(), EMPTY
    while reply.size < line.size:  # the line starts with the reply, so this takes none of its time
        reply = np.concatenate([reply, event.samples]) if isinstance(event := next(events), Audio) else reply
    if echo_s is not None:
        echo = by_telephone(in_room(np.pad(reply * _ECHO_GAIN, (round(echo_s * SAMPLE_RATE), 0)), 0.3, direct_db=3))
        line += echo[: line.size]
    line[round(_ONSET_S * SAMPLE_RATE) :][: sound.size] += sound[: line.size - round(_ONSET_S * SAMPLE_RATE)]
    started = time.monotonic()
    try:
        for at in range(0, line.size, _PACKET):
            while session.wait_for_event(started + (at + _PACKET) / SAMPLE_RATE - time.monotonic()):
                if isinstance(next(events), SpeechStarted | Transcript):
                    return time.monotonic() - started
            session.push(line[at : at + _PACKET])
        return None
    finally:
        session.cancel()


def _costs(reply: Samples) -> Figures:
    """Of one core. The canceller's shares are of the time for which the agent speaks."""
    model = turn_model.find()
    figures: Figures = {"turn_model_ms": in_ms(timed(lambda: model(reply), 9))} if model else {}
    for name, line in (("clear_line", reply[::-1] / 100), ("echo", np.pad(reply * _ECHO_GAIN, (SAMPLE_RATE // 5, 0)))):
        canceller, started = EchoCanceller(SAMPLE_RATE), time.process_time()
        canceller.played.add(Audio(reply, SAMPLE_RATE))
        for at in range(0, reply.size, _PACKET):
            canceller.process(line[at : at + _PACKET].astype(np.float32))
        figures[f"{name}_core_share"] = round((time.process_time() - started) * SAMPLE_RATE / reply.size, 4)
    return figures

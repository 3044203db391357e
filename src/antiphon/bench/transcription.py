"""A transcriber on recordings, beside its peers."""

import contextlib
import logging
import random
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from antiphon.bench import live, machine
from antiphon.bench.degrade import as_callers_sound
from antiphon.bench.harness import Figures, Harness, Plan
from antiphon.bench.peers import python_packages, whisper_cpp
from antiphon.text.nods import plain_words
from antiphon.verify.corpus import SAMPLE_RATE, Clip, load_clips, with_noise
from antiphon.verify.wer import word_error_rate

log = logging.getLogger(__name__)

_WARM_UP_S, _BEAM_SIZE = 40, 4
_RARE_LETTERS, _DECOYS = 7, 15

Transcriber = Callable[[Clip], str]


def run(plan: Plan) -> Figures:
    clips = load_clips(plan.speech)
    with Harness(plan) as harness:
        calls = live.play(harness, clips)
        return _race(harness, clips, _clip_peers) | calls


def calls(plan: Plan) -> Figures:
    clips = load_clips(plan.speech)
    with Harness(plan) as harness:
        figures = live.play(harness, clips)
        return figures | {"wer_percent": _error_rate(clips, [live.transcribe(harness, c.samples).text for c in clips])}


def clip_by_clip(plan: Plan) -> Figures:
    with Harness(plan) as harness:
        return _race(harness, load_clips(plan.speech), _clip_peers)


def in_noise(plan: Plan) -> Figures:
    with Harness(plan) as harness:
        return _race(harness, list(map(with_noise, load_clips(plan.speech))), _clip_peers)


def degraded(plan: Plan) -> Figures:
    with Harness(plan) as harness:
        return _race(harness, as_callers_sound(load_clips(plan.speech)), _clip_peers)


def with_keywords(plan: Plan) -> Figures:
    """Each degraded clip is given its own rare words, among others that it does not hold."""
    clips, dice = as_callers_sound(load_clips(plan.speech)), random.Random(0)
    said = [set(plain_words(clip.text)) for clip in clips]
    counts = Counter(word for own in said for word in own)
    rare = sorted(word for word, count in counts.items() if count == 1 and len(word) >= _RARE_LETTERS)
    figures = Counter[str]()
    with Harness(plan) as harness:
        for clip, own in zip(clips, said, strict=True):
            given = sorted(own.intersection(rare).union(dice.sample(rare, min(_DECOYS, len(rare)))))
            figures["keywords"] += len(own.intersection(given))
            for prefix, keywords in (("", given), ("unaided_", [])):
                text = live.transcribe(harness, clip.samples, keywords=[word.capitalize() for word in keywords]).text
                found = set(plain_words(text)).intersection(given)
                figures.update(
                    {f"{prefix}keywords_found": len(found & own), f"{prefix}keywords_invented": len(found - own)}
                )
    return dict(figures)


def other_ways(plan: Plan) -> Figures:
    clips = load_clips(plan.speech)
    with Harness(plan) as harness:
        started = time.perf_counter()
        searched = [live.transcribe(harness, clip.samples, beam_size=_BEAM_SIZE).text for clip in clips]
        speed = sum(clip.duration_s for clip in clips) / (time.perf_counter() - started)
        figures: Figures = {"beam_times_real_time": round(speed, 1), "beam_wer_percent": _error_rate(clips, searched)}
        return figures | {"live_wer_percent": _error_rate(clips, live.each_as_a_call(harness, clips))}


def long_file(plan: Plan) -> Figures:
    clips = load_clips(plan.speech)
    samples, text = np.concatenate([clip.samples for clip in clips]), " ".join(clip.text for clip in clips)
    with Harness(plan) as harness:
        return _race(
            harness,
            [replace(clips[0], samples=samples, text=text)] * 2,  # twice, so that they take turns
            lambda *_: {"peer_": python_packages.faster_whisper(plan.model, plan.threads, batched=True)},
        )


def _clip_peers(plan: Plan, stack: contextlib.ExitStack) -> dict[str, Transcriber]:
    found = {"peer_": python_packages.faster_whisper(plan.model, plan.threads)}
    if whisper_cpp.is_installed():
        found["whisper_cpp_"] = stack.enter_context(whisper_cpp.serving(plan.model.path, plan.threads))
    return found


def _race(
    harness: Harness, clips: list[Clip], load_peers: Callable[[Plan, contextlib.ExitStack], dict[str, Transcriber]]
) -> Figures:
    """They take turns on each clip, so that a drift in the machine's speed falls on all alike."""
    plan, audio_s, meter = harness.plan, sum(clip.duration_s for clip in clips), machine.Meter()
    log.info("%d recordings, %.0f s", len(clips), audio_s)
    longest = max(clips, key=lambda clip: clip.duration_s)
    warm_up = replace(longest, samples=longest.samples[: _WARM_UP_S * SAMPLE_RATE])
    contestants: dict[str, Transcriber] = {"": partial(_ours, harness)}
    _ours(harness, warm_up)
    memory = harness.summary()["peak_rss_bytes"]
    with contextlib.ExitStack() as stack:
        for prefix, transcribe in (load_peers(plan, stack) if plan.peer else {}).items():
            transcribe(warm_up)
            contestants[prefix] = transcribe
        seconds, texts = dict.fromkeys(contestants, 0.0), {prefix: list[str]() for prefix in contestants}
        harness.steps.clear()
        with meter.running():
            for clip in clips:
                for prefix, transcribe in contestants.items():
                    time.sleep(0.05)  # lets the last one's threads stop spinning
                    started = time.perf_counter()
                    texts[prefix].append(transcribe(clip))
                    seconds[prefix] += time.perf_counter() - started
    figures = harness.summary() | meter.rates(seconds[""]) | {"peak_rss_bytes": memory, "audio_s": round(audio_s, 1)}
    figures |= {"speech": plan.speech.name if plan.speech else "synthesised"}
    figures |= {"peer": "faster-whisper int8"} if plan.peer else {}
    for prefix in contestants:
        figures[f"{prefix}times_real_time"] = round(audio_s / seconds[prefix], 1)
        figures[f"{prefix}wer_percent"] = _error_rate(clips, texts[prefix])
        if prefix:
            figures[f"{prefix.removeprefix('peer_')}speedup"] = round(seconds[prefix] / seconds[""], 2)
    return figures


def _ours(harness: Harness, clip: Clip) -> str:
    return live.transcribe(harness, clip.samples).text


def _error_rate(clips: list[Clip], heard: list[str]) -> float:
    return word_error_rate([clip.text for clip in clips], heard, [clip.language for clip in clips])

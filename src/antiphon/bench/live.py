"""A transcriber's word lag, with several callers at once."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from antiphon.audio.format import AudioFormat
from antiphon.bench import machine
from antiphon.bench.harness import Figures, Harness, percentile
from antiphon.core.events import Event, Samples, TextDelta, Transcript
from antiphon.core.inputs import TranscribeOptions
from antiphon.library.stream import Stream
from antiphon.verify.corpus import SAMPLE_RATE, Clip
from antiphon.verify.wer import matched_words, word_error_rate

log = logging.getLogger(__name__)

_PACKET_SAMPLES = SAMPLE_RATE // 50  # 20 ms
_CALLS_AT_ONCE = 4


def play(harness: Harness, clips: list[Clip]) -> Figures:
    """Each caller gets a share of the clips."""
    count, meter, started = harness.plan.streams, machine.Meter(), time.monotonic()
    callers = [clips[len(clips) * n // count : len(clips) * (n + 1) // count] or clips for n in range(count)]
    log.info("live: %d streams in real time, about %.0f s", count, sum(clip.duration_s for clip in callers[0]))
    with meter.running(), ThreadPoolExecutor(count) as pool:
        calls = list(pool.map(partial(_call, harness), callers))
    figures = harness.summary() | meter.rates(time.monotonic() - started)
    callers = [[with_word_ends(clip, partial(transcribe, harness)) for clip in own] for own in callers]
    lags_s = [lag for own, deltas in zip(callers, calls, strict=True) for lag in word_lags_s(own, deltas)]
    said, heard = (
        [" ".join(clip.text for clip in own) for own in callers],
        ["".join(text for text, _ in deltas) for deltas in calls],
    )
    figures["live_wer_percent"] = word_error_rate(said, heard, [own[0].language for own in callers])
    return figures | {f"word_lag_s_p{share}": percentile(lags_s, share) for share in (50, 95) if lags_s}


def each_as_a_call(harness: Harness, clips: list[Clip]) -> list[str]:
    """What is heard of each clip in a live stream of its own."""
    with ThreadPoolExecutor(_CALLS_AT_ONCE) as pool:
        return ["".join(text for text, _ in own) for own in pool.map(lambda clip: _call(harness, [clip]), clips)]


def _open(harness: Harness, live: bool, **options: Any) -> Stream:
    return Stream(harness.sessions.transcribe(TranscribeOptions(live, **options), AudioFormat(SAMPLE_RATE)))


def transcribe(harness: Harness, samples: Samples, **options: Any) -> Transcript:
    stream = _open(harness, live=False, **options)
    stream.push(samples)
    stream.finish()
    return [event for event in stream if isinstance(event, Transcript)][-1]


def _call(harness: Harness, clips: list[Clip]) -> list[tuple[str, float]]:
    """Plays the clips back to back in real time. Returns each delta with the time at which it came."""
    samples, stream, started = (
        np.concatenate([clip.samples for clip in clips]),
        _open(harness, live=True),
        time.monotonic(),
    )
    deltas = []

    def record(event: Event) -> None:
        if isinstance(event, TextDelta):
            deltas.append((event.text, time.monotonic() - started))

    ended = stream.on_event(record)
    for at in range(0, samples.size, _PACKET_SAMPLES):
        time.sleep(max(0, started + (at + _PACKET_SAMPLES) / SAMPLE_RATE - time.monotonic()))
        stream.push(samples[at : at + _PACKET_SAMPLES])
    stream.finish()
    ended.result()
    return deltas


def with_word_ends(clip: Clip, transcribe: Callable[[Samples], Transcript]) -> Clip:
    """Without a words.tsv, they are the model's own offline ones."""
    return replace(clip, words=clip.words or [(word.text, word.end_s) for word in transcribe(clip.samples).words])


def word_lags_s(clips: list[Clip], deltas: list[tuple[str, float]]) -> list[float]:
    """From each word's end to its arrival."""
    spoken, offset_s = [], 0.0
    for clip in clips:
        spoken += [(word, offset_s + end_s) for word, end_s in clip.words]
        offset_s += clip.duration_s
    heard = [(word, at_s) for text, at_s in deltas for word in text.split()]
    pairs = matched_words([word for word, _ in spoken], [word for word, _ in heard]) if spoken and heard else []
    return [heard[ours][1] - spoken[theirs][1] for theirs, ours in pairs]

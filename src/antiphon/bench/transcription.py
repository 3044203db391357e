"""A transcriber clip by clip, and then live with several callers at once."""

import logging
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np

from antiphon.bench import peers
from antiphon.bench.corpus import SAMPLE_RATE, Clip, load_clips
from antiphon.bench.rig import Figures, Plan, Rig, percentile
from antiphon.bench.wer import matched_words, word_error_rate
from antiphon.core.events import Event, Samples, TextDelta, Transcript
from antiphon.core.inputs import TranscribeOptions
from antiphon.library.stream import Stream
from antiphon.runtime.media import AudioInput
from antiphon.runtime.session import Session

log = logging.getLogger(__name__)

_PACKET_SAMPLES = SAMPLE_RATE // 50  # 20 ms


def run(plan: Plan) -> Figures:
    clips = load_clips(plan.speech)
    texts, audio_s = [clip.text for clip in clips], sum(clip.duration_s for clip in clips)
    with Rig(plan) as rig:
        count = rig.plan.streams
        callers = [clips[len(clips) * n // count : len(clips) * (n + 1) // count] or clips for n in range(count)]
        log.info("live: %d streams in real time, about %.0f s", count, audio_s / count)
        with ThreadPoolExecutor(count) as pool:
            calls = list(pool.map(partial(_call, rig), callers))
        figures = rig.summary()

        log.info("clip by clip: %d clips, %.0f s", len(clips), audio_s)
        contestants = [lambda samples: _transcribe(rig, samples).text]
        contestants += [peers.faster_whisper(plan.model, plan.threads)] if plan.peer else []
        (seconds, heard), *peer = _race(contestants, clips)
        callers = [[with_word_ends(clip, partial(_transcribe, rig)) for clip in own] for own in callers]

    lags_s = [lag for own, deltas in zip(callers, calls, strict=True) for lag in word_lags_s(own, deltas)]
    live_texts = ["".join(text for text, _ in deltas) for deltas in calls]
    figures |= {
        "speech": str(plan.speech or "synthesised"),
        "audio_s": round(audio_s, 1),
        "times_real_time": round(audio_s / seconds, 1),
        "wer_percent": word_error_rate(texts, heard),
        "live_wer_percent": word_error_rate([" ".join(clip.text for clip in own) for own in callers], live_texts),
    }
    if lags_s:
        figures |= {"word_lag_s_p50": percentile(lags_s, 50), "word_lag_s_p95": percentile(lags_s, 95)}
    for peer_seconds, peer_heard in peer:
        figures |= {
            "peer": "faster-whisper int8",
            "peer_times_real_time": round(audio_s / peer_seconds, 1),
            "peer_wer_percent": word_error_rate(texts, peer_heard),
            "speedup": round(peer_seconds / seconds, 2),
        }
    return figures


def _open(rig: Rig, live: bool) -> Stream:
    session = Session(rig.client, [("asr", TranscribeOptions(live))])
    return Stream(session, AudioInput(SAMPLE_RATE, rig.info.sample_rate))


def _transcribe(rig: Rig, samples: Samples) -> Transcript:
    stream = _open(rig, live=False)
    stream.push(samples)
    stream.finish()
    return [event for event in stream if isinstance(event, Transcript)][-1]


def _race(contestants: Sequence[Callable[[Samples], str]], clips: list[Clip]) -> list[tuple[float, list[str]]]:
    """They take turns on each clip, so that a drift in the machine's speed falls on all alike."""
    seconds, texts = [0.0 for _ in contestants], [list[str]() for _ in contestants]
    for transcribe in contestants:
        transcribe(clips[0].samples)
    for clip in clips:
        for number, transcribe in enumerate(contestants):
            time.sleep(0.05)  # lets the last one's threads stop spinning
            started = time.perf_counter()
            texts[number].append(transcribe(clip.samples))
            seconds[number] += time.perf_counter() - started
    return list(zip(seconds, texts, strict=True))


def _call(rig: Rig, clips: list[Clip]) -> list[tuple[str, float]]:
    """Plays the clips back to back in real time. Returns each delta with the time at which it came."""
    samples, stream, started = np.concatenate([clip.samples for clip in clips]), _open(rig, live=True), time.monotonic()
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

"""Voxtral on speech, live and as a file, beside the same model decoding one position in each pass.

Random weights choose no blanks, so each choice is computed and then replaced by the kind of token that the speech calls
for. That is all that the time depends on.
"""

import logging
import math
import time
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from antiphon.bench.harness import Figures, percentile
from antiphon.core.errors import InputError
from antiphon.core.events import Event, Samples
from antiphon.core.inputs import End, TranscribeOptions
from antiphon.models.voxtral.config import BLANK, POSITION_S, POSITION_SAMPLES, WORD
from antiphon.models.voxtral.model import Voxtral
from antiphon.models.voxtral.run import Run
from antiphon.models.voxtral.stream import Shared, VoxtralStream
from antiphon.streaming import profiling
from antiphon.verify.corpus import SAMPLE_RATE, Clip

log = logging.getLogger(__name__)

_SPEECH_S = 20
_PACKET_SAMPLES = 320
_TURN_POSITIONS = 32
_TEXT = 1000 + ord("a")
_LETTERS = 7  # in a token. That makes 1.21 tokens of an English word, and Tekken 1.15 without punctuation.
_WAYS = "", "frame_by_frame_"


class Script(NamedTuple):
    samples: Samples
    tokens: list[int]  # one for each position of the samples

    @property
    def duration_s(self) -> float:
        return self.samples.size / SAMPLE_RATE


def script_of(clips: list[Clip]) -> Script:
    """Their start. A word's marker comes where it ends, unless the word before is still being spelled there."""
    tokens, start_s = list[int](), 0.0
    for clip in clips:
        for word, end_s in clip.words or _spread(clip):
            if (blanks := math.ceil((start_s + end_s) / POSITION_S) - 1 - len(tokens)) >= 0:
                tokens += [BLANK] * blanks + [WORD]
            tokens += [_TEXT] * (1 + len(word) // _LETTERS)
        start_s += clip.duration_s
    samples = np.concatenate([clip.samples for clip in clips])[: _SPEECH_S * SAMPLE_RATE]
    positions = math.ceil(samples.size / POSITION_SAMPLES)
    return Script(samples, (tokens + [BLANK] * positions)[:positions])


def _spread(clip: Clip) -> list[tuple[str, float]]:
    """Without a words.tsv, every letter is taken to last as long."""
    words = clip.text.split()
    ends = np.cumsum([1 + len(word) for word in words])
    return [(word, clip.duration_s * end / ends[-1]) for word, end in zip(words, ends.tolist(), strict=True)]


def move_on(run: Run, positions: int) -> None:
    """As if it had begun that much earlier."""
    pairs = positions // 2  # two positions are five frames of the buffer
    run.start, run.encoded, run.decoded = run.start - 5 * pairs, run.encoded + 2 * pairs, run.decoded + 2 * pairs


class Replayed(VoxtralStream):
    """A live one is taken to be late in a call, when its windows are full."""

    def __init__(self, shared: Shared, slot: int, live: bool, script: Script) -> None:
        super().__init__(shared, slot, TranscribeOptions(live=live))
        self._tokens, self._is_live = script.tokens, live
        self.chosen: list[tuple[float, float]] = []  # how much audio each choice needed, and when it was made

    def record_token(self, token: int, probability: float) -> list[Event]:
        run = self.run
        number = run.said_to_sample // POSITION_SAMPLES  # the first choice comes with the prompt
        if run.decoded == run.prompt_length and self._is_live:
            move_on(run, self._shared.net.config.decoder.window)
        if run.decoded >= run.prompt_length:
            self.chosen.append(((number + 1 + run.delay) * POSITION_S, time.perf_counter()))
        return super().record_token(self._tokens[number] if 0 <= number < len(self._tokens) else BLANK, probability)


def run(model: Voxtral, script: Script) -> Figures:
    ways = dict(zip(_WAYS, (model.shared, replace(model.shared, cheap_rows=1)), strict=True))
    figures: Figures = {"replayed_blank_share": round(script.tokens.count(BLANK) / len(script.tokens), 2)}
    for way, shared in ways.items():
        log.info("a live stream of %.0f s", script.duration_s)
        figures |= {way + name: value for name, value in _live(model, shared, script).items()}
    return figures | _files(model, ways, script)


def file_turn(model: Voxtral, stream: VoxtralStream, decoded: float, stages_s: Counter[str]) -> bool:
    """Until so many positions are decoded; False if the file ends first. No work goes on once the clock has stopped."""
    goes_on = True
    while goes_on and stream.run.decoded < decoded:
        goes_on = profiling.step(model, [stream], stages_s) is not None
    started = time.perf_counter()
    model.shared.background.settle()
    stages_s.update({"encode": time.perf_counter() - started})
    return goes_on


def _files(model: Voxtral, ways: dict[str, Shared], script: Script) -> Figures:
    """The one that is behind takes the next turn, so that a drift in the machine's speed falls on both alike."""
    log.info("a file of %.0f s", script.duration_s)
    streams = {way: Replayed(shared, slot, False, script) for slot, (way, shared) in enumerate(ways.items())}
    stages_s = {way: Counter[str]() for way in ways}
    for stream in streams.values():
        stream.push(script.samples, 0)
        stream.push(End(), 0)
    while streams:
        way = min(streams, key=lambda way: len(streams[way].chosen))
        if not file_turn(model, streams[way], streams[way].run.decoded + _TURN_POSITIONS, stages_s[way]):
            del streams[way]
    figures: Figures = {}
    for way, own in stages_s.items():
        figures[f"{way}file_times_real_time"] = round(script.duration_s / own.total(), 2)
        figures |= {f"{way}file_{kind}_s": round(own[kind], 2) for kind in ("encode", "decode")}
    return figures


def _live(model: Voxtral, shared: Shared, script: Script) -> Figures:
    """Packets come at the pace of speech. A token's lag runs from the last audio that it needs, so omits the delay."""
    for cache in (shared.encoder_cache, shared.decoder_cache):
        cache.clear(0)
    stream, sent, stages_s = Replayed(shared, 0, True, script), 0, Counter[str]()
    started = time.perf_counter()
    while True:
        due = int((time.perf_counter() - started) * SAMPLE_RATE) // _PACKET_SAMPLES * _PACKET_SAMPLES
        if (packets := script.samples[sent:due]).size:
            stream.push(packets, 0)
            sent += packets.size
        if profiling.step(model, [stream], stages_s) is None:
            if sent == script.samples.size:
                break
            time.sleep(0.001)
    if not stream.chosen:
        raise InputError(f"the recordings last {script.duration_s:.1f} s, which is too short; give some seconds")
    heard_s, made_s = np.array(stream.chosen).T
    lags_s = made_s - started - heard_s
    return {
        "live_times_real_time": round(float(heard_s[-1] / (made_s[-1] - started)), 2),
        **{f"live_lag_s_p{share}": percentile(lags_s, share) for share in (50, 95)},
        "live_busy_share": round(float(stages_s.total() / (made_s[-1] - started)), 2),
    }

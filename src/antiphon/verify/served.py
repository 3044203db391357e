"""`verify`'s word error rate and speed, with the model loaded as a server would load it, on a GPU if there is one."""

import gc
import importlib.util
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from antiphon import registry
from antiphon.audio.encode import encode
from antiphon.audio.resample import Resampler
from antiphon.core.errors import ModelError
from antiphon.core.events import Audio, Codes, Event, Samples, Transcript
from antiphon.core.inputs import CodecOptions, End, Flush, Item, Options, SpeakOptions, TranscribeOptions
from antiphon.core.model import Model
from antiphon.core.settings import ModelSettings
from antiphon.kernels import backend
from antiphon.library.engine import Engine
from antiphon.streaming import profiling
from antiphon.verify.checks import Check
from antiphon.verify.corpus import SAMPLE_RATE, Clip

_MOST_CLIPS, _MOST_SAID, _CODEBOOKS = 20, 3, 8
_NO_TEXT = "not measured; give --speech a folder of recordings with a transcripts.tsv"


def checks(located: registry.Located, settings: ModelSettings, clips: Sequence[Clip], source: str) -> Iterator[Check]:
    gc.collect()
    backend.adopt_thread()
    try:
        model = registry.load(located, settings)
    except ModelError as error:  # its files have been read already, so it is memory that lacks
        yield Check("skipped", f"the word error rate and the speed: {error}")
        return
    model.warm_up()
    speed = _speed(model)
    if located.role == "duplex":  # nobody can say what it should answer, so its codec stands in
        del model
        gc.collect()
        model = registry.load(replace(located, family="mimi"), settings)
    if not clips:
        yield Check("WER", _NO_TEXT)
    elif not all(map(importlib.util.find_spec, ("jiwer", "transformers"))):
        yield Check("skipped", "the word error rate; to measure it: pip install jiwer transformers")
    else:
        yield Check("WER", _word_errors(model, clips[: _MOST_SAID if located.role == "tts" else _MOST_CLIPS], source))
    yield speed


def _speed(model: Model) -> Check:
    info, costs = model.info, model.measure()
    live = sum(load <= 1 for load in costs.loads)
    need = f"one stream with full caches takes {costs.load(1):.2f} of the device's time"
    return Check("speed", f"at {info.weights} on {info.device}: {need}; {live} would be admitted live")


def _word_errors(model: Model, clips: Sequence[Clip], source: str) -> str:
    from antiphon.verify.wer import word_error_rate

    def rate(heard: list[str]) -> str:
        return f"{word_error_rate([clip.text for clip in clips], heard, [clip.language for clip in clips]):.2f}%"

    info = model.info
    where = f"at {info.weights} on {info.device}, over {len(clips)} clips of {source}"
    if info.role == "asr":
        events = [_events(model, TranscribeOptions(live=False), [clip.samples]) for clip in clips]
        return f"{rate([''.join(e.text for e in own if isinstance(e, Transcript)) for own in events])} {where}"
    made = [(_said if info.role == "tts" else _round_trip)(model, clip) for clip in clips]
    with Engine(llm=None, tts=None, device="cpu", allow_slow=True) as engine:

        def heard(signals: list[Samples], sample_rate: int) -> str:
            files = zip((encode([signal], "wav", sample_rate) for signal in signals), clips, strict=True)
            return rate([engine.transcribe(file, language=clip.language).text for file, clip in files])

        ours, originals = heard(made, info.sample_rate), heard([clip.samples for clip in clips], SAMPLE_RATE)
    what = "as it says them in each clip's voice" if info.role == "tts" else "after a round trip through Mimi"
    return f"Whisper base gets {ours} {what} and {originals} on the clips themselves, {where}"


def _said(model: Model, clip: Clip) -> Samples:
    options = SpeakOptions(reference=clip.samples[: 10 * SAMPLE_RATE].tobytes(), seed=0, live=False)
    return _audio(_events(model, options, [clip.text, Flush()]))


def _round_trip(model: Model, clip: Clip) -> Samples:
    options = CodecOptions(live=False, codebooks=min(_CODEBOOKS, model.info.codebooks))
    events = _events(model, options, [Resampler(SAMPLE_RATE, model.info.sample_rate).process(clip.samples)])
    return _audio(_events(model, options, [event for event in events if isinstance(event, Codes)]))


def _audio(events: list[Event]) -> Samples:
    return np.concatenate([event.samples for event in events if isinstance(event, Audio)])


def _events(model: Model, options: Options, items: Sequence[Item]) -> list[Event]:
    stream, events = model.open(0, options), []
    for item in (*items, End()):
        stream.push(item, 0)
        while (outcomes := profiling.step(model, [stream])) is not None:
            events += outcomes[0]
    return events

"""What the host pays for a step of many flagship streams, with the device's work left out.

The scheduler, the streams and the buffers are those of a GPU, at the published widths. A graph's replay does nothing.
Times are the thread's own, so that other programs do not count.
"""

import gc
import itertools
import logging
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from antiphon.bench.harness import Figures, in_ms
from antiphon.core.errors import ModelError
from antiphon.core.events import Audio, Closed
from antiphon.core.inputs import DuplexOptions, Flush, Item, Options, SpeakOptions, TranscribeOptions
from antiphon.core.model import Model
from antiphon.core.settings import ModelSettings
from antiphon.engine.messages import Acknowledge, Fence, Open, Output, Push, size_bytes
from antiphon.engine.scheduler import Scheduler, Step
from antiphon.kernels import backend, target
from antiphon.loading import memory
from antiphon.models.mimi.config import FRAME_SAMPLES, MimiConfig
from antiphon.models.moshi import layout as moshi
from antiphon.models.moshi.config import MoshiConfig
from antiphon.models.moshi.model import Moshi
from antiphon.models.voxcpm import layout as voxcpm
from antiphon.models.voxcpm.config import VaeConfig, VoxConfig
from antiphon.models.voxcpm.model import VoxCPM
from antiphon.models.voxtral import layout as voxtral
from antiphon.models.voxtral.config import BLANK, POSITION_SAMPLES, WORD, Half, VoxtralConfig
from antiphon.models.voxtral.model import Voxtral
from antiphon.nn.stack import Stack
from antiphon.streaming import profiling
from antiphon.verify.corpus import SENTENCES

log = logging.getLogger(__name__)

STREAMS = {"moshi": 64, "voxtral": 256, "voxcpm2": 128}
_LEAD_STEPS = 20  # which hold the prompts
_A_WORD = 1300  # a token
_SPEECH = 0.99, 0.1, 0.3  # the detector's verdict
# Whatever the host touches has its published size. The layers, which it never sees, are one and small.
_INNER = Stack(32, 32, 1, 1, 1, 16)
_MOSHI = replace(
    MoshiConfig(dim=32, layers=1, heads=2, text_size=600, depth_dim=32, depth_layers=1, depth_heads=2),
    depth_feedforward=132,
    codec=MimiConfig(dim=32, filters=4, layers=1, heads=2, hidden=40, code_dim=16),
)
_VOXTRAL = VoxtralConfig(
    Half(replace(_INNER, biased=VoxtralConfig.encoder.stack.biased), 750),
    Half(replace(_INNER, dim=VoxtralConfig.decoder.stack.dim), 8192),
    2000,
)
_VOXCPM = replace(
    VoxConfig(replace(_INNER, dim=VoxConfig.base.dim), _INNER, _INNER, 1, 600, rope_factors=(1.0,) * 8),
    vae=VaeConfig(encoder_dim=2, decoder_dim=64),
)


def run(streams: Mapping[str, int] = STREAMS, steps: int = 100) -> Figures:
    backend.start(1)
    backend.adopt_thread()
    measures = {"moshi": _moshi, "voxtral": _voxtral, "voxcpm2": _voxcpm}
    return {
        f"{name}_{key}": value
        for name, count in streams.items()
        for key, value in ({"streams": count} | measures[name](count, steps)).items()
    }


def _moshi(count: int, steps: int) -> Figures:
    model, frame = _loaded(Moshi, moshi.write_synthetic, _MOSHI, count), profiling.noise(FRAME_SAMPLES)
    return _measured(model, DuplexOptions(), lambda *_: [frame], steps)


def _voxtral(count: int, steps: int) -> Figures:
    """Each stream hears speech without a pause, and writes three words a second."""
    model, turns = _loaded(Voxtral, voxtral.write_synthetic, _VOXTRAL, count), itertools.count()
    for cache, slot in itertools.product((model.shared.encoder_cache, model.shared.decoder_cache), range(count)):
        cache.clear(slot)  # a prompt is a plain call, and reads what the replays would have written
    tokens = torch.tensor([BLANK, BLANK, WORD, _A_WORD] * count)
    for bucket in model.graphs.steps[-1].buckets:
        bucket.replay = partial(
            lambda chosen: chosen.copy_(tokens[next(turns) % 4 :][: len(chosen)]), bucket.outputs.on_host[1]
        )
    for bucket in model.graphs.steps[0].buckets:
        bucket.outputs.on_host[0].copy_(torch.tensor(_SPEECH))
    frame = profiling.noise(POSITION_SAMPLES)
    figures = _measured(model, TranscribeOptions(), lambda *_: [frame], steps)
    return figures | {"listen_ms_per_stream": round(float(figures["listen_ms"]) / count, 3)}


def _voxcpm(count: int, steps: int) -> Figures:
    """The steps are patches within one long sentence."""
    model = _loaded(VoxCPM, voxcpm.write_synthetic, _VOXCPM, count)
    return _measured(model, SpeakOptions(seed=0), lambda _, step: [] if step else [SENTENCES[0], Flush()], steps)


def _loaded(build: Any, write: Callable[[Path, Any], None], config: Any, slots: int) -> Any:
    log.info("building %s for %d streams", build.__name__, slots)
    with (
        tempfile.TemporaryDirectory(prefix="antiphon-") as folder,
        target.using(target.Target(torch.device("cpu"), static=True)),
        mock.patch.object(memory, "slots_that_fit", return_value=slots),
    ):
        write(Path(folder), config)
        model = build(build.__name__, Path(folder), ModelSettings())
    model.warm_up()
    for bucket in (bucket for step in model.graphs.steps for bucket in step.buckets):
        bucket.replay = lambda: None
        for packed in (bucket.inputs, bucket.outputs):
            packed.device = packed.host  # the copies to and fro are the device's work too
    return model


def _measured(model: Model, options: Options, items: Callable[[int, int], list[Item]], steps: int) -> Figures:
    kinds_s = Counter[str]()
    rounds = _rounds_s(model, options, items, lambda step: kinds_s.update({step.kind: step.seconds}))
    list(itertools.islice(rounds, _LEAD_STEPS))
    kinds_s.clear()
    gc.freeze()  # as the worker does
    times_s = list(itertools.islice(rounds, steps))
    gc.unfreeze()
    figures: Figures = {"step_ms_mean": round(1000 * sum(times_s) / steps, 2), "step_ms_p99": in_ms(times_s, 99)}
    figures["share_of_frame"] = round(sum(times_s) / steps / model.info.chunk_s, 2)
    return figures | {f"{kind}_ms": round(1000 * seconds / steps, 2) for kind, seconds in kinds_s.items()}


def _rounds_s(
    model: Model, options: Options, items: Callable[[int, int], list[Item]], on_step: Callable[[Step], None]
) -> Iterator[float]:
    """In a round every stream is given its input, and the scheduler runs until each has had one frame's work."""
    count, heard, skipped_s = model.info.slots, 0, 0.0

    def clock() -> float:
        return time.thread_time() + skipped_s

    scheduler = Scheduler(clock, on_step)
    scheduler.add_model(model)
    fences = [Fence(number, number) for number in range(count)]
    for fence in fences:
        scheduler.submit(Open(fence, model.info.key, options))
    for step in itertools.count():
        pushes = []
        for number in range(count):
            for item in items(number, step):
                pushes.append(Push(fences[number], item))
                fences[number] = fences[number].next()
        started = time.thread_time()
        for push in pushes:
            scheduler.submit(push)
        # A voice always has more to say, and its listeners are taken to have nothing in hand.
        while (model.info.role != "tts" or heard < (step + 1) * count) and scheduler.tick(clock()):
            for report in scheduler.take_reports():
                if isinstance(report, Output):
                    if isinstance(report.event, Closed):
                        raise ModelError(f"a stream of the benchmark ended: {report.event.error}")
                    heard += isinstance(report.event, Audio)
                    scheduler.submit(Acknowledge(report.fence, size_bytes(report.event)))
        seconds = time.thread_time() - started
        skipped_s += max(0, model.info.chunk_s - seconds)  # to the next frame
        yield seconds

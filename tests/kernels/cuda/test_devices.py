"""The choice of a device, its memory and its failures, on GPUs that are made up."""

import logging
import queue
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from support.driver import Driver

from antiphon import InputError, ModelError, registry
from antiphon.core.events import Closed
from antiphon.core.inputs import ChatOptions
from antiphon.core.model import ModelInfo, Pending, Work
from antiphon.core.settings import ModelSettings
from antiphon.engine.messages import Fence, Open
from antiphon.engine.scheduler import Scheduler
from antiphon.kernels import target
from antiphon.kernels.cuda import devices
from antiphon.loading import memory
from antiphon.models.moshi import budget
from antiphon.models.moshi.config import MoshiConfig
from antiphon.models.voxcpm import model as voxcpm
from antiphon.models.voxcpm.config import VoxConfig
from antiphon.models.voxtral import model as voxtral
from antiphon.models.voxtral.config import VoxtralConfig
from antiphon.registry import loader
from antiphon.sessions.config import EngineConfig
from antiphon.streaming import profiling
from antiphon.worker import host

ILLEGAL = RuntimeError("CUDA error: an illegal memory access was encountered")
MOSHI = registry.Located("moshiko", "moshi", Path("no config, so the published sizes"))


@dataclass
class Card:
    total_gb: float = 84
    capability: tuple = (9, 0)
    error: Exception | None = None
    others_gb: float = 0
    ours_gb: float = 0


@pytest.fixture
def cards(monkeypatch):
    cards = []

    def card(name):
        return cards[torch.device(name).index]

    def add(name):
        if card(name).error:
            raise card(name).error

    def gpu_bytes():
        own = card(target.current().device)
        return tuple(int(1e9 * gb) for gb in (own.total_gb - own.others_gb - own.ours_gb, own.total_gb, own.ours_gb))

    monkeypatch.setattr(devices, "gpus", lambda: [f"cuda:{index}" for index in range(len(cards))])
    monkeypatch.setattr(devices, "_add", add)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda name: card(name).capability)
    monkeypatch.setattr(memory, "gpu_bytes", gpu_bytes)
    monkeypatch.setattr(memory, "free_host_bytes", lambda: 20 * 10**9)
    devices._usable.cache_clear()
    yield cards
    devices._usable.cache_clear()


@pytest.mark.parametrize(
    ("card", "reason"),
    [
        (Card(capability=(7, 5)), "it is sm_75"),
        (Card(error=RuntimeError("no kernel image is available")), "no kernel image"),
        (Card(total_gb=16), "--weights int8"),
        (Card(others_gb=80), "4.0 GB of memory is free"),
    ],
    ids=["old", "broken", "small", "busy"],
)
def test_auto_passes_over_a_card_that_will_not_do_and_says_why(cards, caplog, card, reason):
    cards.append(card)
    with caplog.at_level(logging.WARNING):
        chosen = loader._with_device(MOSHI, ModelSettings("auto"))
    assert (chosen.device, chosen.precision, reason in caplog.text) == ("cpu", "int8", True)
    cards.append(Card())
    devices._usable.cache_clear()
    assert loader._with_device(MOSHI, ModelSettings("auto")).device == "cuda:1"


def test_a_named_card_is_never_swapped_for_the_cpu(cards):
    cards += [Card(total_gb=16), Card(error=RuntimeError("no kernel image"))]
    with pytest.raises(ModelError, match="--weights int8"):
        loader._check(MOSHI, loader._with_device(MOSHI, ModelSettings("cuda")))
    with pytest.raises(InputError, match=r"no kernel image.*--device cpu"):
        loader._with_device(MOSHI, ModelSettings("cuda:1"))


def test_a_model_that_fits_nowhere_is_refused_with_both_reasons(cards, monkeypatch):
    cards.append(Card(total_gb=16))
    monkeypatch.setattr(memory, "free_host_bytes", lambda: 10**9)
    with pytest.raises(ModelError, match=r"on cuda:0, .*--weights int8.* On the CPU, .* 1\.0 GB"):
        loader._with_device(MOSHI, ModelSettings("auto"))


def load_in_turn(card, **given):
    """The slots of each flagship, as if its weights and caches were then put on the card."""
    config, slots = EngineConfig(**{"asr": None, "llm": None, "tts": None, "device": "cuda:0"} | given), []
    fits = {
        "voxtral": lambda own: voxtral.slots_that_fit("voxtral", VoxtralConfig(), own),
        "voxcpm2": lambda own: voxcpm.slots_that_fit("voxcpm2", VoxConfig(), own),
        "moshiko": lambda own: budget.slots_that_fit("moshiko", MoshiConfig(), own.precision, own.kv),
    }
    for role, name in config.models:
        located = registry.Located(name, name.removesuffix("ko"), MOSHI.path)
        with loader._on_device(located, config.settings(role, name), tries_kernels=False) as (build, settings):
            slots.append(fits[name](settings))
            needs = build.needs(None, settings)
        card.ours_gb += (needs.least_bytes + (slots[-1] - 1) * needs.stream_bytes) / 1e9
    return slots


def test_models_share_a_card_so_that_each_takes_about_as_many_calls(cards):
    cards.append(card := Card())
    slots = load_in_turn(card, asr="voxtral", tts="voxcpm2", duplex="moshiko", model_settings=["duplex.kv=int8"])
    assert min(slots) >= 20
    assert max(slots) - min(slots) <= 2
    assert card.ours_gb <= 0.85 * card.total_gb


@pytest.mark.parametrize(
    ("given", "slots", "most_gb"),
    [
        ({"max_streams": 3}, [4, 4], 20),
        ({"model_settings": ["asr.slots=2"]}, [2, 256], 60),
        ({"gpu_memory_gb": 30}, None, 25.5),
    ],
    ids=str,
)
def test_limits_shrink_the_caches(cards, given, slots, most_gb):
    cards.append(card := Card())
    taken = load_in_turn(card, asr="voxtral", tts="voxcpm2", **given)
    assert taken == slots if slots else min(taken) > 10
    assert card.ours_gb <= most_gb


class Failing:
    info = ModelInfo("failing", "llm", 4, "bf16", device="cuda:0")

    def __init__(self, when):
        self.when, self.warm_up = when, lambda: None

    def fail(self, when):
        if when == self.when:
            raise ILLEGAL

    def open(self, slot, options):
        self.fail("open")
        return SimpleNamespace(wants_input=lambda: True, next=lambda now: Work("tokens"))

    def step(self, kind, streams):
        self.fail("launch")
        return [ILLEGAL] if self.when == "record" else Pending(lambda: True, lambda: self.fail("finish"))


@pytest.mark.parametrize("when", ["open", "launch", "finish", "record"])
def test_a_step_that_breaks_the_device_stops_the_engine(cards, monkeypatch, when):
    cards.append(Card(error=ILLEGAL))
    monkeypatch.setattr(registry, "load", lambda *_: Failing(when))
    failures = queue.SimpleQueue()
    lanes = host.Host(lambda reports: None, failures.put)
    lanes.load(None, ModelSettings(), measure=False)
    lanes.send(Open(Fence(0, 0), Failing.info.key, ChatOptions()))
    assert "cuda:0 has stopped working" in str(failures.get(timeout=30))
    lanes.close()


@pytest.mark.parametrize("error", [None, torch.OutOfMemoryError("full for now")], ids=["sound", "full"])
def test_a_step_that_fails_on_a_working_device_ends_only_its_stream(cards, error):
    cards.append(Card(error=error))
    driver = Driver(model := Failing("launch"))
    driver.scheduler = Scheduler(lambda: 0, check_device=devices.check_alive)
    driver.scheduler.add_model(model)
    stream = driver.open(ChatOptions())
    driver.run()
    assert [type(event) for event in driver.events(stream)] == [Closed]


@pytest.mark.parametrize(
    ("device", "launches_ms", "each_ms", "context", "size"),
    [
        ("cpu", 0, 0, 2048, 32),
        ("cuda:0", 8, 0.01, 2048, 512),
        ("cuda:0", 8, 0.2, 2048, 64),
        ("cuda:0", 40, 0.2, 2048, 128),
        ("cuda:0", 8, 0, 100, 64),
    ],
)
def test_a_gpu_reads_as_much_of_a_prompt_in_a_step_as_is_quick_or_free(
    monkeypatch, device, launches_ms, each_ms, context, size
):
    monkeypatch.setattr(profiling, "fastest_s", lambda run: run())
    info = ModelInfo("model", "llm", 1, "bf16", device=device)
    assert profiling.prefill_size(info, lambda count: max(launches_ms, each_ms * count) / 1000, 32, context) == size

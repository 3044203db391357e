import gc
import os
import shutil
from collections import namedtuple
from pathlib import Path

import pytest
from support import checkpoints
from support.driver import Driver
from support.sound import babble, only

import antiphon
from antiphon import TextDelta, registry
from antiphon.core.inputs import Chat, ChatOptions, DuplexOptions, Flush, Message, SpeakOptions, TranscribeOptions
from antiphon.core.settings import ModelSettings
from antiphon.kernels import backend, linear, weight_cache


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ANTIPHON_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(weight_cache, "_LEAST_BYTES", 0)
    monkeypatch.setattr(weight_cache, "_SPARE_DISK_BYTES", 0)
    return tmp_path / "cache" / "weights"


@pytest.fixture
def packs(monkeypatch):
    """One item for each matrix that is quantised."""
    calls, pack = [], linear.pack
    monkeypatch.setattr(linear, "pack", lambda *arguments: calls.append(1) or pack(*arguments))
    return calls


@pytest.fixture
def chat(tmp_path):
    (folder := tmp_path / "chat").mkdir()
    checkpoints.tiny_chat(folder)
    return folder


def load(folder, weights="int8"):
    return registry.load(registry.locate(str(folder)), ModelSettings(weights=weights))


def answer(folder, weights="int8"):
    events = Driver(load(folder, weights)).alone(ChatOptions(), [Chat((Message("user", "Hello there"),), 16)])
    return "".join(event.text for event in only(TextDelta, events))


@pytest.mark.parametrize("family", ["moshi", "voxtral", "voxcpm"])
def test_a_second_load_quantises_nothing_and_gives_the_same_output(request, family, packs):
    options, item = {
        "moshi": (DuplexOptions(), babble("One two", 24_000)[:20_000]),
        "voxtral": (TranscribeOptions(live=False), babble("One two three")),
        "voxcpm": (SpeakOptions(seed=1, steps=2), "Hi."),
    }[family]

    def output():
        packs.clear()
        events = Driver(load(request.getfixturevalue(family), "int4")).alone(options, [item, Flush()])
        return [
            (event.text, hasattr(event, "samples") and event.samples.tobytes())
            for event in events
            if hasattr(event, "text")
        ]

    first = output()
    assert packs
    assert first
    assert output() == first
    assert not packs


def test_each_precision_has_its_own_file_and_floats_have_none(chat, cache):
    first = {weights: answer(chat, weights) for weights in ("int8", "int4", "f32")}
    assert len(list(cache.iterdir())) == 2
    assert {weights: answer(chat, weights) for weights in first} == first


def test_a_cache_may_be_shared_with_processors_that_lay_out_int4_another_way(chat, cache, monkeypatch):
    is_ours = backend.sums_in_words()
    with monkeypatch.context() as other:
        other.setattr(backend, "sums_in_words", lambda: not is_ours)
        load(chat, "int4"), load(chat, "int8")
    beside_theirs = answer(chat, "int4"), answer(chat, "int8")
    assert len(list(cache.iterdir())) == 3
    shutil.rmtree(cache)
    assert (answer(chat, "int4"), answer(chat, "int8")) == beside_theirs


def _flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at:][1:]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: _flipped(data, 1000),
        lambda data: _flipped(data, len(data) - 1),
        lambda data: _flipped(data, data.index(b'"entries": [[[') + 14),  # an offset
        lambda data: data[64:128] + data[:64] + data[128:],
    ],
)
def test_a_damaged_cache_is_rebuilt(chat, cache, damage, caplog):
    expected = answer(chat)
    (file,) = cache.iterdir()
    whole = file.read_bytes()
    file.write_bytes(damage(whole))
    assert answer(chat) == expected
    assert "damaged" in caplog.text
    assert file.read_bytes() == whole


def test_other_weights_under_the_same_name_size_and_date_are_noticed(chat, cache, monkeypatch):
    before, file = answer(chat), chat / "model.safetensors"
    status, data = file.stat(), bytearray(file.read_bytes())
    half = len(data) // 8 * 4
    data[half:] = data[half + 4 :] + data[half : half + 4]
    file.write_bytes(data)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    after = answer(chat)
    monkeypatch.setenv("ANTIPHON_CACHE_DIR", "none")
    assert after == answer(chat) != before
    assert len(list(cache.iterdir())) == 1


def test_other_code_or_another_version_makes_it_again(chat, packs, monkeypatch):
    load(chat)
    for name, value in (("_digest", lambda _: "newer"), ("VERSION", 2)):
        packs.clear()
        monkeypatch.setattr(weight_cache, name, value)
        load(chat)
        assert packs


@pytest.mark.parametrize(
    ("edited", "is_rebuilt"),
    [
        ("text/english/reading.py", False),
        ("models/whisper/weights.py", False),
        ("streaming/asr/endpointer.py", False),
        ("models/llama/weights.py", True),
        ("loading/checkpoint.py", True),
        ("kernels/cpu/weights.py", True),
    ],
)
def test_only_the_code_that_loads_this_model_makes_it_again(chat, packs, monkeypatch, edited, is_rebuilt):
    load(chat)
    packs.clear()
    read, source = Path.read_bytes, Path(antiphon.__file__).parent / edited
    assert source.exists()
    monkeypatch.setattr(Path, "read_bytes", lambda path: read(path) + b"# edited" * (path == source))
    load(chat)
    assert bool(packs) == is_rebuilt


def test_the_cache_of_a_deleted_checkpoint_goes_with_the_next_one_written(chat, cache, tmp_path):
    load(chat)
    load(shutil.move(chat, tmp_path / "moved"))
    assert len(list(cache.iterdir())) == 1


def test_a_cache_that_cannot_be_written_is_named_and_leaves_nothing(chat, cache, monkeypatch, caplog):
    free = iter([1 << 40] * 3 + [0])
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(next(free)))
    expected = answer(chat)
    assert not list(cache.iterdir())
    monkeypatch.setenv("ANTIPHON_CACHE_DIR", str(chat / "config.json"))
    assert answer(chat) == expected
    assert caplog.text.count("cannot cache the weights") == 2


def test_mapped_weights_count_as_used_memory_while_their_model_lives(chat, cache):
    load(chat)
    gc.collect()
    before, model = weight_cache.mapped_bytes.total(), load(chat)
    assert weight_cache.mapped_bytes.total() - before == pytest.approx(next(cache.iterdir()).stat().st_size, rel=0.2)
    del model
    gc.collect()
    assert weight_cache.mapped_bytes.total() == before

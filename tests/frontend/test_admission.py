from collections import Counter
from dataclasses import replace

import pytest

from antiphon import BusyError, InputError, ModelError, registry
from antiphon.core.model import CostProfile, ModelInfo
from antiphon.core.settings import ModelSettings
from antiphon.frontend.admission import Admission
from antiphon.loading import memory


def model(name, *loads, slots=16, start_s=0.0, stretch=1, **facts):
    return ModelInfo(name, "tts", slots, "f32", costs=CostProfile(loads, start_s, stretch), **facts)


def fill(admission, models, live=True):
    """The callers that got in, and the reason that the next one was given."""
    tickets = []
    while True:
        try:
            tickets.append(admission.reserve(models, live))
        except BusyError as error:
            return tickets, str(error)


def leave(admission, ticket):
    for own in list(ticket.models):
        admission.release(ticket, own)


@pytest.mark.parametrize(
    ("models", "settings", "count", "reason"),
    [
        ([model("even", 0.3)], {}, 3, "would not stay in real time"),
        ([model("batched", 0.6, 0.7, 0.8, 0.9, 0.95, 1.05)], {}, 5, "would not stay in real time"),
        ([model("asr", 0.2), model("voice", 0.1)], {}, 3, "would not stay in real time"),
        ([model("asr", 0.2, device="cuda:0"), model("voice", 0.1)], {}, 5, "would not stay in real time"),
        ([model("asr", 0.7), model("voice", 0.7)], {}, 1, "would not stay in real time"),
        ([model("elastic", 1.25, stretch=2)], {}, 1, "would not stay in real time"),
        ([model("slow", 1.25)], {}, 0, "slow needs 1.2 s here for each second"),
        ([model("slow", 1.25)], {"allow_slow": True}, 16, "all 16 slots of slow"),
        ([model("slow", 1.25)], {"allow_slow": True, "max_streams": 2}, 2, "limit of 2"),
        ([model("even", 0.3)], {"max_streams": 2}, 2, "limit of 2"),
        ([model("even", 0.3)], {"max_streams": 9}, 3, "would not stay in real time"),
        ([model("endpoint", slots=4)], {}, 4, "all 4 slots"),
    ],
)
def test_the_stated_capacity_is_admitted_and_the_next_caller_is_told_why_not(models, settings, count, reason):
    admission = Admission(**settings)
    assert admission.capacity(models) == count
    tickets, refusal = fill(admission, models)
    assert (len(tickets), reason in refusal) == (count, True)
    for ticket in tickets:
        leave(admission, ticket)
    assert (admission.taken, admission.loads(), len(fill(admission, models)[0])) == ({}, {}, count)


def test_a_conversation_reserves_all_its_stages_or_none():
    admission = Admission()
    assert len(fill(admission, [model("roomy"), model("full", slots=1)])[0]) == 1
    assert admission.taken == {"tts:roomy": 1, "tts:full": 1}


def test_models_on_one_device_share_its_time():
    admission, heavy, light = Admission(), model("heavy", 0.55), model("light", 0.1)
    ticket = admission.reserve([heavy])
    assert len(fill(admission, [light])[0]) == 4
    leave(admission, ticket)
    assert len(fill(admission, [light])[0]) == 6


def test_files_take_no_time_and_leave_slots_for_the_calls_that_fit():
    admission, asr = Admission(max_streams=3), model("asr", 0.3, 0.6, 0.9, 1.2)
    files, refusal = fill(admission, [asr], live=False)
    assert (len(files), "kept for live calls" in refusal) == (13, True)
    assert len(fill(admission, [asr])[0]) == 3


def test_memory_is_counted_across_models_with_full_caches_and_stays_with_a_used_slot():
    admission, large, small = Admission(), model("large", stream_bytes=10**9), model("small", stream_bytes=10**8)
    admission.free_bytes = 3.5e9
    assert admission.capacity([replace(large, device="cuda:0")]) == 16
    tickets, refusal = fill(admission, [large])
    assert (len(tickets), "no memory" in refusal) == (3, True)
    for ticket in tickets:
        leave(admission, ticket)
    assert len(fill(admission, [small])[0]) == 4


def test_of_ten_voices_that_start_together_those_that_would_wait_a_second_are_refused():
    now = [0.0]
    admission, voice = Admission(clock=lambda: now[0]), model("voice", 0.05, start_s=0.3)
    tickets, refusal = fill(admission, [voice])
    assert (len(tickets), "could not start in 1 s" in refusal) == (3, True)
    leave(admission, tickets[0])
    assert len(fill(admission, [voice])[0]) == 1
    now[0] = 1.0
    assert len(fill(admission, [voice])[0]) == 3


def test_lateness_overrules_the_measurement_for_a_while_and_takes_the_newest_calls():
    now = [0.0]
    admission, asr = Admission(clock=lambda: now[0]), model("asr", 0.1)
    calls = [admission.reserve([asr]) for _ in range(6)]
    admission.reserve([asr], live=False)
    assert admission.shed(0, (asr.key,)) == []
    assert "just been late" in fill(admission, [asr])[1]
    assert admission.shed(0.2, (asr.key,)) == calls[4:]
    for ticket in calls[3:]:
        leave(admission, ticket)
    assert len(fill(admission, [asr])[0]) == 1
    now[0] = 10.0
    assert len(fill(admission, [asr])[0]) == 6


def test_a_late_lane_sheds_and_pauses_only_its_own_callers():
    admission, voice, other = Admission(), model("voice", 0.1), model("other", 0.1, device="cuda:0")
    late = [admission.reserve([voice]) for _ in range(2)]
    admission.reserve([other])
    assert admission.shed(0.5, (voice.key,)) == late[1:]
    assert "just been late" in fill(admission, [voice])[1]
    assert len(fill(admission, [other])[0]) == 9


def test_a_cap_below_one_is_a_mistake():
    with pytest.raises(InputError, match="max_streams"):
        Admission(max_streams=0)


@pytest.mark.parametrize(
    ("own", "folder", "limit", "held"),
    [
        ("0::/system.slice/antiphon.service", "system.slice/antiphon.service", "memory.max", "anon"),
        ("0::/system.slice/antiphon.service", "system.slice", "memory.max", "anon"),
        ("0::/", "", "memory.max", "anon"),
        ("5:cpu,cpuacct:/other\n4:memory:/docker/abc", "memory", "memory.limit_in_bytes", "total_rss"),
    ],
)
def test_the_limit_of_any_cgroup_around_the_process_counts(tmp_path, monkeypatch, own, folder, limit, held):
    monkeypatch.setattr(memory, "_CGROUP", tmp_path)
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory.weight_cache, "mapped_bytes", Counter({True: 30, False: 20}))
    (tmp_path / "own").write_text(f"{own}\n")
    (tmp_path / folder).mkdir(parents=True, exist_ok=True)
    (tmp_path / folder / "memory.stat").write_text(f"file 700\n{held} 200\n")
    (tmp_path / folder / limit).write_text("1000\n")
    assert memory.free_host_bytes() == 1000 - 200 - 50
    (tmp_path / folder / limit).write_text("max\n")
    assert memory.free_host_bytes() > 10**6


@pytest.mark.parametrize(
    ("name", "free_gb", "message"),
    [
        ("smollm2", 0.5, "smollm2 needs 0.8 GB for its f32 weights and one call, but 0.5 GB .* --weights bf16 fits"),
        ("whisper-base", 0.1, "whisper-base needs 0.5 GB .* but 0.1 GB .* choose a smaller model"),
    ],
)
def test_a_small_model_that_does_not_fit_says_so_before_it_loads(monkeypatch, name, free_gb, message):
    monkeypatch.setattr(memory, "free_bytes", lambda: int(free_gb * 1e9))
    with pytest.raises(ModelError, match=message):
        registry.load(registry.locate(name), ModelSettings(weights="f32"))


@pytest.mark.parametrize(("device", "cores", "count"), [("cpu", 2, 8), ("cuda:0", 2, 10), ("cuda:1", 64, 14)])
def test_what_carrying_a_call_costs_is_counted(monkeypatch, device, cores, count):
    """Against the processor, and against the front end's one thread however many cores there are."""
    monkeypatch.setattr("antiphon.frontend.admission.usable_cores", lambda: cores)
    admission, voice = Admission(), model("voice", 0.01 if cores == 64 else 0.099, device=device)
    for _ in range(count):
        admission.reserve([voice], transport_cores=0.049)
    with pytest.raises(BusyError, match="real time"):
        admission.reserve([voice], transport_cores=0.049)


def test_a_replica_counts_the_relay_against_its_own_cores_in_its_room_too():
    admission, voice = Admission(cores=1, relay_cores=0.05), model("voice", 0.099)
    assert (Admission(cores=1).capacity([voice]), admission.capacity([voice])) == (10, 6)
    on_a_gpu = model("voice", 0.01, device="cuda:0")
    assert [Admission(cores=cores, relay_cores=0.24).capacity([on_a_gpu]) for cores in (1, 2)] == [4, 8]
    for left in range(6, 0, -1):
        assert admission.room([voice]) == left
        admission.reserve([voice])
    with pytest.raises(BusyError, match="real time"):
        admission.reserve([voice])


@pytest.mark.parametrize(
    ("turn_load", "voice_load", "chat_load", "count"),
    [(0.1, 0.05, 0, 10), (0.1, 0.2, 0, 5), (0.1, 0.05, 0.1, 5), (0, 0.05, 0, 2)],
)
def test_conversations_count_as_all_listening_or_all_speaking(turn_load, voice_load, chat_load, count):
    asr = ModelInfo("asr", "asr", 16, "int8", costs=CostProfile((0.4,), turn_load=turn_load))
    stages = [asr, replace(model("chat", chat_load), role="llm"), model("voice", voice_load)]
    admission = Admission()
    assert (admission.capacity(stages), admission.capacity([asr])) == (count, 2)
    admission.reserve([asr])
    assert len(fill(admission, stages)[0]) == max(1, int(0.6 * count))

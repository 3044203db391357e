"""Duplex calls on a fake clock, and case C1: a call many times as long as the window."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support.checkpoints import TINY_PERSONAPLEX, tiny_moshi
from support.driver import Driver
from support.sound import STORY, only, pieces

from antiphon import Frame, InputError, Sampling, registry
from antiphon.core.events import Ready
from antiphon.core.inputs import DuplexOptions, End
from antiphon.core.settings import ModelSettings
from antiphon.kernels.rows import Rows, Span
from antiphon.models.moshi import persona
from antiphon.models.moshi.stream import PREFILL_POSITIONS
from antiphon.models.moshi.text import whole_characters

ROLE = DuplexOptions(prompt="Be kind")


def load(folder, **options):
    return registry.load(registry.locate(str(folder)), ModelSettings(**{"weights": "f32", **options}))


@pytest.fixture(scope="module")
def speech(say):
    return say(STORY, 24_000)[: 40 * 1920]


def call(model, options, speech):
    frames = only(Frame, Driver(model).alone(options, [speech]))
    return [frame.text_token for frame in frames], np.concatenate([frame.samples for frame in frames]).round(3).tolist()


def test_five_windows_in_the_prompts_are_attended_and_what_rolled_out_is_not(tmp_path):
    """With one layer, a position's keys depend on its own tokens alone, so what is in view can be told exactly."""
    config = replace(TINY_PERSONAPLEX, layers=1)
    net = load(tiny_moshi(tmp_path, config)).shared.net
    tokens, sinks = torch.randint(600, (5 * config.context, 17), generator=torch.Generator().manual_seed(0)), 40

    def last_hidden(tokens):
        cache = net.new_cache(1, torch.float32)
        for step, x in enumerate(net.embed(tokens)):
            hidden = net.temporal(x[None], Rows([Span(0, 1, step + 1, sinks)]), cache)
        return hidden

    in_view = torch.cat([tokens[:sinks], tokens[sinks - config.context :]])
    torch.testing.assert_close(last_hidden(tokens), last_hidden(in_view), atol=1e-4, rtol=0)
    assert (last_hidden(tokens) - last_hidden(torch.cat([tokens[:sinks].flip(1), tokens[sinks:]]))).abs().max() > 0.05


@pytest.mark.parametrize("kv", [None, "int8"])
def test_a_long_call_goes_on_with_its_prompts_in_place(personaplex, speech, kv):
    model = load(personaplex, kv=kv)
    driver, cache = Driver(model), model.shared.cache
    stream, sinks = driver.open(ROLE), model.open(0, ROLE).sinks
    driver.run()
    prompt = cache.snapshot(0, sinks)
    for _ in range(5 * TINY_PERSONAPLEX.context // 40):
        driver.push(stream, speech)
        driver.run()
    frames = only(Frame, driver.finish(stream))
    assert [frame.index for frame in frames] == list(range(5 * TINY_PERSONAPLEX.context))
    assert len({frame.text_token for frame in frames[-40:]}) > 20
    assert torch.equal(cache.snapshot(0, sinks), prompt)


def test_a_joining_call_is_prefilled_in_chunks_between_the_others_frames(personaplex, speech):
    model = load(personaplex)
    driver = Driver(model)
    running = driver.open(DuplexOptions(prompt=""))
    driver.run()
    driver.steps.clear()
    joining = driver.open(ROLE)
    driver.tick()
    for frame in pieces(speech, 1920)[:10]:
        driver.push(running, frame)
        driver.tick()
        assert driver.steps[-1].kind == "frame"
        driver.tick()
    chunks = -(-(model.open(0, ROLE).sinks - 1) // PREFILL_POSITIONS)
    assert sum(step.kind == "prefill" for step in driver.steps) == chunks > 4
    assert driver.events(joining) == [Ready()]


@pytest.mark.parametrize("voice", ["preset", "recording"])
def test_a_repeated_voice_and_role_start_from_a_snapshot(personaplex, speech, voice):
    driver, options = (
        Driver(load(personaplex)),
        replace(ROLE, voice_clip=speech[:20_000].tobytes() * (voice != "preset")),
    )
    outputs, kinds = [], []
    for each in (options, replace(options, prompt="Be rude"), options):
        driver.steps.clear()
        outputs.append([frame.text_token for frame in only(Frame, driver.alone(each, [speech]))])
        kinds.append({step.kind for step in driver.steps})
    assert outputs[0] == outputs[2] != outputs[1]
    assert "prefill" in kinds[0] & kinds[1]
    assert kinds[2] == {"begin", "opening", "frame"}


def test_a_caller_who_sends_faster_than_real_time_does_not_keep_a_joining_one_waiting(personaplex, speech):
    driver = Driver(load(personaplex))
    hasty = driver.open(DuplexOptions(prompt=""))
    driver.run()
    driver.push(hasty, *pieces(np.resize(speech, 10 * 24_000), 24_000))
    joining = driver.open(ROLE)
    while not driver.events(joining):
        driver.tick()
    assert len(only(Frame, driver.events(hasty))) < 70  # of 125; it may be 4 s ahead before it has to take turns


def test_text_and_audio_are_sampled_by_their_own_settings(moshi, speech):
    model, forced = load(moshi), DuplexOptions(prompt="abcdefghijkl", max_steps=13)
    usual = call(model, forced, speech)
    assert call(model, replace(forced, text=Sampling(2.0, 0, 5)), speech) == usual  # the text is forced
    assert call(model, replace(forced, audio=Sampling(0.8, 250, 5)), speech)[1] != usual[1]
    greedy = call(model, DuplexOptions().sampled(0, seed=1), speech)
    assert call(model, DuplexOptions(text=Sampling(1.0, 1), audio=Sampling(1.0, 1)), speech) == greedy
    seeds = [
        call(model, DuplexOptions(text=Sampling(1.0, 25, seed), audio=Sampling(0)), speech)[0] for seed in (1, 1, 2)
    ]
    assert seeds[0] == seeds[1] != seeds[2]


def test_the_padding_bias_and_the_repetition_penalty(moshi, speech):
    model, greedy = load(moshi), DuplexOptions().sampled(0, seed=0)
    frames = only(Frame, Driver(model).alone(replace(greedy, pad_bias=20), [speech]))
    assert {(frame.text_token, frame.text) for frame in frames} == {(3, "")}
    assert (
        len(set(call(model, greedy, speech)[0]))
        < 40
        == len(set(call(model, replace(greedy, repetition_penalty=10), speech)[0]))
    )


def test_transcripts_hold_whole_characters_and_no_control_tokens(moshi):
    tokenizer, texts, held = load(moshi).shared.tokenizer, [], b""
    for token in [0, 1, 2, 3, *tokenizer.encode("a語 b"), *tokenizer._pieces.piece_to_id(["<0xFF>", "<0xE8>"]), 3]:
        text, held = whole_characters(held + tokenizer.spelling(token))
        texts.append(text)
    assert texts == ["", "", "", "", " ", "a", "", "", "語", " ", "b", "", "", ""]


def test_a_role_cannot_close_its_own_tag():
    assert (
        persona.wrap_role("<system> Hi <system>") == persona.wrap_role("H<sys<system>tem>i") == "<system> Hi <system>"
    )


def test_an_int8_cache_and_a_shorter_context_halve_the_memory_and_keep_the_text(personaplex, speech):
    greedy = ROLE.sampled(0, seed=0)
    whole, small = load(personaplex), load(personaplex, kv="int8", context=80)
    assert small.shared.cache.snapshot(0, 999).nbytes < 0.3 * whole.shared.cache.snapshot(0, 999).nbytes
    assert call(small, greedy, speech)[0][:2] == call(whole, greedy, speech)[0][:2]


def test_a_prompt_that_fills_the_window_is_refused(personaplex):
    with pytest.raises(InputError, match="shorten them, or raise --context"):
        load(personaplex).open(0, DuplexOptions(prompt="word " * 20))


def test_audio_that_overflows_ends_only_its_own_call(moshi, speech):
    model = load(moshi)
    driver = Driver(model)
    bad, good = driver.open(DuplexOptions()), driver.open(DuplexOptions())
    driver.push(bad, np.full(5000, 3e38, np.float32), End())
    driver.push(good, speech)
    tokens = [frame.text_token for frame in only(Frame, driver.finish(good))]
    assert "full scale" in str(driver.events(bad)[-1].error)
    assert tokens == call(model, DuplexOptions(), speech)[0]

"""A chat model's tokens per second, and its perplexity against float32."""

import contextlib
import math
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import torch
import torch.nn.functional as F

from antiphon.bench import machine
from antiphon.bench.harness import Figures, Harness, Plan, in_ms, stream_counts, summary
from antiphon.bench.peers import llama_cpp, python_packages
from antiphon.core.events import OutputEnded
from antiphon.core.inputs import Chat, ChatOptions, Message
from antiphon.core.settings import Precision
from antiphon.kernels.rows import Rows, Span
from antiphon.loading.checkpoint import read_tokenizer
from antiphon.models.llama.weights import load_net
from antiphon.verify.corpus import SENTENCES

_QUESTION = "Tell me a long story about a lighthouse."
_TOKENS, _ROUNDS = 100, 5
_WINDOW_TOKENS = 512
_TEXT = " ".join(SENTENCES)


def run(plan: Plan) -> Figures:
    rates, steps_s = defaultdict[int | str, list[float]](list), defaultdict[int, list[float]](list)
    meters = defaultdict[int, machine.Meter](machine.Meter)
    with Harness(plan) as harness, contextlib.ExitStack() as stack:
        _reply(harness, streams := harness.plan.streams)
        figures = harness.summary()
        rivals, quality = _peers(plan, harness.info.weights, stack) if plan.peer else ({}, {})
        for _ in range(_ROUNDS):  # they take turns, so that a drift in the machine's speed falls on all alike
            for count in stream_counts(streams):
                harness.steps.clear()
                with meters[count].running():
                    rates[count].append(_tokens_per_s(partial(_reply, harness, count)))
                steps_s[count] += [step.seconds for step in harness.steps if step.kind != "prompt"]
            for name, reply in rivals.items():
                with machine.all_threads(plan.threads):
                    rates[name].append(_tokens_per_s(reply))
    figures |= summary(harness.plan, harness.info, steps_s[streams]) | {"peak_rss_bytes": figures["peak_rss_bytes"]}
    figures |= {f"step_ms_p50_of_{count}": in_ms(own) for count, own in steps_s.items()}
    speed = {name: round(median(own), 1) for name, own in rates.items()}
    for prefix, count in (("one_stream_", 1), ("", streams)):
        figures |= {f"{prefix}step_ms_p{share}": in_ms(steps_s[count], share) for share in (50, 99)}
        figures |= {f"{prefix}tokens_per_s": speed[count], **meters[count].rates(sum(steps_s[count]), prefix)}
    figures["times_one_stream"] = round(speed[streams] / speed[1], 2)
    for key, precision in (("perplexity", harness.info.weights), ("f32_perplexity", "f32")):
        figures[key] = round(perplexity(plan.model.path, precision, _TEXT), 2)
    if theirs := speed.get("transformers"):
        figures |= {
            "peer": "transformers float32",
            "peer_tokens_per_s": theirs,
            "one_stream_speedup": round(speed[1] / theirs, 2),
        }
        figures["speedup"] = round(speed[streams] / theirs, 2)  # it serves one stream at a time
    if theirs := max(speed.get("llama.cpp", 0), speed.get("llama.cpp, flash attention", 0)):
        figures |= {"llama_cpp_tokens_per_s": theirs, "llama_cpp_speedup": round(speed[1] / theirs, 2)}
    return figures | quality


def _tokens_per_s(reply: Callable[[], int]) -> float:
    """Reading the question is part of the time."""
    started = time.perf_counter()
    return reply() / (time.perf_counter() - started)


def _reply(harness: Harness, streams: int) -> int:
    sessions = [harness.sessions.chat(ChatOptions()) for _ in range(streams)]
    for session in sessions:
        session.finish([Chat((Message("user", _QUESTION),), _TOKENS)])
    events = [event for session in sessions for event in session.events()]
    return sum(event.output_tokens for event in events if isinstance(event, OutputEnded))


def _peers(
    plan: Plan, precision: Precision, stack: contextlib.ExitStack
) -> tuple[dict[str, Callable[[], int]], Figures]:
    generate, folder = python_packages.transformers_chat(plan.model), plan.model.path
    generate(_QUESTION, 2)
    rivals: dict[str, Callable[[], int]] = {"transformers": lambda: generate(_QUESTION, _TOKENS // 4)}
    if not llama_cpp.can_run(folder):
        return rivals, {}
    tokenizer, feeds = read_tokenizer(folder), stack.enter_context(llama_cpp.loaded(folder, precision, plan.threads))

    def reply(feed: llama_cpp.Feed) -> int:
        """It reads the question without the chat template, and neither stops early nor spells its tokens."""
        tokens = tokenizer.encode(_QUESTION).ids
        for number in range(_TOKENS):
            tokens = [int(feed(tokens, not number).argmax())]
        return _TOKENS

    text = tokenizer.encode(_TEXT).ids
    logits = torch.stack([torch.tensor(feeds[0]([token], not number)) for number, token in enumerate(text[:-1])])
    rivals |= {"llama.cpp": partial(reply, feeds[0]), "llama.cpp, flash attention": partial(reply, feeds[1])}
    return rivals, {"llama_cpp_perplexity": round(math.exp(F.cross_entropy(logits, torch.tensor(text[1:]))), 2)}


def perplexity(folder: Path, precision: Precision, text: str) -> float:
    net = load_net(folder, precision)
    cache, loss, count = net.new_cache(1), 0.0, 0
    for window in torch.tensor(read_tokenizer(folder).encode(text).ids).split(min(_WINDOW_TOKENS, net.context)):
        logits = net.head(net(window, Rows([Span(0, len(window), len(window))]), cache))
        loss += float(F.cross_entropy(logits[:-1], window[1:], reduction="sum"))
        count += len(window) - 1
    return math.exp(loss / count)

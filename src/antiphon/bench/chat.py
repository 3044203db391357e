"""A chat model's tokens per second, and its perplexity against float32."""

import math
import time
from pathlib import Path

import torch
import torch.nn.functional as F

from antiphon.bench import peers
from antiphon.bench.corpus import SENTENCES
from antiphon.bench.rig import Figures, Plan, Rig
from antiphon.core.events import OutputEnded
from antiphon.core.inputs import Chat, ChatOptions, Message
from antiphon.core.model import Width
from antiphon.kernels.rows import Rows, Span
from antiphon.models.checkpoint import read_tokenizer
from antiphon.models.llama.weights import load_net
from antiphon.runtime.session import Session

_QUESTION = "Tell me a long story about a lighthouse."
_TOKENS = 100
_WINDOW_TOKENS = 512


def run(plan: Plan) -> Figures:
    with Rig(plan) as rig:
        alone = _tokens_per_s(rig, 1)
        rig.steps.clear()
        together = _tokens_per_s(rig, rig.plan.streams)
        figures = rig.summary() | {"one_stream_tokens_per_s": round(alone, 1), "tokens_per_s": round(together, 1)}
    for key, width in (("perplexity", rig.info.weights), ("f32_perplexity", "f32")):
        figures[key] = round(perplexity(plan.model.path, width, " ".join(SENTENCES)), 2)
    if plan.peer:
        generate = peers.transformers_chat(plan.model, plan.threads)
        generate(_QUESTION, 2)
        started = time.perf_counter()
        theirs = generate(_QUESTION, _TOKENS) / (time.perf_counter() - started)
        figures |= {
            "peer": "transformers float32",
            "peer_tokens_per_s": round(theirs, 1),
            "speedup": round(alone / theirs, 2),
        }
    return figures


def _tokens_per_s(rig: Rig, streams: int) -> float:
    sessions = [Session(rig.client, [("llm", ChatOptions())]) for _ in range(streams)]
    started = time.perf_counter()
    for session in sessions:
        session.finish([Chat((Message("user", _QUESTION),), _TOKENS)])
    events = [event for session in sessions for event in session.events()]
    return sum(event.output_tokens for event in events if isinstance(event, OutputEnded)) / (
        time.perf_counter() - started
    )


def perplexity(folder: Path, width: Width, text: str) -> float:
    net = load_net(folder, width)
    cache, loss, count = net.new_cache(1), 0.0, 0
    for window in torch.tensor(read_tokenizer(folder).encode(text).ids).split(min(_WINDOW_TOKENS, net.context)):
        logits = net.head(net(window, Rows([Span(0, len(window), len(window))]), cache))
        loss += float(F.cross_entropy(logits[:-1], window[1:], reduction="sum"))
        count += len(window) - 1
    return math.exp(loss / count)

"""A real language model's perplexity far past a rolling window, in the formats that Moshi and Voxtral run in.

The text is the part of Python's language reference that comes with the interpreter.
"""

import argparse
import contextlib
import itertools
import json
import math
from pydoc_data.topics import topics

import torch
import torch.nn.functional as F
from support.targets import gpu_arithmetic

from antiphon import registry
from antiphon.kernels import backend, target
from antiphon.kernels.rows import Rows, Span
from antiphon.loading.checkpoint import read_tokenizer
from antiphon.models.llama.weights import load_net
from antiphon.nn import rope
from antiphon.nn.cache import SINKS, KVCache

CHUNK = 250
# The arithmetic and the weights, each with its caches. The published weights are bfloat16 and the CPU multiplies them
# in float32, so the first row is exact.
RUNS = {
    "cpu-bf16": ["f32"],
    "cpu-int8": ["bf16", "int8"],
    "cpu-int4": ["bf16", "int8"],
    "gpu-bf16": ["bf16"],
    "gpu-int8": ["int8"],
    "gpu-int4": ["int8"],
}
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "int8": torch.int8}


def losses(net, tokens, kv, sinks):
    """Of each token but the first, in nats."""
    window, head_dim, result = net.context, 2 * len(net.frequencies), []
    cache = KVCache(1, len(net.blocks), net.kv_heads, window + CHUNK - 1, head_dim, DTYPES[kv])
    for first in range(0, len(tokens) - 1, CHUNK):
        inputs, targets = tokens[:-1][first : first + CHUNK], tokens[1:][first : first + CHUNK]
        rows = Rows([Span(0, len(inputs), first + len(inputs), sinks)])
        turn = rope.rotation(net.frequencies, rows.positions)
        to_sinks = rope.to_sinks(net.frequencies, rows.positions, window)
        hidden = net.blocks(net.embedding[inputs].float(), rows, cache.rings, turn, to_sinks=to_sinks)
        result.append(F.cross_entropy(net.head(hidden), targets, reduction="none"))
    return torch.cat(result)


def text_tokens(folder, count):
    text = " ".join(" ".join(topics[name] for name in ("execmodel", "objects", "types", "specialnames")).split())
    return torch.tensor(read_tokenizer(folder).encode(text).ids[: count + 1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", default=list(RUNS))
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--window", type=int, default=375)
    parser.add_argument("--tokens", type=int, default=3000)
    parser.add_argument("--kv", choices=DTYPES, help="only this cache")
    parser.add_argument("--sinks", type=int, nargs="+", default=[SINKS])
    parser.add_argument("--threads", type=int)
    given = parser.parse_args()
    torch.set_num_threads(backend.start(given.threads))
    folder = registry.locate(given.model).path
    tokens = text_tokens(folder, given.tokens)
    for run in given.runs:
        device, weights = run.split("-")
        with gpu_arithmetic() if device == "gpu" else contextlib.nullcontext(target.HOST) as where, target.using(where):
            net = load_net(folder, weights, given.window)
            for kv, sinks in itertools.product([given.kv] if given.kv else RUNS[run], given.sinks):
                nats = losses(net, tokens, kv, sinks)
                windows = [round(math.exp(part.mean()), 2) for part in nats.split(given.window)]
                figures = {"tokens": len(nats), "perplexity": round(math.exp(nats.mean()), 3), "by_window": windows}
                print(json.dumps({"run": run, "kv": kv, "sinks": sinks} | figures), flush=True)
            del net


if __name__ == "__main__":
    main()

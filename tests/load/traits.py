"""Measures outlier channels, massive activations and attention sinks on the real weights that can be downloaded."""

import torch
from perplexity import text_tokens
from support.traits import measuring

from antiphon import registry
from antiphon.core.settings import ModelSettings
from antiphon.kernels import backend
from antiphon.kernels.rows import Rows, Span
from antiphon.library.engine import Engine
from antiphon.loading.checkpoint import read_tokenizer
from antiphon.models.llama.weights import load_net
from antiphon.models.mimi.config import FRAME_SAMPLES
from antiphon.models.whisper.net import POSITION_SAMPLES
from antiphon.verify.corpus import SENTENCES
from antiphon.verify.moshi import _round_trip

TEXT = " ".join(SENTENCES[:2])


def load(name):
    """These weights are exact in bfloat16 or close to it, and the CPU multiplies in float32."""
    return registry.load(registry.locate(name), ModelSettings(weights="bf16", threads=1))


def measured(traits):
    with Engine(asr=None, llm=None, allow_slow=True) as engine:
        speech = {rate: engine.speak(TEXT, sample_rate=rate).samples for rate in (16_000, 24_000)}
    for name in ("HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM2-1.7B-Instruct"):
        folder = registry.locate(name).path
        net = load_net(folder, "bf16", 256)
        net(text_tokens(folder, 127), Rows([Span(0, 128, 128)]), net.new_cache(1))
        yield name, traits()
    whisper = load("whisper-small")
    net, positions = whisper.net, speech[16_000].size // POSITION_SAMPLES + 200
    caches, x = net.new_caches(1), net.embed_audio(speech[16_000], positions)
    for stage in range(net.encoder_stages):
        x = net.encode(stage, x, 0, caches)
    yield "Whisper small, encoder", traits()
    tokenizer = read_tokenizer(registry.locate("whisper-small").path)
    prompt = f"<|startoftranscript|><|en|><|transcribe|><|notimestamps|> {TEXT}"
    tokens = torch.tensor(tokenizer.encode(prompt, add_special_tokens=False).ids)
    net.decode(tokens, *(Rows([Span(0, len(tokens), end)]) for end in (len(tokens), positions)), caches)
    yield "Whisper small, decoder", traits()
    _round_trip(load("mimi").net, torch.from_numpy(speech[24_000][: 64 * FRAME_SAMPLES])[None], 8)
    yield "Mimi", traits()


if __name__ == "__main__":
    backend.adopt_thread()
    with measuring() as traits:
        for name, own in measured(traits):
            print(f"{name:<40}", *(f"{key} {value:.2f}" for key, value in own._asdict().items()), flush=True)

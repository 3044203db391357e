"""The other implementations that benchmarks run beside."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from antiphon.registry import SHORT_NAMES, Located, hub
from antiphon.verify.corpus import Clip


def faster_whisper(model: Located, threads: int, batched: bool = False) -> Callable[[Clip], str]:
    """int8 and greedy, on the same checkpoint. It is told the language, and computes no times: its fastest setting."""
    from ctranslate2.converters import TransformersConverter
    from faster_whisper import BatchedInferencePipeline, WhisperModel

    if model.name in SHORT_NAMES:  # the converter wants a file that Antiphon has no use for
        hub.fetch_files(SHORT_NAMES[model.name][1], ["preprocessor_config.json"], download=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch) / "model"
        TransformersConverter(str(model.path)).convert(str(folder), quantization="int8")
        for name in ("tokenizer.json", "preprocessor_config.json"):
            if (model.path / name).exists():
                shutil.copy(model.path / name, folder)
        peer = WhisperModel(str(folder), "cpu", compute_type="int8", cpu_threads=threads)

    peer = BatchedInferencePipeline(peer) if batched else peer

    def transcribe(clip: Clip) -> str:
        segments, _ = peer.transcribe(clip.samples, language=clip.language, beam_size=1, without_timestamps=True)
        return "".join(segment.text for segment in segments)

    return transcribe


def transformers_chat(model: Located) -> Callable[[str, int], int]:
    """Greedy, in float32. Returns how many tokens it generated."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(model.path)
    peer = AutoModelForCausalLM.from_pretrained(model.path, dtype=torch.float32)

    def generate(question: str, max_tokens: int) -> int:
        messages = [{"role": "user", "content": question}]
        inputs = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt", return_dict=True
        )
        return (
            peer.generate(**inputs, max_new_tokens=max_tokens, do_sample=False).shape[1] - inputs["input_ids"].shape[1]
        )

    return generate

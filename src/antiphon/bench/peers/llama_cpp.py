"""llama.cpp as a peer, through the C functions that `llama-cpp-python` builds, on the same checkpoint."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.torch import load_file

from antiphon.core.errors import ModelError
from antiphon.core.settings import Precision
from antiphon.loading.checkpoint import read_json

FORMATS = {"f32": "F32", "bf16": "BF16", "int8": "Q8_0", "int4": "Q4_0"}
_CONTEXT = 512

Feed = Callable[[Sequence[int], bool], NDArray[np.float32]]  # tokens, and whether they are the first -> next logits


def can_run(folder: Path) -> bool:
    """Only the plain architecture is converted."""
    is_plain = read_json(folder / "config.json")["model_type"] == "llama" and (folder / "model.safetensors").exists()
    return is_plain and find_spec("llama_cpp") is not None


@contextlib.contextmanager
def loaded(folder: Path, precision: Precision, threads: int) -> Iterator[list[Feed]]:
    """Without flash attention and with it, since either may be faster."""
    import llama_cpp as api

    with contextlib.ExitStack() as stack:
        path = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "model.gguf"
        vocabulary = _convert(folder, path, precision)
        api.set_verbose(False)
        api.llama_backend_init()
        if not (model := api.llama_model_load_from_file(bytes(path), api.llama_model_default_params())):
            raise ModelError("llama.cpp cannot load the converted checkpoint")
        stack.callback(api.llama_model_free, model)

        def feeder(flash_attention: int) -> Feed:
            settings = api.llama_context_default_params()
            settings.n_ctx, settings.n_threads, settings.n_threads_batch = _CONTEXT, threads, threads
            settings.flash_attn_type = flash_attention
            context = api.llama_init_from_model(model, settings)
            stack.callback(api.llama_free, context)

            def feed(tokens: Sequence[int], is_first: bool) -> NDArray[np.float32]:
                if is_first:
                    api.llama_memory_clear(api.llama_get_memory(context), False)
                held = (api.llama_token * len(tokens))(*tokens)
                if api.llama_decode(context, api.llama_batch_get_one(held, len(tokens))):
                    raise ModelError("llama.cpp failed to decode")
                return np.ctypeslib.as_array(api.llama_get_logits_ith(context, -1), (vocabulary,))

            return feed

        yield [feeder(0), feeder(1)]


def _convert(folder: Path, path: Path, precision: Precision) -> int:
    """It is given tokens, so it needs only the vocabulary's size, which this returns."""
    import gguf

    config, writer = read_json(folder / "config.json"), gguf.GGUFWriter(path, "llama")
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    settings: dict[str, Any] = {
        "tokenizer_model": "no_vocab",
        "vocab_size": config["vocab_size"],
        "context_length": config["max_position_embeddings"],
        "embedding_length": config["hidden_size"],
        "feed_forward_length": config["intermediate_size"],
        "block_count": config["num_hidden_layers"],
        "head_count": heads["q_proj"],
        "head_count_kv": heads["k_proj"],
        "layer_norm_rms_eps": config["rms_norm_eps"],
        "rope_freq_base": float((config.get("rope_parameters") or config).get("rope_theta", 10_000)),
    }
    for name, value in settings.items():
        getattr(writer, f"add_{name}")(value)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(folder / "model.safetensors").items():
        if count := heads.get(name.split(".")[-2]):  # its rotation pairs neighbours
            tensor = tensor.unflatten(0, (count, 2, -1)).transpose(1, 2).flatten(0, 2)
        kind = gguf.GGMLQuantizationType[FORMATS[precision] if tensor.ndim == 2 else "F32"]
        data = gguf.quants.quantize(tensor.float().numpy(), kind)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return config["vocab_size"]

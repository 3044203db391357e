"""whisper.cpp as a peer: its own server, on the same checkpoint in q8_0."""

import contextlib
import io
import math
import re
import shutil
import socket
import struct
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import httpx
import numpy as np
import soundfile
from safetensors.torch import load_file

from antiphon.bench.peers import program
from antiphon.core.errors import ModelError
from antiphon.loading.checkpoint import read_json
from antiphon.models.whisper.net import POSITION_SAMPLES
from antiphon.models.whisper.vocabulary import Vocabulary
from antiphon.nn.mel import mel_filters
from antiphon.verify.corpus import SAMPLE_RATE, Clip

_MARGIN_S, _MIN_WINDOW_S = 4, 10  # with less silence in its window, Whisper begins to loop
_PROGRAM = program("whisper-server")
_MAGIC, _ALL_Q8_0 = 0x67676D6C, 2007  # version 2 of the quantised formats, and file type 7
_SIZES = (
    "vocab_size max_source_positions d_model encoder_attention_heads encoder_layers "
    "max_target_positions d_model decoder_attention_heads decoder_layers num_mel_bins"
)
_RENAMED = {
    r"^model\.": "",
    r"embed_positions\.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
    r"^encoder\.layer_norm": "encoder.ln_post",
    "layers": "blocks",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "final_layer_norm": "mlp_ln",
    "layer_norm": "ln",
    **{"fc1": "mlp.0", "fc2": "mlp.2", "q_proj": "query", "k_proj": "key", "v_proj": "value", "out_proj": "out"},
}


def is_installed() -> bool:
    return shutil.which(_PROGRAM) is not None


@contextlib.contextmanager
def serving(folder: Path, threads: int) -> Iterator[Callable[[Clip], str]]:
    """Greedy, with flash attention. It is told the language, computes no times, and gets a shortened window."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    most = read_json(folder / "config.json")["max_source_positions"]
    http = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=None, trust_env=False)

    def transcribe(clip: Clip) -> str:
        soundfile.write(wav := io.BytesIO(), clip.samples, SAMPLE_RATE, format="WAV")
        positions = math.ceil(max(_MIN_WINDOW_S, clip.duration_s + _MARGIN_S) * SAMPLE_RATE / POSITION_SAMPLES)
        fields = {"language": clip.language, "audio_ctx": str(min(most, positions))}
        try:
            return http.post("/inference", files={"file": wav.getvalue()}, data=fields).json()["text"]
        except httpx.TransportError as error:
            raise ModelError(f"{_PROGRAM} stopped answering ({error}); rebuild it or take it off the PATH") from None

    with http, tempfile.NamedTemporaryFile() as file:
        _convert(folder, file)
        flags = f"--host 127.0.0.1 --port {port} -t {threads} --best-of 1 --no-timestamps --no-gpu --flash-attn -nlp"
        quiet = subprocess.DEVNULL
        with subprocess.Popen([_PROGRAM, "-m", file.name, *flags.split()], stdout=quiet, stderr=quiet) as process:
            try:
                while not _answers(http):
                    if process.poll() is not None:
                        raise ModelError(f"{_PROGRAM} ended with status {process.returncode}")
                    time.sleep(0.1)
                yield transcribe
            finally:
                process.kill()


def _answers(http: httpx.Client) -> bool:
    with contextlib.suppress(httpx.TransportError):
        return http.get("/health").is_success
    return False


def _convert(folder: Path, file: IO[bytes]) -> None:
    from gguf import GGMLQuantizationType as Type
    from gguf.quants import quantize

    def integers(*values: int) -> None:
        file.write(struct.pack(f"<{len(values)}i", *values))

    config, vocabulary = read_json(folder / "config.json"), Vocabulary(folder)
    filters = mel_filters(config["num_mel_bins"]).astype(np.float32)
    integers(_MAGIC, *(config[name] for name in _SIZES.split()), _ALL_Q8_0, *filters.shape)
    file.write(filters.tobytes())
    integers(vocabulary.end)
    for token in range(vocabulary.end):
        integers(len(spelling := vocabulary.spelling([token])))
        file.write(spelling)
    for name, tensor in load_file(folder / "model.safetensors").items():
        if not name.startswith("model."):
            continue
        for theirs, ours in _RENAMED.items():
            name = re.sub(theirs, ours, name)
        values = tensor.float().numpy()
        kind = Type.F32 if "positional" in name else {1: Type.F32, 2: Type.Q8_0, 3: Type.F16}[values.ndim]
        shape = (1, len(values)) if re.search(r"conv\d\.bias", name) else values.shape[::-1]
        integers(len(shape), len(name), kind, *shape)
        file.write(name.encode() + quantize(values, kind).tobytes())
    file.flush()

"""From a short name, a hub id or a folder to a model's files and its family. Only loading imports torch."""

import contextlib
import ctypes
import importlib
import json
import pickle
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from antiphon.core.errors import AntiphonError, ModelError
from antiphon.core.model import LoadOptions, Model, Role
from antiphon.models.mimi import WEIGHTS_NAME as MIMI_FILE
from antiphon.registry import hub


class Family(NamedTuple):
    role: Role
    constructor: str  # module:class, called with (name, path, options), as is its `check` if it has one
    recognises: Callable[[Path], bool]


def _config(path: Path, name: str = "config.json") -> dict[str, Any]:
    try:
        return dict(json.loads((path / name).read_bytes()))
    except OSError:
        return {}
    except (ValueError, TypeError) as error:
        raise ModelError(f"{path / name} is not a JSON object ({error}); download the model again") from None


def _model_type_in(*types: str) -> Callable[[Path], bool]:
    return lambda path: _config(path).get("model_type") in types


def _is_voxtral(path: Path) -> bool:
    return _config(path).get("model_type") == "voxtral_realtime" or "ada_rms_norm_t_cond" in _config(
        path, "params.json"
    )


def _is_voxcpm(path: Path) -> bool:
    """Its predecessors count too, so that the loader can say why they do not fit."""
    return str(_config(path).get("architecture")).lower().startswith("voxcpm")


def _is_piper(path: Path) -> bool:
    return path.suffix == ".onnx" or any(path.glob("*.onnx.json"))


def _is_moshi(path: Path) -> bool:
    """Kyutai's other models count too, so that the loader can say why they do not fit."""
    return "dep_q" in _config(path) or any(path.glob("tokenizer_*.model"))


def _is_mimi(path: Path) -> bool:
    return path.suffix == ".safetensors" or (path / MIMI_FILE).exists() or _model_type_in("mimi")(path)


# The first that recognises a path takes it.
FAMILIES = {
    "whisper": Family("asr", "antiphon.models.whisper.model:Whisper", _model_type_in("whisper")),
    "voxtral": Family("asr", "antiphon.models.voxtral.model:Voxtral", _is_voxtral),
    "llama": Family("llm", "antiphon.models.llama.model:Llama", _model_type_in("llama", "mistral", "qwen2", "qwen3")),
    "piper": Family("tts", "antiphon.models.piper.model:Piper", _is_piper),
    "voxcpm2": Family("tts", "antiphon.models.voxcpm.model:VoxCPM", _is_voxcpm),
    "personaplex": Family("duplex", "antiphon.models.moshi.model:Moshi", _model_type_in("personaplex")),
    "moshi": Family("duplex", "antiphon.models.moshi.model:Moshi", _is_moshi),
    "mimi": Family("codec", "antiphon.models.mimi.model:Mimi", _is_mimi),
    "echo": Family("duplex", "antiphon.models.echo.model:Echo", _model_type_in("echo")),
}
JOBS: dict[Role, str] = {"asr": "transcribe", "llm": "chat", "tts": "speak", "duplex": "converse", "codec": "encode"}
DEFAULTS: dict[Role, str] = {"asr": "whisper-base", "llm": "smollm2", "tts": "piper"}

_MIMI_REPO = "kyutai/mimi"
_WHISPER_SIZES = "tiny tiny.en base base.en small small.en medium medium.en large-v2 large-v3 large-v3-turbo"
SHORT_NAMES: dict[str, tuple[Role, str]] = {
    **{f"whisper-{size}": ("asr", f"openai/whisper-{size}") for size in _WHISPER_SIZES.split()},
    "voxtral": ("asr", "mistralai/Voxtral-Mini-4B-Realtime-2602"),
    "smollm2": ("llm", "HuggingFaceTB/SmolLM2-135M-Instruct"),
    "piper": ("tts", "en_US-ljspeech-medium"),
    "voxcpm2": ("tts", "openbmb/VoxCPM2"),
    "moshiko": ("duplex", "kyutai/moshiko-pytorch-bf16"),
    "moshika": ("duplex", "kyutai/moshika-pytorch-bf16"),
    "personaplex": ("duplex", "nvidia/personaplex-7b-v1"),
    "mimi": ("codec", _MIMI_REPO),
}
_PIPER_VOICE = re.compile(r"(([a-z]{2,3})_[A-Z]{2})-(\w+)-(x_low|low|medium|high)")
_REFUSED = 3  # an exit status
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


@dataclass(frozen=True)
class Located:
    name: str
    family: str
    path: Path

    @property
    def role(self) -> Role:
        return FAMILIES[self.family].role


def locate(
    name: str, role: Role | None = None, options: LoadOptions | None = None, *, download: bool = True
) -> Located:
    """Downloads the model if it is not in the cache.

    With `role` it refuses a model for another job, and with `options` one that will not load with them. It does so
    before it downloads the weights.
    """

    def approve(folder: Path) -> None:
        located = _recognised(name, folder, role)
        if options:
            _check_elsewhere(located, options)

    known_role, source = SHORT_NAMES.get(name, (None, name))
    _check_role(name, known_role, role)
    if name not in SHORT_NAMES and Path(name).expanduser().exists():
        path = Path(name).expanduser().absolute()
    elif voice := _PIPER_VOICE.fullmatch(source):
        locale, language, speaker, quality = voice.groups()
        graph = f"{language}/{locale}/{speaker}/{quality}/{source}.onnx"
        path = hub.fetch_files("rhasspy/piper-voices", [f"{graph}.json", graph], download)
    elif source == _MIMI_REPO:
        path = hub.fetch_files(source, ["config.json", "model.safetensors"], download).parent
    elif _HUB_ID.fullmatch(source) and role == "codec":  # a Moshi's, without its 15 GB
        path = hub.fetch_files(source, [MIMI_FILE], download)
    elif _HUB_ID.fullmatch(source):
        path = hub.fetch_checkpoint(source, download, approve)
    else:
        raise ModelError(f"{name!r} is not a known model, a hub id or an existing folder; `antiphon models` lists them")
    return _recognised(name, path, role)


def _recognised(name: str, path: Path, role: Role | None) -> Located:
    found = [key for key, family in FAMILIES.items() if family.recognises(path)]
    # A Moshi folder holds a codec too.
    family = next((key for key in found if FAMILIES[key].role == role), found[0] if found else None)
    if family is None:
        raise ModelError(f"{name} does not hold a model of a supported family ({', '.join(FAMILIES)})")
    _check_role(name, FAMILIES[family].role, role)
    return Located(name, family, path)


def _check_role(name: str, actual: Role | None, wanted: Role | None) -> None:
    if actual and wanted and actual != wanted:
        example = DEFAULTS.get(wanted) or next(short for short, (role, _) in SHORT_NAMES.items() if role == wanted)
        raise ModelError(f"{name} cannot {JOBS[wanted]}: it is a model to {JOBS[actual]} with; try {example}")


def load(located: Located, options: LoadOptions) -> Model:
    from antiphon.kernels import backend, weight_cache

    with _on_device(located, options) as (build, options):
        is_packed = options.device == "cpu" and backend.name != backend.PLAIN and options.precision in ("int8", "int4")
        form = f"{located.family} {options.precision} {options.encoder_weights or options.precision}"
        with weight_cache.using(located.path, form) if is_packed else contextlib.nullcontext():
            model: Model = build(located.name, located.path, options)
    with contextlib.suppress(AttributeError, OSError):  # glibc keeps what quantising freed unless asked
        ctypes.CDLL(None).malloc_trim(0)
    return model


@contextlib.contextmanager
def _on_device(located: Located, options: LoadOptions) -> Iterator[tuple[Any, LoadOptions]]:
    """The family's class, and the options with their device and threads settled."""
    import torch

    from antiphon.kernels import backend, target
    from antiphon.kernels.cuda import self_check

    options = replace(options, threads=backend.start(options.threads), device=self_check.device_name(options.device))
    module, constructor = FAMILIES[located.family].constructor.split(":")
    try:
        with target.using(self_check.find(options.device)):
            yield getattr(importlib.import_module(module), constructor), options
    except KeyError as error:
        raise ModelError(f"the config of {located.name} lacks {error}; download the model again") from None
    except torch.OutOfMemoryError:
        raise ModelError(
            f"{located.name} does not fit on {options.device}; try --weights int8 or --device cpu"
        ) from None


def _check_elsewhere(located: Located, options: LoadOptions) -> None:
    """In a process that ends, because a server's front end must keep neither torch nor a GPU's context."""
    command = [sys.executable, "-P", "-c", f"from {__name__} import _check_input; _check_input()"]
    checked = subprocess.run(command, input=pickle.dumps((located, options)), capture_output=True)
    if checked.returncode == _REFUSED:  # any other failure is left for the load to report
        raise ModelError(checked.stdout.decode())


def _check_input() -> None:
    located, options = pickle.load(sys.stdin.buffer)
    try:
        with _on_device(located, options) as (family, options):
            if hasattr(family, "check"):
                family.check(located.name, located.path, options)
    except AntiphonError as error:
        sys.stdout.buffer.write(str(error).encode(errors="replace"))
        sys.exit(_REFUSED)

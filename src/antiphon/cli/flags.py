"""Flags that several commands share. Each flag --some-name is also the variable ANTIPHON_SOME_NAME."""

from collections.abc import Callable
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from antiphon.core.settings import KVPrecision, Precision
from antiphon.sessions.config import EngineConfig


def flag(name: str, help: str, *short: str, **settings: Any) -> Any:
    return typer.Option(f"--{name}", *short, help=help, envvar=f"ANTIPHON_{name.upper().replace('-', '_')}", **settings)


VOICES_DIR_HELP = "Where voices are saved. By default in your data folder."
# By their names in `EngineConfig`, which has their defaults.
_ENGINE_FLAGS: dict[str, tuple[Any, str]] = {
    "asr": (list[str], "A transcriber: a short name, a hub id or a folder. Repeatable; the first is the default."),
    "llm": (list[str], "A chat model: a short name, a hub id, a folder or an endpoint's URL. Repeatable."),
    "tts": (list[str], "A voice model: a short name, a hub id, a folder or a Piper voice. Repeatable."),
    "duplex": (str | None, "A full-duplex model: moshiko, moshika, personaplex or a folder."),
    "llm_model": (str | None, "The model to ask the chat endpoint for."),
    "llm_api_key": (str | None, "The chat endpoint's key."),
    "llm_timeout_s": (float, "How long the chat endpoint may be silent before a reply fails."),
    "llm_extra_body": (str | None, "A JSON object to add to each request to the chat endpoint."),
    "device": (str, "auto, cpu, cuda or cuda:N. auto takes a GPU if one works and has room."),
    "gpu_memory_gb": (float | None, "The most GPU memory that all models together may take. By default what is free."),
    "threads": (int | None, "CPU threads. By default every core."),
    "weights": (Precision | None, "The weights' precision. By default int8, or bf16 on a GPU."),
    "context": (int | None, "Positions that a chat model, a duplex model or Voxtral attends to. Fewer save memory."),
    "kv": (
        KVPrecision | None,
        "The precision of the attention cache; int8 halves it. Not for Whisper, Kokoro or Piper.",
    ),
    "encoder_weights": (Precision | None, "The precision of Voxtral's encoder, if not --weights."),
    "encoder_positions": (int, "Steps of 80 ms in a pass of Voxtral's encoder. More cost less, and add delay."),
    "model_settings": (list[str], "A setting for one role or model, such as duplex.weights=int4. Repeatable."),
    "aliases": (list[str], "Another name for a model or a voice, such as nova=af_bella. Repeatable."),
    "pronunciations": (Path | None, "A file of names and how to say them, one on each line, as in: Nguyen = Win."),
    "voices_dir": (Path | None, VOICES_DIR_HELP),
}
LOADING = "device gpu_memory_gb threads weights"
CACHES = "context kv"
CASCADE = (
    "asr llm tts llm_model llm_api_key llm_timeout_s llm_extra_body model_settings aliases pronunciations voices_dir"
)


def _engine_flag(name: str) -> Any:
    kind, help = _ENGINE_FLAGS[name]
    return Annotated[kind, flag("alias" if name == "aliases" else name.replace("_", "-"), help)]


def _default(name: str) -> Any:
    default = getattr(EngineConfig, name)
    return [default] if _ENGINE_FLAGS[name][0] == list[str] and isinstance(default, str) else default


def with_engine_flags(*groups: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Adds the named flags to a command, which takes them as `**config`."""

    def add(command: Callable[..., None]) -> Callable[..., None]:
        added = [
            Parameter(name, Parameter.KEYWORD_ONLY, default=_default(name), annotation=_engine_flag(name))
            for name in " ".join(groups).split()
        ]
        *own, _ = signature(command).parameters.values()
        command.__signature__ = Signature([*own, *added])  # type: ignore[attr-defined]
        command.__annotations__ |= {parameter.name: parameter.annotation for parameter in added}
        return command

    return add


RefText = Annotated[str | None, flag("ref-text", "What the recording says. The model then goes on from it.")]
Language = Annotated[str | None, flag("language", "The spoken language, such as en. By default it is detected.")]
Track = Annotated[int | None, flag("track", "Which audio track of a film to take, from 1. By default its main one.")]
Voice = Annotated[str | None, flag("voice", "One of the model's voices, a saved one, or a recording to clone.")]
Output = Annotated[Path, flag("output", "A .wav, .flac, .mp3, .ogg, .opus, .aac or .pcm file.", "-o")]

"""Flags that several commands share. Each flag --some-name is also the variable ANTIPHON_SOME_NAME."""

from pathlib import Path
from typing import Annotated, Any

import typer

from antiphon.core.model import KVPrecision, Precision


def flag(name: str, help: str, *short: str, **settings: Any) -> Any:
    return typer.Option(f"--{name}", *short, help=help, envvar=f"ANTIPHON_{name.upper().replace('-', '_')}", **settings)


Device = Annotated[str, flag("device", "auto, cpu, cuda or cuda:N. auto takes a GPU if there is one.")]
Weights = Annotated[Precision | None, flag("weights", "The weights' precision. By default int8, or bf16 on a GPU.")]
Threads = Annotated[int | None, flag("threads", "CPU threads. By default every core.")]
Context = Annotated[
    int | None, flag("context", "Positions that a chat model, a duplex model or Voxtral attends to. Fewer save memory.")
]
Kv = Annotated[KVPrecision | None, flag("kv", "The precision of the attention cache; int8 halves it.")]
EncoderWeights = Annotated[
    Precision | None, flag("encoder-weights", "The precision of Voxtral's encoder, if not --weights.")
]
EncoderPositions = Annotated[
    int, flag("encoder-positions", "Steps of 80 ms in a pass of Voxtral's encoder. More cost less, and add delay.")
]
VoicesDir = Annotated[Path | None, flag("voices-dir", "Where voices are saved. By default in your data folder.")]
RefText = Annotated[str | None, flag("ref-text", "What the recording says. The model then goes on from it.")]
Asr = Annotated[str, flag("asr", "The transcriber: a short name, a hub id or a folder.")]
Llm = Annotated[str, flag("llm", "The chat model: a short name, a hub id, a folder or an endpoint's URL.")]
LlmModel = Annotated[str | None, flag("llm-model", "The model to ask the chat endpoint for.")]
LlmApiKey = Annotated[str | None, flag("llm-api-key", "The chat endpoint's key.")]
LlmTimeout = Annotated[float, flag("llm-timeout-s", "How long the chat endpoint may be silent before a reply fails.")]
LlmExtraBody = Annotated[
    str | None, flag("llm-extra-body", "A JSON object to add to each request to the chat endpoint.", metavar="JSON")
]
Tts = Annotated[str, flag("tts", "The voice model: a short name, a hub id, a folder or a Piper voice.")]
Language = Annotated[str | None, flag("language", "The spoken language, such as en. By default it is detected.")]
Track = Annotated[int | None, flag("track", "Which audio track of a film to take, from 1. By default its main one.")]
Voice = Annotated[str | None, flag("voice", "One of the model's voices, a saved one, or a recording to clone.")]
Output = Annotated[Path, flag("output", "A .wav, .flac, .mp3, .ogg, .opus, .aac or .pcm file.", "-o")]

"""`antiphon voices`: the saved voices, which a server on the same folder sees at once."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from antiphon.cli import flags
from antiphon.core.errors import InputError
from antiphon.frontend.voices import MAX_CLIP_BYTES, VoiceStore

app = typer.Typer(help="List, add and delete the saved voices that VoxCPM2 clones.")

VoicesDir = Annotated[Path | None, flags.flag("voices-dir", flags.VOICES_DIR_HELP)]
Name = Annotated[str, typer.Argument(metavar="NAME")]


@app.command("list")
def list_voices(voices_dir: VoicesDir = None) -> None:
    """Print each voice's name."""
    for voice in VoiceStore(voices_dir).all():
        print(voice.name)


@app.command()
def add(
    name: Name,
    recording: Annotated[
        str, typer.Argument(metavar="FILE", help='0.5 to 60 s of one speaker; "-" is standard input.')
    ],
    ref_text: flags.RefText = None,
    consent: Annotated[str, flags.flag("consent", "A note of the speaker's permission, kept with the voice.")] = "",
    voices_dir: VoicesDir = None,
) -> None:
    """Save a recording as a voice."""
    try:
        with sys.stdin.buffer if recording == "-" else Path(recording).open("rb") as file:
            clip = file.read(MAX_CLIP_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {recording}: {error.strerror}") from None
    VoiceStore(voices_dir).add(name, clip, ref_text or "", consent)


@app.command()
def delete(name: Name, voices_dir: VoicesDir = None) -> None:
    """Delete a saved voice."""
    VoiceStore(voices_dir).delete(name)

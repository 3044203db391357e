"""The transcribe command."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from antiphon.cli import bulk, flags
from antiphon.cli.console import complain
from antiphon.cli.devices import Microphone
from antiphon.cli.flags import flag
from antiphon.cli.mic import dictate
from antiphon.core.errors import InputError
from antiphon.core.events import Audio, Event, TextDelta, Transcript
from antiphon.core.inputs import TranscribeOptions
from antiphon.library.engine import Engine
from antiphon.registry import DEFAULTS
from antiphon.sessions.diarization import Diarization, Speakers, reference
from antiphon.text.cues import CueLimits
from antiphon.text.transcripts import FORMATS, written

Mic = Annotated[bool, flag("mic", "Listen to the microphone until Ctrl-C. It needs the mic extra.")]
AllowSlow = Annotated[bool, flag("allow-slow", "With --mic, use a model that this machine cannot keep in real time.")]
Names = list[str] | None

_LINE_SILENCE_MS = 800  # of dictation, after which a new line starts


@flags.with_engine_flags(flags.LOADING, flags.CACHES, "encoder_weights")
def transcribe(
    files: Annotated[
        Names, typer.Argument(metavar="FILE...", help='Recordings, or folders of them; "-" is standard input.')
    ] = None,
    mic: Mic = False,
    model: Annotated[str, flag("model", "A short name, a hub id or a folder.")] = DEFAULTS["asr"],
    language: flags.Language = None,
    translate: Annotated[bool, flag("translate", "Write English, whatever language is spoken.")] = False,
    prompt: Annotated[str, flag("prompt", "Names and spellings to expect.")] = "",
    format: Annotated[
        Names, flag("format", "text (the default), json, srt or vtt. With --output-dir, several, as in srt,json.")
    ] = None,
    output_dir: Annotated[Path | None, flag("output-dir", "Write a file here for each recording and format.")] = None,
    overwrite: Annotated[bool, flag("overwrite", "Do again what --output-dir already holds.")] = False,
    speakers: Annotated[bool, flag("speakers", "Say who said what.")] = False,
    speaker_count: Annotated[int | None, flag("speaker-count", "How many people speak, if you know.")] = None,
    known_speaker: Annotated[
        Names, flag("known-speaker", "A name and 2 to 10 s of that person, as in Ann=ann.wav. Repeatable.")
    ] = None,
    line_chars: Annotated[int, flag("line-chars", "The longest line of a subtitle.")] = CueLimits.line_chars,
    lines: Annotated[int, flag("lines", "The most lines in a subtitle.")] = CueLimits.lines,
    min_cue_s: Annotated[float, flag("min-cue-s", "The shortest time for a subtitle.")] = CueLimits.min_cue_s,
    max_cue_s: Annotated[float, flag("max-cue-s", "The longest time for a subtitle.")] = CueLimits.max_cue_s,
    chars_per_s: Annotated[float, flag("chars-per-s", "The reading speed for subtitles.")] = CueLimits.chars_per_s,
    delay_ms: Annotated[int | None, flag("delay-ms", "How far Voxtral looks ahead: 80 to 1200, or 2400.")] = None,
    track: flags.Track = None,
    keyword: Annotated[Names, flag("keyword", "A name or term that may be said. Repeatable.")] = None,
    beam_size: Annotated[int, flag("beam-size", "For files. At 1, only unclear passages get a beam.")] = 1,
    vad_threshold: Annotated[
        float, flag("vad-threshold", "For files: how surely a sound must be speech to be read. 0 reads everything.")
    ] = TranscribeOptions.vad_threshold,
    allow_slow: AllowSlow = False,
    **config: Any,
) -> None:
    """Print or save what is said in recordings, or print what is said into the microphone."""
    if mic == bool(files):
        raise typer.BadParameter("give either FILE... or --mic")
    if mic and (output_dir or translate or speakers or speaker_count or known_speaker):
        raise typer.BadParameter("--output-dir, --translate and speakers are for files, not for --mic")
    formats = _formats(format or ["text"], has_folder=output_dir is not None)
    write = partial(written, **asdict(CueLimits(line_chars, lines, min_cue_s, max_cue_s, chars_per_s)))
    options: dict[str, Any] = {"language": language, "prompt": prompt, "delay_ms": delay_ms, "keywords": keyword or ()}
    if mic:
        microphone = Microphone()
        with Engine(asr=model, allow_slow=allow_slow, **config) as engine:
            silence_ms = None if formats[0] in ("srt", "vtt") else _LINE_SILENCE_MS  # subtitles are one file
            stream = engine.open_transcription(
                sample_rate=microphone.sample_rate, turn_silence_ms=silence_ms, **options
            )
            return dictate(stream, microphone, partial(_print_dictated, write, formats[0]))
    options |= {"track": track, "beam_size": beam_size, "vad_threshold": vad_threshold, "translate": translate}
    options |= {"speakers": speaker_count or speakers, "known_speakers": _known(known_speaker or [], speaker_count)}
    jobs = bulk.plan(files or [], formats, output_dir, overwrite)
    with Engine(asr=model, allow_slow=True, **config) as engine:  # files need no measuring
        failures = bulk.run(jobs, partial(engine.transcribe, **options), write, has_summary=output_dir is not None)
    raise typer.Exit(int(failures > 0))


def _formats(given: list[str], has_folder: bool) -> list[str]:
    formats = [name.strip() for names in given for name in names.split(",") if name.strip()] or ["text"]
    if unknown := [name for name in formats if name not in FORMATS]:
        raise typer.BadParameter(f"{unknown[0]!r} is not one of {', '.join(FORMATS)}", param_hint="'--format'")
    if has_folder:
        return list(dict.fromkeys(formats))
    if len(set(formats)) > 1:
        complain("warning", f"several formats need --output-dir; printing {formats[-1]}")
    return formats[-1:]


def _known(given: list[str], count: int | None) -> dict[str, Audio]:
    known = {}
    for name, _, file in (pair.partition("=") for pair in given):
        if not file or name in known:
            raise InputError(f"--known-speaker takes NAME=FILE, once for each name, so {name!r} will not do")
        known[name] = reference(name, Path(file).expanduser())
    Speakers(count, known)  # refuses now what every file would
    return {name: Audio(samples, Diarization.sample_rate) for name, samples in known.items()}


def _print_dictated(write: bulk.Write, format: str, event: Event) -> None:
    if isinstance(event, TextDelta) and format == "text":
        print(event.text, end="", flush=True)
    elif isinstance(event, Transcript) and (event.text or format == "vtt"):
        print("\n" if format == "text" else write(event, format, "microphone"), end="", flush=True)

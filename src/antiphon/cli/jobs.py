"""The commands for the three jobs: transcribe, speak and converse."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from antiphon.audio.decode import Source
from antiphon.audio.encode import check_writable, saving
from antiphon.cli import flags
from antiphon.cli.console import complain, progress_bar
from antiphon.cli.devices import Loudspeaker, Microphone
from antiphon.cli.flags import flag
from antiphon.cli.mic import dictate, talk
from antiphon.core.errors import InputError
from antiphon.core.events import Audio, Event, Notice, TextDelta, Transcript
from antiphon.core.inputs import DuplexOptions, Eagerness, SpeakOptions, TranscribeOptions, check_text
from antiphon.frontend.speech import check_said
from antiphon.library.engine import Engine
from antiphon.library.stream import Stream
from antiphon.registry import DEFAULTS
from antiphon.text import subtitles
from antiphon.text.files import decode_text

Format = Literal["text", "json", "srt", "vtt"]
Mic = Annotated[bool, flag("mic", "Listen to the microphone until Ctrl-C. It needs the mic extra.")]
AllowSlow = Annotated[bool, flag("allow-slow", "With --mic, use a model that this machine cannot keep in real time.")]
Keywords = Annotated[list[str] | None, flag("keyword", "A name or term that may be said. Repeatable.")]

_LINE_SILENCE_MS = 800  # of dictation, after which a new line starts


@flags.with_engine_flags(flags.LOADING, flags.CACHES, "encoder_weights")
def transcribe(
    files: Annotated[
        list[str] | None, typer.Argument(metavar="FILE...", help='Recordings; "-" is standard input.')
    ] = None,
    mic: Mic = False,
    model: Annotated[str, flag("model", "A short name, a hub id or a folder.")] = DEFAULTS["asr"],
    language: flags.Language = None,
    prompt: Annotated[str, flag("prompt", "Names and spellings to expect.")] = "",
    format: Annotated[Format, flag("format", "text and json print one line for each file.")] = "text",
    delay_ms: Annotated[int | None, flag("delay-ms", "How far Voxtral looks ahead: 80 to 1200, or 2400.")] = None,
    track: flags.Track = None,
    keyword: Keywords = None,
    beam_size: Annotated[int, flag("beam-size", "For files. At 1, only unclear passages get a beam.")] = 1,
    vad_threshold: Annotated[
        float, flag("vad-threshold", "For files: how surely a sound must be speech to be read. 0 reads everything.")
    ] = TranscribeOptions.vad_threshold,
    allow_slow: AllowSlow = False,
    **config: Any,
) -> None:
    """Print what is said in recordings, or into the microphone."""
    if mic == bool(files):
        raise typer.BadParameter("give either FILE... or --mic")
    microphone = Microphone() if mic else None
    if format in ("srt", "vtt") and files and len(files) > 1:
        raise InputError(f"--format {format} makes one subtitle file, so give one recording at a time")
    failed = False
    with Engine(asr=model, allow_slow=allow_slow or not mic, **config) as engine:  # files need no measuring
        if microphone:
            silence_ms = None if format in ("srt", "vtt") else _LINE_SILENCE_MS  # subtitles are one file
            stream = engine.open_transcription(
                sample_rate=microphone.sample_rate,
                language=language,
                prompt=prompt,
                delay_ms=delay_ms,
                turn_silence_ms=silence_ms,
                keywords=keyword or (),
            )
            dictate(stream, microphone, partial(_print_dictated, format))
        for file in files or ():
            try:
                with progress_bar(Path(file).name) as progress:
                    transcript = engine.transcribe(
                        _source(file),
                        language=language,
                        prompt=prompt,
                        delay_ms=delay_ms,
                        track=track,
                        progress=progress,
                        keywords=keyword or (),
                        beam_size=beam_size,
                        vad_threshold=vad_threshold,
                    )
            except InputError as error:  # one bad file does not stop the rest
                complain("error", error)
                failed = True
            else:
                print(_formatted(transcript, format, file), end="", flush=True)
    raise typer.Exit(int(failed))


@flags.with_engine_flags(flags.LOADING, "voices_dir")
def speak(
    text: Annotated[str, typer.Argument(metavar="TEXT", help='What to say; "-" reads standard input.')],
    output: flags.Output,
    model: Annotated[str, flag("model", "A short name, a hub id, a folder or a Piper voice.")] = DEFAULTS["tts"],
    voice: flags.Voice = None,
    speed: Annotated[float, flag("speed", "From 0.25 to 4.")] = 1.0,
    instructions: Annotated[str, flag("instructions", "A description of the voice, for VoxCPM2.")] = "",
    ref_audio: Annotated[Path | None, flag("ref-audio", "A recording whose voice VoxCPM2 clones.")] = None,
    ref_text: flags.RefText = None,
    seed: Annotated[int | None, flag("seed", "For VoxCPM2. By default a random one.")] = None,
    guidance: Annotated[float, flag("guidance", "How closely VoxCPM2 follows text and voice.")] = SpeakOptions.guidance,
    steps: Annotated[int, flag("steps", "VoxCPM2's solver steps. Fewer are faster.")] = SpeakOptions.steps,
    **config: Any,
) -> None:
    """Say a text into an audio file."""
    check_writable(output)
    text = decode_text(sys.stdin.buffer.read()) if text == "-" else text
    check_text("the text", text)
    if not text.strip():
        raise InputError("there is no text to speak")
    with Engine(tts=model, allow_slow=True, **config) as engine:
        stream = engine.open_speech(
            voice=voice,
            speed=speed,
            instructions=instructions,
            ref_audio=ref_audio,
            ref_text=ref_text,
            seed=seed,
            guidance=guidance,
            steps=steps,
            live=False,
        )
        with saving(output) as save, progress_bar(output.name) as progress, stream:
            spoken, has_audio, notices = 0, False, list[str]()

            def take(event: object) -> None:
                nonlocal spoken, has_audio
                if isinstance(event, Audio):
                    save(event)
                    spoken, has_audio = spoken + len(event.text), has_audio or event.samples.size > 0
                    progress(spoken, len(text))
                elif isinstance(event, Notice):
                    notices.append(event.message)

            ended = stream.on_event(take)
            try:
                stream.push(text)
                stream.finish()
            except InputError:  # the writer failed and cancelled the stream; its error is the one to show
                pass
            ended.result()
            check_said(has_audio, notices)
        for notice in dict.fromkeys(notices):
            complain("warning", notice)


@flags.with_engine_flags(flags.CASCADE, flags.LOADING, flags.CACHES)
def converse(
    recording: Annotated[
        str | None, typer.Argument(metavar="IN", help='What the person says; "-" is standard input.')
    ] = None,
    output: Annotated[
        Path | None, flag("output", "The audio file for the answer, in any format of speak.", "-o")
    ] = None,
    mic: Mic = False,
    model: Annotated[str, flag("model", "A duplex model, or cascade for --asr, --llm and --tts.")] = "cascade",
    voice: flags.Voice = None,
    language: flags.Language = None,
    prompt: Annotated[str | None, flag("prompt", "The instructions or the role; for Moshi, its first words.")] = None,
    temperature: Annotated[float | None, flag("temperature", "0 always picks the likeliest token.")] = None,
    seed: Annotated[int, flag("seed", "For a temperature above 0.")] = 0,
    tail_s: Annotated[
        float, flag("tail-s", "Seconds of silence after the recording, for a duplex model to answer in.")
    ] = 0,
    track: flags.Track = None,
    eagerness: Annotated[Eagerness, flag("eagerness", "With --mic, how soon the cascade takes its turn.")] = "medium",
    allow_slow: AllowSlow = False,
    **config: Any,
) -> None:
    """Answer a recording aloud and print the answer, or talk through the microphone."""
    if (recording is None, output is None) != (mic, mic):
        raise typer.BadParameter("give either IN and --output, or --mic")
    if output:
        check_writable(output)
    duplex = None if model == "cascade" else model
    engine = Engine(duplex=duplex, allow_slow=allow_slow or not mic, **config)  # files need no measuring
    if recording is None or output is None:
        with engine:
            microphone, loudspeaker = Microphone(), Loudspeaker()
            settings: dict[str, Any] = {"sample_rate": microphone.sample_rate, "voice": voice}
            settings |= {} if prompt is None else {"prompt": prompt}
            if duplex:
                sampled = DuplexOptions().sampled(temperature, seed)
                stream: Stream = engine.open_duplex(
                    **settings, text=sampled.text, audio=sampled.audio, cancel_echo=True
                )
            else:
                stream = engine.open_conversation(
                    **settings, language=language, temperature=temperature or 0, seed=seed, eagerness=eagerness
                )
            return talk(stream, microphone, loudspeaker)
    with engine, progress_bar(Path(recording).name) as progress:
        reply = engine.converse(
            _source(recording),
            prompt=prompt,
            voice=voice,
            language=language,
            temperature=temperature,
            seed=seed,
            tail_s=tail_s,
            track=track,
            progress=progress,
        )
    with saving(output) as save:
        save(reply.audio)
    print(reply.text)


def _source(file: str) -> Source:
    return sys.stdin.buffer if file == "-" else file


def _print_dictated(format: Format, event: Event) -> None:
    if isinstance(event, TextDelta) and format == "text":
        print(event.text, end="", flush=True)
    elif isinstance(event, Transcript) and (event.text or format == "vtt"):
        print("\n" if format == "text" else _formatted(event, format, "microphone"), end="", flush=True)


def _formatted(transcript: Transcript, format: Format, file: str) -> str:
    if format == "text":
        return f"{transcript.text}\n"
    if format != "json":
        return subtitles.srt(transcript) if format == "srt" else subtitles.vtt(transcript)

    def fields(thing: Any, *names: str) -> dict[str, Any]:
        return {name: getattr(thing, name) for name in ("text", "start_s", "end_s", *names)}

    segments = [{**fields(s), "words": [fields(word, "probability") for word in s.words]} for s in transcript.segments]
    whole = {"text": transcript.text, "language": transcript.language, "duration_s": transcript.duration_s}
    return json.dumps({"version": 1, "file": file, **whole, "segments": segments}, ensure_ascii=False) + "\n"

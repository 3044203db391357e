"""The commands that make speech: speak and converse."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from antiphon.audio.encode import check_writable, saving
from antiphon.cli import flags
from antiphon.cli.console import complain, progress_bar
from antiphon.cli.devices import Loudspeaker, Microphone
from antiphon.cli.flags import flag
from antiphon.cli.mic import talk
from antiphon.cli.transcribe import AllowSlow, Mic
from antiphon.core.errors import InputError
from antiphon.core.events import Audio, Notice
from antiphon.core.inputs import DuplexOptions, Eagerness, SpeakOptions, check_text
from antiphon.frontend.speech import check_said
from antiphon.library.engine import Engine
from antiphon.library.stream import Stream
from antiphon.registry import DEFAULTS
from antiphon.text.files import decode_text


@flags.with_engine_flags(flags.LOADING, "aliases pronunciations voices_dir")
def speak(
    text: Annotated[str, typer.Argument(metavar="TEXT", help='What to say; "-" reads standard input.')],
    output: flags.Output,
    model: Annotated[str, flag("model", "A short name, a hub id, a folder or a Piper voice.")] = DEFAULTS["tts"],
    voice: flags.Voice = None,
    language: Annotated[str | None, flag("language", "The text's language, which picks a voice.")] = None,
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
            language=language,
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
            sys.stdin.buffer if recording == "-" else recording,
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

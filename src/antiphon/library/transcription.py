"""Transcribes a whole recording, with its speakers if they are asked for."""

import warnings
from collections.abc import Mapping
from contextlib import ExitStack, closing

from antiphon.audio.decode import AudioReader, Recording, Source
from antiphon.audio.format import AudioFormat
from antiphon.core.errors import AudioWarning, InputError
from antiphon.core.events import Audio, Notice, Transcript
from antiphon.core.inputs import TranscribeOptions
from antiphon.frontend.catalogue import checked
from antiphon.sessions import Sessions
from antiphon.sessions.diarization import Diarization, Speakers, reference
from antiphon.sessions.files import Progress, Reader, run_file

__all__ = ["Recording", "transcribe"]


def transcribe(
    sessions: Sessions,
    source: Recording,
    options: TranscribeOptions,
    sample_rate: int | None,
    track: int | None,
    speakers: bool | int,
    known_speakers: Mapping[str, Source | Audio] | None,
    progress: Progress | None,
) -> Transcript:
    known = {name: reference(name, recording) for name, recording in (known_speakers or {}).items()}
    wanted = Speakers(None if isinstance(speakers, bool) else speakers or None, known) if speakers or known else None
    with ExitStack() as resources:
        reader = resources.enter_context(AudioReader(source, track=track, sample_rate=sample_rate))
        sessions.check_loaded(options.model, "asr")
        checked(options, model := sessions.model("asr", options.model))
        if options.translate and not model.translates:
            raise InputError(f"{model.name} cannot translate; use a multilingual Whisper other than turbo")
        diarization = resources.enter_context(closing(Diarization(reader, wanted))) if wanted else None
        for _ in diarization.prepare() if diarization else ():
            if progress:
                progress(0, reader.duration_s)
        heard: Reader = diarization or reader
        events = run_file(heard, sessions.transcribe(options, AudioFormat(heard.sample_rate)), progress)
    for notice in (event for event in events if isinstance(event, Notice)):
        warnings.warn(notice.message, AudioWarning, stacklevel=3)
    transcript = next(event for event in events if isinstance(event, Transcript))
    if diarization is None:
        return transcript
    diarization.attribution.add(transcript.words, final=True)
    return diarization.attribution.transcript(transcript.language, diarization.recording_s)

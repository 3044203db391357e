"""Who speaks: turns a voice's name or a recording into a model's options. These decode audio, so they take time."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from antiphon.audio.decode import Source
from antiphon.core.errors import InputError
from antiphon.core.events import Samples
from antiphon.core.inputs import DuplexOptions, SpeakOptions
from antiphon.core.model import ModelInfo
from antiphon.frontend.voices import read_clip
from antiphon.sessions import Sessions
from antiphon.text.language import language_of

_VOICE_LUFS = -24.0  # as PersonaPlex's presets were made


def cloner(sessions: Sessions, name: str | None = None) -> ModelInfo:
    """The named voice model, or else the first that clones, or else the default."""
    default, catalogue = sessions.model("tts", name), sessions.client.catalogue
    return catalogue.named(name, "tts") or next((model for model in catalogue.of("tts") if model.clip_rate), default)


def saved_name(options: SpeakOptions, sessions: Sessions, name: str | None) -> str | None:
    """That of the saved voice which the name means, if it means one."""
    clones, name = cloner(sessions, options.model).clip_rate, sessions.client.catalogue.aliases.get(name or "", name)
    return name if name and clones and name in sessions.voices else None


def with_name(options: SpeakOptions, sessions: Sessions, name: str | None) -> SpeakOptions:
    """The name is never a path."""
    if not (own := saved_name(options, sessions, name)):
        return replace(options, voice=name)
    saved, clip = sessions.voices.load(own, cloner(sessions, options.model).clip_rate)
    # Continuing the recording is closest to it, but the model would then read the instructions aloud.
    if not saved.ref_text or options.prompt or options.instructions:
        return replace(options, reference=clip)
    return replace(options, reference=clip, prompt=clip, prompt_text=saved.ref_text)


def with_language(options: SpeakOptions, sessions: Sessions, text: str) -> SpeakOptions:
    """That of the text, if none is given and there is a choice of voices for it."""
    sessions.model("tts")
    catalogue = sessions.client.catalogue
    if options.language or len(catalogue.languages_spoken()) < 2:
        return options
    return replace(options, language=language_of(text, catalogue.languages_spoken()))


def with_clip(options: SpeakOptions, model: ModelInfo, ref_audio: Source | None, ref_text: str | None) -> SpeakOptions:
    """A recording alone is cloned. With what it says, it is continued."""
    if ref_audio is None and ref_text is None:
        return options
    if not model.clip_rate:
        raise InputError(f"{model.name} cannot clone a voice; leave out ref_audio and ref_text, or use voxcpm2")
    if ref_audio is None:
        raise InputError("ref_text is what the recording in ref_audio says, so it needs that recording")
    clip = read_clip(ref_audio, model.clip_rate).tobytes()
    if ref_text and ref_text.strip():
        return replace(options, prompt=clip, prompt_text=ref_text)
    return replace(options, reference=clip)


def with_voice(options: SpeakOptions, sessions: Sessions, voice: Source | None) -> SpeakOptions:
    """For callers on this machine, since a name that is not known is taken as a path."""
    model = cloner(sessions, options.model)
    if voice is not None and options.reference:
        raise InputError("give the voice to clone once: as voice or as ref_audio")
    if voice is None or (
        isinstance(voice, str) and (not model.clip_rate or voice in sessions.voices or _no_file(voice))
    ):
        return with_name(options, sessions, voice)
    return with_clip(options, model, voice, None)


def _no_file(name: str) -> bool:
    try:
        return not Path(name).exists()
    except OSError:  # too long for a path
        return True


def with_persona(options: DuplexOptions, voice: Source | None, model: ModelInfo) -> DuplexOptions:
    """For callers on this machine, since a name that is no preset is taken as a path."""
    if voice is None:
        return options
    if not model.voices:
        raise InputError(f"{model.name} has only its own voice; PersonaPlex is the model that takes others")
    if isinstance(voice, str) and (voice.removesuffix(".pt") in model.voices or _no_file(voice)):
        return replace(options, voice=voice.removesuffix(".pt"))
    return replace(options, voice_clip=_voice_clip(voice, model.sample_rate).tobytes())


def _voice_clip(source: Source, sample_rate: int) -> Samples:
    import pyloudnorm  # it brings SciPy, which takes a second to import

    samples = read_clip(source, sample_rate)
    loudness = pyloudnorm.Meter(sample_rate).integrated_loudness(samples)
    if not np.isfinite(loudness):
        raise InputError("the recording is nearly silent, so it cannot be a voice")
    return (samples * 10 ** ((_VOICE_LUFS - loudness) / 20)).astype(np.float32)

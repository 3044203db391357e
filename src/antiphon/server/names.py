"""Maps the names of models and voices that clients send onto those that are loaded."""

import asyncio
import re
import secrets

from antiphon.core.inputs import DuplexOptions, SpeakOptions
from antiphon.core.model import ModelInfo, Role
from antiphon.frontend.catalogue import OPENAI_VOICES
from antiphon.server.errors import RequestError
from antiphon.sessions import Sessions
from antiphon.sessions.speakers import saved_name, with_name

Voice = str | dict[str, str] | None

_OPENAI_MODEL = re.compile(r"whisper-1|tts-1.*|gpt-.*")


def check_model(name: str | None, sessions: Sessions, *roles: Role) -> ModelInfo | None:
    """None for those of OpenAI's names that mean the default. An unknown name is refused, not silently replaced."""
    catalogue = sessions.client.catalogue
    if (named := catalogue.named(name, *roles)) or not name or _OPENAI_MODEL.fullmatch(name):
        return named
    instead = " or ".join(model.name for model in catalogue.of(*roles)) or "another server"
    raise RequestError(
        f"the model {name!r} is not loaded for this route; use {instead}", "model_not_found", "model", 404
    )


async def with_voice(options: SpeakOptions, sessions: Sessions, voice: Voice) -> SpeakOptions:
    """A saved voice may take one of OpenAI's names, since some clients allow no others."""
    name = _name_of(voice)
    if saved_name(options, sessions, name):
        # Clients must name a voice, so a recording that they sent has the last word.
        return options if options.reference else await asyncio.to_thread(with_name, options, sessions, name)
    return with_name(options, sessions, name)


def voice_name(voice: Voice, model: ModelInfo) -> str | None:
    """For a duplex model, to which OpenAI's voices all mean its default one."""
    name = _name_of(voice)
    name = name and name.removesuffix(".pt")  # PersonaPlex's clients name its presets by their files
    return None if name in OPENAI_VOICES and name not in model.voices else name


def _name_of(voice: Voice) -> str | None:
    return (voice.get("id") if isinstance(voice, dict) else voice) or None


def duplex_options(
    model: ModelInfo, instructions: str | None, voice: Voice, temperature: float | None = None, seed: int | None = None
) -> DuplexOptions:
    """Clients send instructions unasked, and Moshi would say them aloud."""
    options = DuplexOptions(True, instructions if model.has_role_prompt else None, voice_name(voice, model))
    return options.sampled(temperature, secrets.randbits(32) if seed is None else seed)

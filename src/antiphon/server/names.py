"""Maps the names of models and voices that clients send onto those that are loaded."""

import asyncio
import re
import secrets

from antiphon.core.inputs import DuplexOptions, SpeakOptions
from antiphon.core.model import ModelInfo, Role
from antiphon.registry import SHORT_NAMES
from antiphon.server.errors import RequestError
from antiphon.sessions import Sessions
from antiphon.sessions.speakers import with_name

Voice = str | dict[str, str] | None

_OPENAI_MODEL = re.compile(r"whisper-1|tts-1.*|gpt-.*")
_OPENAI_VOICES = "alloy ash ballad cedar coral echo fable marin nova onyx sage shimmer verse".split()  # noqa: SIM905


def check_model(name: str | None, sessions: Sessions, *roles: Role) -> ModelInfo | None:
    """None for any of OpenAI's names, which mean whatever is loaded. Another name is refused, not silently replaced."""
    if not name or _OPENAI_MODEL.fullmatch(name):
        return None
    loaded = [model for model in sessions.client.models.values() if not roles or model.role in roles]
    for model in loaded:
        if _source(model.name) == _source(name):
            return model
    instead = " or ".join(model.name for model in loaded) or "another server"
    raise RequestError(
        f"the model {name!r} is not loaded for this route; use {instead}", "model_not_found", "model", 404
    )


def _source(name: str) -> str:
    return SHORT_NAMES[name][1] if name in SHORT_NAMES else name


async def with_voice(options: SpeakOptions, sessions: Sessions, voice: Voice) -> SpeakOptions:
    """A saved voice may take one of OpenAI's names, since some clients allow no others."""
    model, name = sessions.model("tts"), voice.get("id", "") if isinstance(voice, dict) else voice
    if name and model.clip_rate and name in sessions.voices:
        # Clients must name a voice, so a recording that they sent has the last word.
        return options if options.reference else await asyncio.to_thread(with_name, options, sessions, name)
    return with_name(
        options, sessions, None if name == "default" and name not in model.voices else voice_name(voice, model)
    )


def voice_name(voice: Voice, model: ModelInfo) -> str | None:
    """OpenAI's voices all mean the model's default one."""
    name = voice.get("id", "") if isinstance(voice, dict) else voice
    name = name.removesuffix(".pt") if name else None  # PersonaPlex's clients name its presets by their files
    return None if name in _OPENAI_VOICES and name not in model.voices else name


def duplex_options(
    model: ModelInfo, instructions: str | None, voice: Voice, temperature: float | None = None, seed: int | None = None
) -> DuplexOptions:
    """Clients send instructions unasked, and Moshi would say them aloud."""
    options = DuplexOptions(True, instructions if model.has_role_prompt else None, voice_name(voice, model))
    return options.sampled(temperature, secrets.randbits(32) if seed is None else seed)

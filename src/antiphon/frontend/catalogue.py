"""The loaded models, and which of them and of their voices a request means."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import zip_longest
from typing import NamedTuple, TypeVar

from antiphon.core.blends import parse_blend
from antiphon.core.errors import InputError
from antiphon.core.inputs import (
    MAX_STYLE_CHARS,
    ChatOptions,
    CodecOptions,
    DuplexOptions,
    Options,
    SpeakOptions,
    TranscribeOptions,
    check_prompt,
)
from antiphon.core.languages import NAMES, language_code
from antiphon.core.model import ModelInfo, Role
from antiphon.frontend.voices import VoiceStore
from antiphon.registry import JOBS, SHORT_NAMES

OPENAI_VOICES = "alloy ash ballad cedar coral echo fable marin nova onyx sage shimmer verse".split()  # noqa: SIM905

_ROLES: dict[type, Role] = {
    TranscribeOptions: "asr",
    ChatOptions: "llm",
    SpeakOptions: "tts",
    DuplexOptions: "duplex",
    CodecOptions: "codec",
}
_MAX_LISTED = 20

OwnOptions = TypeVar("OwnOptions", bound=Options)


class Voice(NamedTuple):
    model: ModelInfo
    name: str | None  # None: the model's default
    language: str | None = None  # None: it reads any


class Catalogue:
    """The first model of a role is its default. Any thread may read it."""

    def __init__(self, aliases: Mapping[str, str] | None = None, pronunciations: str = "") -> None:
        self.aliases, self.pronunciations = dict(aliases or {}), pronunciations
        self.models: dict[str, ModelInfo] = {}  # by key

    def add(self, model: ModelInfo) -> None:
        self.models = self.models | {model.key: model}

    def of(self, *roles: Role) -> list[ModelInfo]:
        return [model for model in self.models.values() if not roles or model.role in roles]

    def named(self, name: str | None, *roles: Role) -> ModelInfo | None:
        """By its name, an alias, or the hub id of a short name."""
        models, name = self.of(*roles), name or ""
        spellings = (self.aliases.get(name), name)
        exact = (model for spelling in spellings for model in models if model.name == spelling)
        alike = (model for own in spellings for model in models if own and _source(model.name) == _source(own))
        return next(exact, None) or next(alike, None)

    def model(self, role: Role, name: str | None = None) -> ModelInfo:
        """The default, if no model of the role has that name."""
        if not (models := self.of(role)):
            raise InputError(f"there is no model to {JOBS[role]} with: {role} is switched off")
        return self.named(name, role) or models[0]

    def settle(self, options: OwnOptions) -> tuple[ModelInfo, OwnOptions]:
        """The model that they mean, and the options in its own spelling; or an `InputError`."""
        if isinstance(options, SpeakOptions):
            model, voice, _ = self.voice_for(options)
            return model, checked(replace(options, voice=voice, pronunciations=self.pronunciations), model)
        model = self.model(_ROLES[type(options)], getattr(options, "model", None))
        return model, checked(options, model)

    def voices(self, model: str | None = None) -> list[Voice]:
        """Each model's first, then each one's second, and so on. Only those of `model`, if that is loaded."""
        each = [_voices_of(own) for own in self._speakers(model)]
        return [voice for row in zip_longest(*each) for voice in row if voice]

    def languages_spoken(self) -> set[str]:
        return {
            own for voice in self.voices() for own in ([voice.language] if voice.language else voice.model.languages)
        }

    def check_aliases(self, saved: VoiceStore) -> None:
        for alias, target in self.aliases.items():
            is_voice = target in saved or any(_has_voice(model, target) for model in self.of("tts"))
            if not is_voice and not any(_source(model.name) == _source(target) for model in self.of()):
                raise InputError(f"the alias {alias} stands for {target!r}, which is no loaded model or voice")

    def voice_for(self, options: SpeakOptions) -> Voice:
        default, models = self.model("tts", options.model), self._speakers(options.model)
        asked, language = options.voice, language_code(options.language, NAMES)
        name = self.aliases.get(asked or "", asked)
        if options.reference or options.prompt:
            return Voice(next((model for model in models if model.clip_rate), default), None)
        is_general = asked in (None, "default", *OPENAI_VOICES)
        if name and (own := self._own_voice(name, models)):
            is_foreign = language and own.language not in (None, language) and language in self.languages_spoken()
            if not (is_foreign and is_general and name != asked):
                return own
        if not is_general:
            listed = ", ".join([voice.name for voice in self.voices(options.model) if voice.name][:_MAX_LISTED])
            owner = f"{default.name} has no voice {asked!r}; it has" if len(models) == 1 else None
            start = owner or f"no loaded model has the voice {asked!r}; they have"
            raise InputError(f"{start} {listed or 'the saved ones, which `antiphon voices list` names'}")
        return _stand_in(asked, self.voices(options.model), language)

    def _speakers(self, model: str | None) -> list[ModelInfo]:
        return [named] if (named := self.named(model, "tts")) else self.of("tts")

    def _own_voice(self, name: str, models: list[ModelInfo]) -> Voice | None:
        for model in models:
            if _has_voice(model, name):
                first = name if name in model.voices else next(iter(parse_blend(name)))
                return next(own for own in _voices_of(model) if own.name == first)._replace(name=name)
        return next((_voices_of(model)[0] for model in models if model.name == name), None)


def _stand_in(name: str | None, voices: list[Voice], language: str | None) -> Voice:
    """OpenAI's names take a language's voices in turn. The first name, like no name, gets the first voice."""
    for wanted in (language or voices[0].language, None, voices[0].language):
        if pool := [voice for voice in voices if voice.language == wanted]:
            break
    others = OPENAI_VOICES[1:]
    if name not in others:
        return pool[0]
    # Kokoro has af_nova, am_onyx and their like.
    namesakes = {own: voice for own in others for voice in pool[1:] if (voice.name or "").endswith(f"_{own}")}
    if name in namesakes:
        return namesakes[name]
    rest = [voice for voice in pool if voice not in namesakes.values()]
    return rest[[own for own in OPENAI_VOICES if own not in namesakes].index(name) % len(rest)]


def _voices_of(model: ModelInfo) -> list[Voice]:
    usual = model.languages[0] if model.languages and not model.clip_rate else None
    named = zip_longest(model.voices, model.voice_languages, fillvalue=usual)
    return [Voice(model, name, language) for name, language in named] or [Voice(model, None, usual)]


def _has_voice(model: ModelInfo, name: str) -> bool:
    if name in model.voices or not model.blends_voices:
        return name in model.voices
    return any(own in name for own in model.voices) and parse_blend(name).keys() <= set(model.voices)


def _source(name: str) -> str:
    return SHORT_NAMES[name][1] if name in SHORT_NAMES else name


def checked(options: OwnOptions, model: ModelInfo) -> OwnOptions:
    """The options in the model's own spelling, or an `InputError`."""
    if isinstance(options, TranscribeOptions):
        return replace(options, language=language_code(options.language, model.languages))
    if isinstance(options, DuplexOptions) and options.voice not in (None, *model.voices):
        own = ", ".join(model.voices[:_MAX_LISTED]) or "only its own"
        raise InputError(f"{model.name} has no voice {options.voice!r}; it has {own}")
    if isinstance(options, SpeakOptions) and model.clip_rate:
        check_prompt("instructions", options.instructions, MAX_STYLE_CHARS)
    if isinstance(options, CodecOptions) and options.codebooks not in range(1, model.codebooks + 1):
        raise InputError(f"codebooks must be from 1 to {model.codebooks}, not {options.codebooks!r}")
    return options

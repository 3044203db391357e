"""Follows the language of a conversation, so that each reply gets a voice that speaks it."""

from collections.abc import Sequence
from dataclasses import replace

from antiphon.agent.responder import ReplyOptions
from antiphon.core.events import Transcript
from antiphon.core.inputs import Message
from antiphon.frontend.catalogue import Catalogue
from antiphon.text.language import language_of

_TELLING_CHARS = 12  # a transcriber often mistakes the language of a shorter turn


class CallLanguage:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue, self._languages = catalogue, catalogue.languages_spoken()
        self._latest: str | None = None  # that the person used

    def hear(self, turn: Transcript) -> None:
        if turn.language and (self._latest is None or len(turn.text) >= _TELLING_CHARS):
            self._latest = turn.language

    def voiced(self, options: ReplyOptions, messages: Sequence[Message], fixed: str | None) -> ReplyOptions:
        """They name a language only if it changes the voice, so that a reply which was started early still stands."""
        if options.voice is None:
            return options
        asked = next((message.content for message in reversed(messages) if message.role == "user"), None)
        self._latest = self._detect(asked) or self._latest
        usual = replace(options.voice, language=None)
        own = replace(usual, language=self._detect(options.script) or fixed or self._latest)
        is_same = self._catalogue.voice_for(own) == self._catalogue.voice_for(usual)
        return replace(options, voice=usual if is_same else own)

    def _detect(self, text: str | None) -> str | None:
        return language_of(text, self._languages) if text and len(self._languages) > 1 else None

"""One caller's chat. The slot's cache outlives a turn, so only what is new in the history is computed."""

import copy
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from antiphon.core.errors import InputError, ModelError
from antiphon.core.events import Event, OutputEnded, Refused, TextDelta
from antiphon.core.inputs import Chat, ChatOptions, End, Item, Tools
from antiphon.core.model import Work
from antiphon.models.llama.calls import read_calls, spoken_length
from antiphon.models.llama.template import ChatTemplate, shared_length
from antiphon.nn.cache import KVCache
from antiphon.nn.sampling import Draw
from antiphon.streaming.prompt_cache import PromptCache

PREFILL_TOKENS = 32  # in one step on the CPU
# The voice needs a first clause at once. After that the text only has to stay ahead of speech.
_FIRST_CLAUSE_S, _FIRST_CLAUSE_TOKENS, TOKEN_S = 0.15, 16, 0.2
_RESERVED_SHARE = 4  # history is dropped to keep a quarter of the context for the reply, and no more than that


@dataclass
class _Turn:
    asked: float
    prompt_tokens: int
    cached_tokens: int
    preamble_tokens: int
    max_tokens: int
    tools: Tools
    opening: str  # the start of a call, which the prompt ends with if one is required
    reply: list[int] = field(default_factory=list)
    sent_chars: int = 0


@dataclass
class _State:
    options: ChatOptions
    queue: deque[tuple[Chat | ChatOptions, float]] = field(default_factory=deque)
    tokens: list[int] = field(default_factory=list)
    fed: int = 0  # how many of them the cache holds
    turn: _Turn | None = None


class ChatStream:
    def __init__(
        self,
        template: ChatTemplate,
        cache: KVCache,
        preambles: PromptCache,
        slot: int,
        options: ChatOptions,
        prefill_tokens: int,
    ) -> None:
        self._template, self._cache, self._preambles = template, cache, preambles
        self._context, self._prefill_tokens = cache.rings[0].capacity, prefill_tokens
        self.slot = slot
        self._state = _State(options)

    def wants_input(self) -> bool:
        return not self._state.queue

    def push(self, item: Item, now: float) -> None:
        if isinstance(item, Chat | ChatOptions):
            self._state.queue.append((item, now))
        elif not isinstance(item, End):
            raise InputError(f"a chat model takes messages, not {type(item).__name__}")

    def next(self, now: float) -> Work | None:
        state = self._state
        if state.turn:
            later_tokens = max(0, len(state.turn.reply) - _FIRST_CLAUSE_TOKENS)
            # Prefill and decoding are one kind: rows are packed, so they share a pass over the weights.
            return Work("tokens", len(self.feed()[0]), state.turn.asked + _FIRST_CLAUSE_S + later_tokens * TOKEN_S)
        return Work("prompt", 1, state.queue[0][1]) if state.queue else None

    def interrupt(self) -> None:
        state = self._state
        state.queue, state.turn = deque(entry for entry in state.queue if isinstance(entry[0], ChatOptions)), None

    def snapshot(self) -> Any:
        return copy.deepcopy(self._state), self._cache.snapshot(self.slot, self._state.fed)

    def restore(self, snapshot: Any) -> None:
        self._state = copy.deepcopy(snapshot[0])
        self._cache.restore(self.slot, snapshot[1])

    def begin_turn(self) -> list[Event]:
        state = self._state
        chat, asked = state.queue.popleft()
        if isinstance(chat, ChatOptions):
            state.options = chat
            return []
        try:
            room = self._context - min(chat.max_tokens, self._context // _RESERVED_SHARE)
            tools = self._template.usable(chat.tools)
            tokens = self._template.encode(chat.messages, room, tools)
        except InputError as error:
            return [Refused(error)]
        # The last token is always computed, for its logits.
        state.fed = shared_length(state.tokens[: state.fed], tokens[:-1])
        state.tokens = tokens
        preamble = self._template.preamble_length(chat.messages, tokens[:-1], tools)
        if state.fed < preamble and (snapshot := self._preambles.get(tuple(tokens[:preamble]))) is not None:
            self._cache.restore(self.slot, snapshot)
            state.fed = preamble
        max_tokens = min(chat.max_tokens, self._context - len(tokens))
        state.turn = _Turn(asked, len(tokens), state.fed, preamble, max_tokens, tools, self._template.opening(tools))
        return []

    def feed(self) -> tuple[list[int], int]:
        """The tokens for the next step, and the position after them."""
        state = self._state
        assert state.turn is not None
        # A step ends where the preamble does, so that the rest is computed alike with or without its snapshot.
        stop = state.turn.preamble_tokens if state.fed < state.turn.preamble_tokens else len(state.tokens)
        end = min(stop, state.fed + self._prefill_tokens)
        return state.tokens[state.fed : end], end

    def draw(self) -> Draw | None:
        """How to pick the next token, or None while the step only reads the prompt."""
        options, position = self._state.options, len(self._state.tokens)
        return Draw(options.temperature, options.top_k, options.seed, position) if self.feed()[1] == position else None

    def record(self, token: int | None) -> list[Event]:
        state, turn = self._state, self._state.turn
        assert turn is not None
        state.fed = self.feed()[1]
        if state.fed == turn.preamble_tokens:
            self._preambles.put(tuple(state.tokens[: state.fed]), self._cache.snapshot(self.slot, state.fed))
        if token is None:
            return []
        state.tokens.append(token)
        stopped = token in self._template.stop_tokens
        turn.reply += [] if stopped else [token]
        # A character can span tokens. Until its last byte comes it decodes as U+FFFD, which is never sent.
        text = (turn.opening + self._template.decode(turn.reply).replace("\ufffd", "")).lstrip()
        end, ending = spoken_length(text) if turn.tools.functions else len(text), list[Event]()
        if stopped or len(turn.reply) == turn.max_tokens:
            state.turn = None
            counts = turn.prompt_tokens, turn.cached_tokens, len(turn.reply)
            ending = [OutputEnded("stop" if stopped else "length", *counts)]
            try:
                calls = read_calls(text[end:], turn.tools)
                end, ending = end if calls else len(text), [*calls, *ending]
            except ModelError as error:
                ending = [Refused(error)] if stopped else ending
        new_text, turn.sent_chars = text[turn.sent_chars : end], max(turn.sent_chars, end)
        return [TextDelta(new_text), *ending] if new_text else ending

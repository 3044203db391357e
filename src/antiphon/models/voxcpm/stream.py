"""One caller's speech: which stage it needs next, and when its patches become audio."""

import copy
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from antiphon.audio.pcm import silence
from antiphon.core.events import Audio, Event, Notice, OutputEnded, Samples
from antiphon.core.inputs import Item, SpeakOptions
from antiphon.core.model import Work
from antiphon.models.voxcpm.net import VoxNet
from antiphon.models.voxcpm.speaker import MIN_PATCHES, Piece, Speaker
from antiphon.models.voxcpm.text import LANGUAGES, Tokenizer, piece_length, to_say
from antiphon.nn.cache import KVCache
from antiphon.nn.chain import Chain
from antiphon.streaming.prompt_cache import PromptCache
from antiphon.streaming.tts.script import Script
from antiphon.text.ssml import break_s

VAE_PATCHES = 4  # of one stream in a step
_PRIMING_PATCHES = 3  # as the reference does offline
_IN_HAND_S = 1.0  # with this much left to play, patches wait to be decoded together


@dataclass(frozen=True)
class Shared:
    net: VoxNet
    tokenizer: Tokenizer
    encoder: Chain
    decoder: Chain
    cache: KVCache
    encoder_tails: Tensor
    decoder_tails: Tensor
    prompts: PromptCache  # encoded recordings, and the cache after a reference
    prefill_rows: int = 32  # in one step; a GPU takes more


@dataclass
class _State:
    speaker: Speaker
    script: Script = field(default_factory=Script)
    piece: Piece | None = None
    held: list[Tensor] = field(default_factory=list)  # the latents of patches that are not audio yet
    priming: int = 0  # how many of those are the prompt's, whose audio is thrown away
    is_decoding: bool = False  # within a turn the decoder runs on from piece to piece, so that no seam clicks
    untold: str = ""  # the text for the next audio
    turn: OutputEnded = field(default_factory=OutputEnded)
    failure: Exception | None = None  # raised once what is held has gone out


class SpeechStream:
    def __init__(self, shared: Shared, slot: int, options: SpeakOptions) -> None:
        self._shared, self.slot = shared, slot
        self.state = _State(self._speaker(options))

    @property
    def piece(self) -> Piece:
        assert self.state.piece is not None
        return self.state.piece

    def wants_input(self) -> bool:
        return self.state.script.has_room and not self.state.failure

    def push(self, item: Item, now: float) -> None:
        try:
            self.state.script.push(item, now)
        except Exception as error:
            self.fail(error)

    def next(self, now: float) -> Work | None:
        state, options = self.state, self.state.speaker.options
        due = state.script.runs_dry if options.live else None
        has_time = state.script.has_spoken and (due is None or due - now > _IN_HAND_S)
        if state.held and not (state.piece and has_time and len(state.held) < VAE_PATCHES):
            return Work("decode_many", VAE_PATCHES, due) if len(state.held) == VAE_PATCHES else Work("decode", 1, due)
        if state.piece:
            return Work("prefill", rows, due) if (rows := self.row_count()) else Work("patch", options.steps, due)
        if state.speaker.unencoded and not state.failure:
            return Work("voice", VAE_PATCHES, due)
        # These cost nothing, so they need not wait for anyone.
        return Work("text", 1, 0.0) if state.failure or state.script.marks or self._ready_length() else None

    def interrupt(self) -> None:
        self.state.script.interrupt()
        self.state = _State(self.state.speaker, self.state.script, failure=self.state.failure)

    def snapshot(self) -> Any:
        shared, fed = self._shared, self.state.piece.fed if self.state.piece else 0
        tails = [own[self.slot].clone() for own in (shared.encoder_tails, shared.decoder_tails)]
        return copy.deepcopy(self.state), shared.cache.snapshot(self.slot, fed), *tails

    def restore(self, snapshot: Any) -> None:
        shared = self._shared
        state, cache, shared.encoder_tails[self.slot], shared.decoder_tails[self.slot] = snapshot
        self.state = copy.deepcopy(state)
        shared.cache.restore(self.slot, cache)

    def fail(self, error: Exception) -> None:
        self.state.failure, self.state.piece = error, None

    def read(self) -> list[Event]:
        """Takes the next piece of text, or else the next mark."""
        state, script = self.state, self.state.script
        if state.failure:
            raise state.failure
        if length := self._ready_length():
            listed = state.speaker.options.pronunciations
            text, _, notices = script.read(length, LANGUAGES, listed)
            if not (spoken := to_say(text, listed)):
                rate = self._shared.net.config.vae.out_sample_rate
                script.sent(pause_s := break_s(text))
                return [*notices, Audio(silence(pause_s, rate), rate, text)]
            self._begin(spoken)
            state.untold = text
            return notices
        if isinstance(mark := script.marks.popleft(), SpeakOptions):
            state.speaker = self._speaker(mark)
            return []
        ended, state.turn, state.is_decoding = state.turn, OutputEnded(), False
        return [*script.end_turn(), ended]

    def row_count(self) -> int:
        """To prefill. A step ends where the reference does, so that the rest is alike with or without its snapshot."""
        piece = self.piece
        return min(self._shared.prefill_rows, max(0, piece.reference_length - piece.fed) or len(piece.inputs) - 1)

    def record_voice(self, patches: Tensor) -> list[Event]:
        clip = self.state.speaker.unencoded
        assert clip is not None
        clip.patches, clip.unencoded = torch.cat([clip.patches, patches]), clip.unencoded[len(patches) :]
        if not len(clip.unencoded):
            clip.unencoded = torch.empty(0)  # a view would keep the recording
            self._shared.prompts.put(clip.key, clip.patches)
        return []

    def record_prefill(self) -> list[Event]:
        piece = self._skip(self.row_count())
        if piece.fed == piece.reference_length:
            self._shared.prompts.put(self._reference_key, self._shared.cache.snapshot(self.slot, piece.fed))
        return []

    def record_patch(self, patch: Tensor, stops: bool) -> list[Event]:
        """patch: its latents and then its embedding"""
        state, piece = self.state, self._skip(1)
        piece.previous, embedding = patch.split([len(piece.previous), piece.inputs.shape[1]])
        piece.inputs, piece.is_audio, piece.patches = embedding[None], torch.tensor([[True]]), piece.patches + 1
        state.speaker.record(patch)
        state.held.append(piece.previous)
        state.turn = replace(state.turn, output_tokens=state.turn.output_tokens + 1)
        if stops and piece.patches >= MIN_PATCHES:
            state.piece = None
        elif piece.patches == piece.max_patches:
            state.piece, state.turn = None, replace(state.turn, reason="length")
            config = self._shared.net.config
            seconds = piece.patches * config.patch_samples / config.vae.out_sample_rate
            return [Notice(f"the model did not stop, so a piece of {piece.tokens} tokens was cut at {seconds:.1f} s")]
        return []

    def record_audio(self, patches: int, samples: Samples) -> list[Event]:
        state, rate = self.state, self._shared.net.config.vae.out_sample_rate
        state.held, state.is_decoding = state.held[patches:], True
        if state.priming:
            state.priming -= 1
            return []
        text, state.untold = state.untold, ""
        state.script.sent(samples.size / rate)
        return [Audio(samples, rate, text)]

    @property
    def _reference_key(self) -> tuple[str, bytes]:
        return "cache", self.state.speaker.reference.key

    def _speaker(self, options: SpeakOptions) -> Speaker:
        return Speaker(options, self._shared.net.config, self._shared.prompts)

    def _ready_length(self) -> int:
        script = self.state.script
        return script.ready_length(piece_length(script.cuttable(self.state.speaker.options.pronunciations)))

    def _begin(self, text: str) -> None:
        shared, state = self._shared, self.state
        state.piece = piece = state.speaker.begin(text, shared.net, shared.tokenizer)
        state.turn = replace(state.turn, input_tokens=state.turn.input_tokens + piece.tokens)
        if (snapshot := shared.prompts.get(self._reference_key)) is not None:
            shared.cache.restore(self.slot, snapshot)
            self._skip(piece.reference_length)
        if not state.is_decoding:
            state.held = list(state.speaker.prompt.patches[-_PRIMING_PATCHES:, : len(piece.previous)])
            state.priming = len(state.held)

    def _skip(self, count: int) -> Piece:
        piece = self.piece
        piece.fed, piece.inputs, piece.is_audio = piece.fed + count, piece.inputs[count:], piece.is_audio[count:]
        return piece

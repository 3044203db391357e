"""One call: its prompts, and then a frame out for every frame in."""

import copy
import hashlib
from collections import deque
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from antiphon.audio.frames import Framer
from antiphon.core.errors import InputError
from antiphon.core.events import Event, Frame, OutputEnded, Ready, Samples
from antiphon.core.inputs import DuplexOptions, End, Flush, Item
from antiphon.core.model import Work
from antiphon.models.mimi.config import FRAME_S, FRAME_SAMPLES, SAMPLE_RATE
from antiphon.models.mimi.net import MAX_FRAMES, HalfState, MimiNet, Pass, chunk_rows
from antiphon.models.moshi import persona
from antiphon.models.moshi.delays import Delays, initial_tokens, with_initial_tokens
from antiphon.models.moshi.net import MoshiNet
from antiphon.models.moshi.text import Tokenizer, whole_characters
from antiphon.nn.cache import KVCache, sinks_in
from antiphon.nn.sampling import Draw
from antiphon.streaming.prompt_cache import PromptCache

PREFILL_POSITIONS = 8  # a CPU's step is bound by reading the weights, so this many take about as long as one frame
_MAX_QUEUED_FRAMES = 25
_MAX_PINNED_SHARE = 0.75  # of the window


@dataclass(frozen=True)
class Shared:
    """The weights, and the state of all slots."""

    net: MoshiNet
    codec: MimiNet
    tokenizer: Tokenizer
    presets: dict[str, persona.Preset]
    cache: KVCache
    encoder: HalfState
    decoder: HalfState
    prompts: PromptCache
    prefill_positions: int = PREFILL_POSITIONS


@dataclass
class _State:
    delays: Delays
    stage: Literal["begin", "voice", "prefill", "opening", "frame", "spent"] = "begin"
    audio: Framer = field(default_factory=lambda: Framer(FRAME_SAMPLES))
    flushed: bool = False  # after the frames in `audio`
    voice_codes: list[list[int]] = field(default_factory=list)
    prompt_inputs: Tensor | None = None  # [positions, dim], until they have been read
    encoded: int = 0  # frames through each half of the codec
    decoded: int = 0
    index: int = 0  # of the next `Frame`
    unfinished_character: bytes = b""
    recent_text: deque[int] = field(default_factory=deque)


class DuplexStream:
    def __init__(self, shared: Shared, slot: int, options: DuplexOptions) -> None:
        self._shared, self._config, self.slot, self.options = shared, shared.net.config, slot, options
        self._clip = Framer(FRAME_SAMPLES)
        if self._config.is_personaplex:
            self._prompt = shared.tokenizer.encode(
                persona.wrap_role(persona.DEFAULT_ROLE if options.prompt is None else options.prompt)
            )
            self._clip.push(np.frombuffer(options.voice_clip, np.float32), 0)
            self._clip.pad(0)
            default = persona.DEFAULT_VOICE if persona.DEFAULT_VOICE in shared.presets else min(shared.presets)
            self._voice = (
                hashlib.sha256(options.voice_clip).hexdigest() if options.voice_clip else options.voice or default
            )
            voice_frames = len(self._clip.frames) or len(shared.presets[self._voice].embeddings) + 1
            self.sinks = voice_frames + 2 * persona.GAP_FRAMES + len(self._prompt)
        else:
            self._prompt = shared.tokenizer.encode(options.prompt or "")
            self.sinks = max(sinks_in(self._config.context), len(self._prompt) + 1 if self._prompt else 0)
        if self.sinks > (limit := int(_MAX_PINNED_SHARE * self._config.context)):
            raise InputError(
                f"the voice and the prompt take {self.sinks} positions, but a context of {self._config.context} "
                f"has room for {limit}; shorten them, or raise --context"
            )
        self.state = _State(Delays(self._config))

    def wants_input(self) -> bool:
        return not self.state.flushed and len(self.state.audio.frames) < _MAX_QUEUED_FRAMES

    def push(self, item: Item, now: float) -> None:
        if not isinstance(item, np.ndarray | Flush | End):
            raise InputError(f"a duplex call takes audio, not {type(item).__name__}")
        if self.state.stage == "spent":
            return
        if isinstance(item, np.ndarray):
            self.state.audio.push(item, now)
        else:
            self.state.audio.pad(now)
            self.state.flushed = isinstance(item, Flush)

    def next(self, now: float) -> Work | None:
        state = self.state
        if state.stage == "begin":
            return Work("begin", due=0.0)
        if state.stage in ("voice", "prefill", "opening"):
            # No deadline: a joining call gets only the time that the running ones leave.
            return Work(state.stage, len(self.prefill_chunk()) if state.stage == "prefill" else 1)
        if frames := state.audio.frames:
            return Work("frame", due=frames[0][1] + FRAME_S if self.options.live else None)
        return Work("flush", due=0.0) if state.flushed else None

    def interrupt(self) -> None:
        """There is no turn to drop, so the call starts again from its prompts."""
        self.state = _State(Delays(self._config))

    def snapshot(self) -> Any:
        shared, state = self._shared, copy.deepcopy(self.state)
        halves = shared.encoder.snapshot(self.slot, state.encoded), shared.decoder.snapshot(self.slot, state.decoded)
        return state, shared.cache.snapshot(self.slot, state.delays.step), *halves

    def restore(self, snapshot: Any) -> None:
        """The stream must have been opened with the same prompts."""
        self.state = copy.deepcopy(snapshot[0])
        self._shared.cache.restore(self.slot, snapshot[1])
        self._shared.encoder.restore(self.slot, snapshot[2])
        self._shared.decoder.restore(self.slot, snapshot[3])

    # The prompts

    def begin(self) -> list[Event]:
        if not self._config.is_personaplex:
            self.state.stage = "frame"
            return [Ready()]
        if (cached := self._shared.prompts.get((self._voice, *self._prompt))) is not None:
            self._shared.cache.restore(self.slot, cached)
            self._end_prefill()
        elif self._clip.frames:
            self.state.stage = "voice"
        else:
            preset = self._shared.presets[self._voice]
            steps = persona.step_inputs([preset.last_frame, *persona.role_frames(self._prompt, self._config)])
            self._plan_prefill([preset.next_input, *steps], preset.embeddings)
        return []

    def encode_voice(self) -> list[Event]:
        state, config = self.state, self._config
        frames = [frame for frame, _ in self._clip.frames][state.encoded : state.encoded + MAX_FRAMES]
        device = self._shared.net.embedding.device
        chunk = Pass(self._shared.encoder, chunk_rows([self.slot], [state.encoded], len(frames)).to(device))
        codes, _ = self._shared.codec.encode(
            torch.from_numpy(np.concatenate(frames))[None].to(device), config.codebooks, chunk
        )
        chunk.commit()
        state.voice_codes += codes[0].tolist()
        state.encoded += len(frames)
        if state.encoded == len(self._clip.frames):
            voice = [[config.pad_token, *frame, *persona.SINE] for frame in state.voice_codes]
            steps = persona.step_inputs([*voice, *persona.role_frames(self._prompt, config)])
            self._plan_prefill([initial_tokens(config), with_initial_tokens(steps[0], 1, config), *steps[1:]])
            state.encoded, state.voice_codes = 0, []  # the caller's audio starts on a fresh encoder
        return []

    def prefill_chunk(self) -> Tensor:
        """[positions, dim]"""
        assert self.state.prompt_inputs is not None
        return self.state.prompt_inputs[self.state.delays.step :][: self._shared.prefill_positions]

    def record_prefill(self) -> list[Event]:
        self.state.delays.step += len(self.prefill_chunk())
        if not len(self.prefill_chunk()):
            snapshot = self._shared.cache.snapshot(self.slot, self.state.delays.step)
            self._shared.prompts.put((self._voice, *self._prompt), snapshot)
            self._end_prefill()
        return []

    def record_opening(self, produced: list[int]) -> list[Event]:
        """The prompt's last step picks the first words, so it is never cached. Its delayed tokens are still forced."""
        self.state.delays.advance(list(persona.SINE), [*produced[:2], *persona.SILENCE[1:]])
        self.state.stage = "frame"
        return [Ready()]

    def _plan_prefill(self, steps: list[list[int]], before: Tensor | None = None) -> None:
        inputs = self._shared.net.embed(torch.tensor(steps[:-1], device=self._shared.net.embedding.device))
        self.state.prompt_inputs, self.state.stage = (
            inputs if before is None else torch.cat([before.to(inputs.device), inputs]),
            "prefill",
        )

    def _end_prefill(self) -> None:
        self.state.delays.skip_to(self.sinks - 1, [self._config.pad_token, *persona.SILENCE], persona.SINE)
        self.state.prompt_inputs, self.state.stage = None, "opening"

    # The frames

    def text_shaping(self) -> tuple[int, float, float]:
        """The token to force or else -1, what to add to the padding's logit, and the repetition penalty."""
        options, step = self.options, self.state.delays.step
        forced = self._prompt[step] if not self._config.is_personaplex and step < len(self._prompt) else -1
        return forced, options.pad_bias * (options.text.temperature or 1), options.repetition_penalty

    def draws(self) -> list[Draw]:
        """For the text, and then for each codebook."""
        settings = [self.options.text, *[self.options.audio] * self._config.codebooks]
        first = self.state.delays.step * len(settings)
        return [Draw(own.temperature, own.top_k, own.seed, first + number) for number, own in enumerate(settings)]

    def record_frame(self, heard: list[int], produced: list[int], samples: Samples | None) -> list[Event]:
        """Without `samples` no frame is complete yet, and silence keeps the output in step with the input."""
        state, tokenizer = self.state, self._shared.tokenizer
        text_token = (state.delays.completed(produced) or [self._config.pad_token])[0]
        state.delays.advance(heard, produced)
        state.audio.frames.popleft()
        state.encoded, state.decoded = state.encoded + 1, state.decoded + (samples is not None)
        if tokenizer.spelling(produced[0]):
            state.recent_text.append(produced[0])
            if len(state.recent_text) > self.options.repetition_context:
                state.recent_text.popleft()
        text, state.unfinished_character = whole_characters(state.unfinished_character + tokenizer.spelling(text_token))
        samples = np.zeros(FRAME_SAMPLES, np.float32) if samples is None else samples
        frame = Frame(samples, SAMPLE_RATE, text, index=state.index, text_token=text_token)
        state.index += 1
        if self.options.max_steps is None or state.index < self.options.max_steps:
            return [frame]
        state.stage, state.audio, state.flushed = "spent", Framer(FRAME_SAMPLES), False
        return [frame, OutputEnded("length")]

    def flush(self) -> list[Event]:
        self.state.flushed = False
        return [OutputEnded()]

"""A whole frame as one function of tensors: Mimi's encoder, both transformers, sampling and Mimi's decoder.

The host knows each stream's delays, but not the tokens that this step will hear and produce. So it writes -1 - n
where the n-th of them belongs, and the step fills those in.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from antiphon.core.events import Samples
from antiphon.kernels.rows import Layout, Rows, Span
from antiphon.models.mimi.config import FRAME_SAMPLES
from antiphon.models.mimi.net import Pass, chunk_rows
from antiphon.models.moshi.delays import initial_tokens
from antiphon.models.moshi.stream import DuplexStream, Shared
from antiphon.nn.graphs import Input
from antiphon.nn.sampling import Draw, as_rows, sample

_MAX_RECENT = 1000  # tokens under the repetition penalty


class FrameWork:
    def __init__(self, shared: Shared, slots: int) -> None:
        self._shared, self._config, self._scratch = shared, shared.net.config, slots
        self._depth_cache = shared.net.new_depth_cache(slots)

    def padding(self) -> list[Input]:
        config, codec_rows = self._config, chunk_rows([self._scratch], [0])
        draws, recent = as_rows([Draw()] * (1 + config.codebooks))[None], torch.full((1, _MAX_RECENT), config.text_size)
        step: list[Input] = [Rows([Span(self._scratch, 1, 1)]), torch.tensor([initial_tokens(config)]), draws]
        step += [torch.tensor([[-1.0, 0, 1]]), recent]
        return [codec_rows, codec_rows, torch.zeros(1, FRAME_SAMPLES), torch.zeros(1, config.codebooks).long(), *step]

    def inputs(self, streams: Sequence[DuplexStream], audio: Sequence[Samples]) -> list[Input]:
        """For `frame`. A stream's first steps complete no frame, so their audio is made in the scratch slot."""
        states, unknown = [stream.state for stream in streams], [-1 - n for n in range(1 + self._config.codebooks)]
        frames = [state.delays.completed(unknown) for state in states]
        speakers = [
            (s.slot, s.state.decoded) if frame else (self._scratch, 0) for s, frame in zip(streams, frames, strict=True)
        ]
        return [
            chunk_rows([stream.slot for stream in streams], [state.encoded for state in states]),
            chunk_rows([slot for slot, _ in speakers], [done for _, done in speakers]),
            torch.from_numpy(np.stack(audio)),
            torch.tensor([frame[1:] if frame else [0] * self._config.codebooks for frame in frames]),
            *self.step_inputs(streams, unknown[:-1]),
        ]

    def step_inputs(self, streams: Sequence[DuplexStream], heard: list[int]) -> list[Input]:
        """For `generate`."""
        recent = np.full((len(streams), _MAX_RECENT), self._config.text_size)
        for row, stream in zip(recent, streams, strict=True):
            row[: len(stream.state.recent_text)] = stream.state.recent_text
        return [
            Rows([Span(stream.slot, 1, stream.state.delays.step + 1, stream.sinks) for stream in streams]),
            torch.tensor([stream.state.delays.input(heard) for stream in streams]),
            as_rows([draw for stream in streams for draw in stream.draws()]).view(len(streams), -1, 3),
            torch.tensor([stream.text_shaping() for stream in streams], dtype=torch.float32),
            torch.from_numpy(recent),
        ]

    def frame(
        self,
        listening: Layout,
        speaking: Layout,
        audio: Tensor,
        complete: Tensor,
        rows: Layout,
        tokens: Tensor,
        *settings: Tensor,
    ) -> tuple[Tensor, ...]:
        """The codes heard, the tokens produced, the samples, and whether the input and then the rest stayed finite."""
        shared = self._shared
        asr, mouth = Pass(shared.encoder, listening), Pass(shared.decoder, speaking)
        codes, audible = shared.codec.encode(audio, self._config.codebooks, asr)
        produced, finite = self.generate(rows, _filled_in(tokens, codes[:, 0]), *settings)
        spoken = shared.codec.decode(_filled_in(complete, produced)[:, None], mouth)
        asr.commit()
        mouth.commit()
        return codes[:, 0], produced, spoken, audible, finite & spoken.sum(1).isfinite()

    def generate(
        self, rows: Layout, tokens: Tensor, draws: Tensor, shaping: Tensor, recent: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each stream's text token and codebooks, and whether its arithmetic stayed finite."""
        net, (forced, pad_bias, penalty) = self._shared.net, shaping.split(1, dim=1)
        hidden = net.temporal(net.embed(tokens), rows, self._shared.cache)
        logits = net.text_head(hidden)
        finite = logits.sum(1).isfinite()
        logits[:, self._config.pad_token].add_(pad_bias[:, 0])
        # `recent` is filled up with the token after the last, which has no logit.
        is_recent = recent.new_zeros((len(logits), logits.shape[1] + 1), dtype=torch.bool).scatter_(1, recent, True)
        logits = torch.where(is_recent[:, :-1], torch.where(logits > 0, logits / penalty, logits * penalty), logits)
        text = torch.where(forced[:, 0] < 0, sample(logits, draws[:, 0]), forced[:, 0].long())
        codes = net.depth(hidden, text, self._depth_cache, lambda n, logits: sample(logits, draws[:, 1 + n]))
        return torch.cat([text[:, None], codes], dim=1), finite


def _filled_in(template: Tensor, values: Tensor) -> Tensor:
    return torch.where(template < 0, values.gather(1, (-1 - template).clamp(min=0)), template)

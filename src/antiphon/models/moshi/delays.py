"""Where a call stands in Moshi's token streams, each of which runs some steps behind its frames."""

from collections import deque
from collections.abc import Sequence

from antiphon.models.moshi.config import MoshiConfig


def initial_tokens(config: MoshiConfig) -> list[int]:
    return [config.text_size, *[config.codebook_size] * (2 * config.codebooks)]


def with_initial_tokens(tokens: Sequence[int], step: int, config: MoshiConfig) -> list[int]:
    """A stream takes its initial token until its delay has passed, so frame 0 is never seen."""
    streams = zip(tokens, initial_tokens(config), config.delays, strict=True)
    return [initial if step <= delay else token for token, initial, delay in streams]


class Delays:
    def __init__(self, config: MoshiConfig) -> None:
        self._config, self._longest = config, max(config.delays)
        own, initial = 1 + config.codebooks, initial_tokens(config)
        self.step = 0  # also the next position of the cache
        # The newest last: what each step produced (text, then the codebooks), and the caller's frames.
        self._produced = deque([initial[:own]] * (self._longest + 1), self._longest + 1)
        self._heard = deque([initial[own:]] * self._longest, self._longest)

    def skip_to(self, step: int, produced: Sequence[int], heard: Sequence[int]) -> None:
        """After a prompt whose last frames were all alike."""
        self.step = step
        self._produced.extend([list(produced)] * (self._longest + 1))
        self._heard.extend([list(heard)] * self._longest)

    def input(self, heard: list[int]) -> list[int]:
        frames, delays = [*self._heard, heard], self._config.delays[1 + self._config.codebooks :]
        caller = [frames[-1 - delay][codebook] for codebook, delay in enumerate(delays)]
        return with_initial_tokens([*self._produced[-1], *caller], self.step, self._config)

    def completed(self, produced: list[int]) -> list[int] | None:
        """The frame whose last tokens this step produced. The first steps complete none."""
        steps = [*self._produced, produced]
        if self.step < self._longest:
            return None
        return [
            steps[-1 - self._longest + delay][stream]
            for stream, delay in enumerate(self._config.delays[: len(produced)])
        ]

    def advance(self, heard: list[int], produced: list[int]) -> None:
        self._heard.append(heard)
        self._produced.append(produced)
        self.step += 1

"""Takes decodings through the encoder a stage at a time, either in a step or in the background of other steps."""

from concurrent.futures import Future
from functools import partial

from torch import Tensor

from antiphon.kernels import background
from antiphon.models.whisper.decoding import Decoding
from antiphon.models.whisper.net import Caches, WhisperNet


class Encoder:
    """One for all streams."""

    def __init__(self, net: WhisperNet, caches: Caches) -> None:
        self._net, self._caches = net, caches
        self._background = background.Background() if background.is_possible() else None
        self._running: tuple[Decoding, Future[Tensor]] | None = None

    @property
    def has_background(self) -> bool:
        return self._background is not None

    def advance(self, decoding: Decoding) -> None:
        """After `settle`."""
        self._record(decoding, self._next_hidden(decoding))

    def advance_in_background(self, decoding: Decoding) -> None:
        """Unless the background is busy. It must be in a spare slot, which stays taken while it is held here."""
        if self._background and not (self._running and not self._running[1].done()):
            self.settle()
            if not decoding.encoded and (future := self._background.start(partial(self._next_hidden, decoding))):
                self._running = decoding, future

    def settle(self) -> None:
        """Waits for the background. A stage that failed there is left to fail in a step of its own stream."""
        if self._background and self._running:
            (decoding, future), self._running = self._running, None
            self._background.finish(future)
            if not future.exception():
                self._record(decoding, future.result())

    def _next_hidden(self, decoding: Decoding) -> Tensor:
        if decoding.hidden is None:
            return self._net.embed_audio(decoding.samples, decoding.positions)
        return self._net.encode(decoding.stage, decoding.hidden, decoding.slot, self._caches)

    def _record(self, decoding: Decoding, hidden: Tensor) -> None:
        decoding.stage += decoding.hidden is not None
        decoding.encoded = decoding.stage == self._net.encoder_stages
        decoding.hidden = None if decoding.encoded else hidden

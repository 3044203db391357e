"""Takes decodings through the encoder a stage at a time, either in a step or in the background of other steps."""

from functools import partial

from torch import Tensor

from antiphon.kernels.background import Background
from antiphon.models.whisper.decoding import Decoding
from antiphon.models.whisper.net import Caches, WhisperNet


class Encoder:
    """One for all streams."""

    def __init__(self, net: WhisperNet, caches: Caches) -> None:
        self._net, self._caches, self.background = net, caches, Background()

    def advance(self, decoding: Decoding) -> None:
        """Once the background has been settled."""
        self._record(decoding, self._next_hidden(decoding))

    def advance_in_background(self, decoding: Decoding) -> None:
        """Unless that is busy. It must be in a spare slot, which stays taken while the background holds it."""
        self.background.settle_if_done()
        if not decoding.encoded:
            self.background.start(partial(self._next_hidden, decoding), partial(self._record, decoding))

    def _next_hidden(self, decoding: Decoding) -> Tensor:
        if decoding.hidden is None:
            return self._net.embed_audio(decoding.samples, decoding.positions)
        return self._net.encode(decoding.stage, decoding.hidden, decoding.slot, self._caches)

    def _record(self, decoding: Decoding, hidden: Tensor) -> None:
        decoding.stage += decoding.hidden is not None
        decoding.encoded = decoding.stage == self._net.encoder_stages
        decoding.hidden = None if decoding.encoded else hidden

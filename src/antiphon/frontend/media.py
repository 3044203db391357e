"""Turns the caller's audio, text and codes into the models' input."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from antiphon.audio.pcm import EMPTY, Pcm16Reader, as_samples, without_spikes
from antiphon.audio.resample import Resampler
from antiphon.core.errors import InputError
from antiphon.core.events import Codes, Samples
from antiphon.core.inputs import Item, check_text
from antiphon.core.model import ModelInfo

_PIECE_S = 1  # of input; small enough for the window to count it closely
_PIECE_CHARS = 200
_PIECE_FRAMES = 64


class AudioInput:
    def __init__(self, from_hz: int, to_hz: int) -> None:
        self._resampler, self._pcm = Resampler(from_hz, to_hz), Pcm16Reader()
        self._piece = from_hz * _PIECE_S

    def items(self, audio: ArrayLike | bytes) -> Iterator[Item]:
        """Checks all of `audio` before any of it is taken, so that a bad chunk loses nothing."""
        if isinstance(audio, str):
            raise InputError("this stream takes audio: an array of samples, or bytes of PCM16")
        samples = (
            self._pcm.read(bytes(audio)) if isinstance(audio, bytes | bytearray | memoryview) else as_samples(audio)
        )
        pieces = (
            self._passed_on(self._resampler.process(without_spikes(samples[at : at + self._piece])))
            for at in range(0, samples.size, self._piece)
        )
        return (piece for piece in pieces if piece.size)

    def rest(self) -> list[Item]:
        """What the resampler holds back; it goes before a flush."""
        tail = self._passed_on(self._resampler.process(EMPTY, final=True), final=True)
        self._resampler.reset()
        return [tail] if tail.size else []

    def _passed_on(self, piece: Samples, final: bool = False) -> Samples:
        return piece


class FrameInput(AudioInput):
    """For a duplex model. It can do nothing with less than a frame, so smaller packets need not travel to it."""

    def __init__(self, from_hz: int, model: ModelInfo) -> None:
        super().__init__(from_hz, model.sample_rate)
        self._frame_samples, self._partial = round(model.chunk_s * model.sample_rate), EMPTY

    def _passed_on(self, piece: Samples, final: bool = False) -> Samples:
        joined = np.concatenate([self._partial, piece]) if self._partial.size else piece
        whole = joined.size if final else joined.size - joined.size % self._frame_samples
        self._partial = joined[whole:]
        return joined[:whole]


class TextInput:
    def items(self, text: ArrayLike | bytes) -> Iterator[Item]:
        if not isinstance(text, str):
            raise InputError(f"this stream takes text, not {type(text).__name__}")
        check_text("the text", text)
        return (text[at : at + _PIECE_CHARS] for at in range(0, len(text), _PIECE_CHARS))

    def rest(self) -> list[Item]:
        return []


class CodesInput:
    def __init__(self, codec: ModelInfo) -> None:
        self._codec = codec

    def items(self, data: ArrayLike | bytes) -> Iterator[Item]:
        codes, codec = np.array(data), self._codec
        if codes.ndim != 2 or codes.dtype.kind not in "iu" or not 1 <= codes.shape[1] <= codec.codebooks:
            raise InputError(
                f"codes must be integers, [frames, 1 to {codec.codebooks} codebooks], not {codes.dtype} {codes.shape}"
            )
        if codes.size and not 0 <= codes.min() <= codes.max() < codec.codebook_size:
            raise InputError(f"codes must be from 0 to {codec.codebook_size - 1}")
        return (Codes(codes[at : at + _PIECE_FRAMES].astype(np.int64)) for at in range(0, len(codes), _PIECE_FRAMES))

    def rest(self) -> list[Item]:
        return []

"""Turns the caller's audio, text and codes into the models' input."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from antiphon.audio.echo import EchoCanceller
from antiphon.audio.format import AudioFormat
from antiphon.audio.pcm import EMPTY, Pcm16Reader, as_samples, without_spikes
from antiphon.audio.resample import Resampler
from antiphon.core.errors import InputError
from antiphon.core.events import Codes, Samples
from antiphon.core.inputs import Item, check_text
from antiphon.core.model import ModelInfo

Data = ArrayLike | bytes | str

_PIECE_S = 1  # of input; small enough for the window to count it closely
_PIECE_CHARS = 200
_PIECE_FRAMES = 64


class Intake:
    """A stream whose input is not audio, text or codes has this one, and is sent its items directly."""

    transport_cores = 0.0

    def items(self, data: Data) -> Iterator[Item]:
        """Checks all of `data` before any of it is taken, so that a bad chunk loses nothing."""
        raise InputError("this stream takes no audio, text or codes")

    def rest(self) -> list[Item]:
        """What is held back; it goes before a flush."""
        return []


class AudioInput(Intake):
    def __init__(
        self, audio: AudioFormat, model: ModelInfo, heard_s: float = 0, echo: EchoCanceller | None = None
    ) -> None:
        self.format, self.is_muted, self.echo = audio, False, echo
        self.transport_cores = audio.transport_cores
        self._resampler, self._pcm = Resampler(audio.sample_rate, model.sample_rate), Pcm16Reader()
        self._before_s, self._heard = heard_s, 0

    @property
    def heard_s(self) -> float:
        return self._before_s + self._heard / self.format.sample_rate

    def items(self, data: Data) -> Iterator[Item]:
        if isinstance(data, str):
            raise InputError("this stream takes audio: an array of samples, or bytes of PCM16")
        decode = self.format.law.decode if self.format.law else self._pcm.read
        samples = decode(bytes(data)) if isinstance(data, bytes | bytearray | memoryview) else as_samples(data)
        samples, size = np.zeros_like(samples) if self.is_muted else samples, self.format.sample_rate * _PIECE_S
        self._heard += samples.size
        pieces = (
            self._passed_on(self._resampler.process(without_spikes(samples[at : at + size])))
            for at in range(0, samples.size, size)
        )
        return (piece for piece in pieces if piece.size)

    def rest(self) -> list[Item]:
        tail = self._passed_on(self._resampler.process(EMPTY, final=True), final=True)
        self._resampler.reset()
        return [tail] if tail.size else []

    def _passed_on(self, piece: Samples, final: bool = False) -> Samples:
        return self.echo.process(piece, final) if self.echo else piece


class FrameInput(AudioInput):
    """For a duplex model. It can do nothing with less than a frame, so smaller packets need not travel to it."""

    def __init__(
        self, audio: AudioFormat, model: ModelInfo, heard_s: float = 0, echo: EchoCanceller | None = None
    ) -> None:
        super().__init__(audio, model, heard_s, echo)
        self._frame_samples, self._partial = round(model.chunk_s * model.sample_rate), EMPTY

    def _passed_on(self, piece: Samples, final: bool = False) -> Samples:
        piece = super()._passed_on(piece, final)
        joined = np.concatenate([self._partial, piece]) if self._partial.size else piece
        whole = joined.size if final else joined.size - joined.size % self._frame_samples
        self._partial = joined[whole:]
        return joined[:whole]


class TextInput(Intake):
    def items(self, text: Data) -> Iterator[Item]:
        if not isinstance(text, str):
            raise InputError(f"this stream takes text, not {type(text).__name__}")
        check_text("the text", text)
        return (text[at : at + _PIECE_CHARS] for at in range(0, len(text), _PIECE_CHARS))


class CodesInput(Intake):
    def __init__(self, codec: ModelInfo) -> None:
        self._codec = codec

    def items(self, data: Data) -> Iterator[Item]:
        codes, codec = np.array(data), self._codec
        if codes.ndim != 2 or codes.dtype.kind not in "iu" or not 1 <= codes.shape[1] <= codec.codebooks:
            raise InputError(
                f"codes must be integers, [frames, 1 to {codec.codebooks} codebooks], not {codes.dtype} {codes.shape}"
            )
        if codes.size and not 0 <= codes.min() <= codes.max() < codec.codebook_size:
            raise InputError(f"codes must be from 0 to {codec.codebook_size - 1}")
        return (Codes(codes[at : at + _PIECE_FRAMES].astype(np.int64)) for at in range(0, len(codes), _PIECE_FRAMES))

"""Turns the caller's audio, text and codes into the models' input."""

from collections.abc import Iterator
from itertools import chain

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

NO_ITEMS: Iterator[Item] = iter(())
_BYTES = bytes, bytearray, memoryview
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
        self._before_s, self._heard, self._model_hz = heard_s, 0, model.sample_rate

    @property
    def heard_s(self) -> float:
        return self._before_s + self._heard / self.format.sample_rate

    def items(self, data: Data) -> Iterator[Item]:
        if isinstance(data, str):
            raise InputError("this stream takes audio: an array of samples, or bytes of PCM16")
        checked = bytes(data) if isinstance(data, _BYTES) else as_samples(data)
        earlier, samples = self._gathered(), self._decoded(checked) if isinstance(checked, bytes) else checked
        self._heard += samples.size
        samples = np.zeros_like(samples) if self.is_muted else samples
        return chain(earlier, self._pieces(samples, was_coded=isinstance(checked, bytes)))

    def rest(self) -> list[Item]:
        tail = self._passed_on(self._resampler.process(EMPTY, final=True), final=True)
        self._resampler.reset()
        return [tail] if tail.size else []

    def _gathered(self) -> Iterator[Item]:
        """The bytes that were left for later."""
        return NO_ITEMS

    def _decoded(self, data: bytes) -> Samples:
        return self.format.law.decode(data) if self.format.law else self._pcm.read(data)

    def _pieces(self, samples: Samples, was_coded: bool) -> Iterator[Item]:
        """What was coded has no spikes, and is our own copy."""
        size = self.format.sample_rate * _PIECE_S
        for at in range(0, samples.size, size):
            piece = samples[at : at + size] if was_coded else without_spikes(samples[at : at + size])
            if not was_coded or self.format.sample_rate != self._model_hz:
                piece = self._resampler.process(piece)
            if (piece := self._passed_on(piece)).size:
                yield piece

    def _passed_on(self, piece: Samples, final: bool = False) -> Samples:
        return self.echo.process(piece, final) if self.echo else piece


class FrameInput(AudioInput):
    """For a duplex model. It can do nothing with less than a frame, so smaller packets need not travel to it."""

    def __init__(
        self, audio: AudioFormat, model: ModelInfo, heard_s: float = 0, echo: EchoCanceller | None = None
    ) -> None:
        super().__init__(audio, model, heard_s, echo)
        self._frame_samples, self._partial = round(model.chunk_s * model.sample_rate), EMPTY
        self._coded, self._sample_bytes = b"", 1 if audio.law else 2

    @property
    def heard_s(self) -> float:
        return super().heard_s + len(self._coded) // self._sample_bytes / self.format.sample_rate

    def items(self, data: Data) -> Iterator[Item]:
        """Bytes stay coded until they may complete a frame, since a packet costs as much to decode as a frame."""
        if type(data) is not bytes or self.is_muted or self.echo:
            return super().items(data)
        self._coded += data
        samples, missing = -(-len(self._coded) // self._sample_bytes), self._frame_samples - self._partial.size
        is_short = samples * self._model_hz <= (missing - 1) * self.format.sample_rate
        return NO_ITEMS if is_short else self._gathered()

    def rest(self) -> list[Item]:
        return [*self._gathered(), *super().rest()]

    def _gathered(self) -> Iterator[Item]:
        samples, self._coded = self._decoded(self._coded) if self._coded else EMPTY, b""
        self._heard += samples.size
        return self._pieces(samples, was_coded=True)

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

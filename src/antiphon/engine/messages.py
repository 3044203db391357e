"""What the front end and the scheduler say to each other, in one process or two."""

from dataclasses import dataclass
from pickle import PickleBuffer
from typing import Any, NamedTuple

import numpy as np

from antiphon.core.events import Audio, Codes, Event, Frame
from antiphon.core.inputs import Chat, Item, Options

# Each side stops sending for a stream once this much is unacknowledged, which bounds every queue between them.
INPUT_WINDOW_BYTES = 1 << 20
OUTPUT_WINDOW_BYTES = 4 << 20
_OVERHEAD_BYTES = 256


class Fence(NamedTuple):
    """Tells current traffic from stale."""

    stream: int
    incarnation: int  # rises when the stream's number is used again
    epoch: int = 0  # rises when work under way is cancelled
    sequence: int = 0  # counts a stream's inputs, and separately its outputs

    def next(self) -> "Fence":
        stream, incarnation, epoch, sequence = self
        return Fence(stream, incarnation, epoch, sequence + 1)


@dataclass(frozen=True)
class Open:
    fence: Fence
    model: str
    options: Options
    snapshot: Any = None


@dataclass(slots=True)  # freezing would double the cost of making one
class Push:
    fence: Fence
    item: Item

    def __reduce__(self) -> tuple[Any, ...]:
        """Every packet of every call crosses to the worker, and pickle's general way takes three times as long."""
        if isinstance(item := self.item, np.ndarray) and _is_plain(item):
            return _push_of_samples, (PickleBuffer(item), *self.fence)  # type: ignore[arg-type]
        return Push, (self.fence, item)


def _is_plain(samples: np.ndarray) -> bool:
    """Whether its memory can be written as it lies, and will come back writable."""
    return samples.dtype == np.float32 and samples.ndim == 1 and samples.flags.carray


def _push_of_samples(samples: bytearray, *fence: int) -> Push:
    return Push(Fence(*fence), np.frombuffer(samples, np.float32))


@dataclass(frozen=True)
class Interrupt:
    fence: Fence  # with the new epoch


@dataclass(frozen=True)
class Close:
    fence: Fence


@dataclass(frozen=True)
class Acknowledge:
    """Passes both ways: this many more bytes of the other side's traffic have left the queue."""

    fence: Fence
    size_bytes: int


@dataclass(slots=True)
class Output:
    fence: Fence
    event: Event

    def __reduce__(self) -> tuple[Any, ...]:
        if type(frame := self.event) is Frame and _is_plain(frame.samples):
            rest = frame.sample_rate, frame.text, frame.index, frame.text_token
            return _output_of_frame, (PickleBuffer(frame.samples), *rest, *self.fence)  # type: ignore[arg-type]
        return Output, (self.fence, frame)


def _output_of_frame(samples: bytearray, rate: int, text: str, index: int, token: int, *fence: int) -> Output:
    return Output(Fence(*fence), Frame(np.frombuffer(samples, np.float32), rate, text, index=index, text_token=token))


@dataclass(frozen=True)
class Late:
    """Live work has been late for seconds on end."""

    late_s: float
    excess: float  # the share of the live callers who must go if the rest are to catch up; it may be 0
    models: tuple[str, ...] = ()  # the keys of those on the lane


Command = Open | Push | Interrupt | Close | Acknowledge
Report = Output | Acknowledge | Late


def size_bytes(payload: Item | Event) -> int:
    if isinstance(payload, np.ndarray):
        return _OVERHEAD_BYTES + payload.nbytes
    if isinstance(payload, Audio):
        return _OVERHEAD_BYTES + payload.samples.nbytes
    if isinstance(payload, Codes):
        return _OVERHEAD_BYTES + payload.codes.nbytes
    if isinstance(payload, Chat):
        return _OVERHEAD_BYTES + sum(message.size for message in payload.messages)
    return _OVERHEAD_BYTES + len(payload if isinstance(payload, str) else getattr(payload, "text", ""))

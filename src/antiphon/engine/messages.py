"""What the front end and the scheduler say to each other, in one process or two."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from antiphon.core.events import Audio, Codes, Event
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
    turn: int = 0
    sequence: int = 0  # counts a stream's inputs, and separately its outputs


@dataclass(frozen=True)
class Open:
    fence: Fence
    model: str
    options: Options
    snapshot: Any = None


@dataclass(frozen=True)
class Push:
    fence: Fence
    item: Item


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


@dataclass(frozen=True)
class Output:
    fence: Fence
    event: Event


@dataclass(frozen=True)
class Late:
    """Live work has been late for seconds on end."""

    late_s: float
    excess: float  # the share of the live callers who must go if the rest are to catch up; it may be 0


Command = Open | Push | Interrupt | Close | Acknowledge
Report = Output | Acknowledge | Late


def size_bytes(payload: Item | Event) -> int:
    if isinstance(payload, Audio):
        payload = payload.samples
    if isinstance(payload, Codes):
        return _OVERHEAD_BYTES + payload.codes.nbytes
    if isinstance(payload, np.ndarray):
        return _OVERHEAD_BYTES + payload.nbytes
    if isinstance(payload, Chat):
        return _OVERHEAD_BYTES + sum(message.size for message in payload.messages)
    return _OVERHEAD_BYTES + len(payload if isinstance(payload, str) else getattr(payload, "text", ""))

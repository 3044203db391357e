"""What a call needs of the way that its caller came by."""

import asyncio
import contextlib
import time
from typing import ClassVar

from antiphon.audio import g711
from antiphon.core.events import Audio, Samples

FRAME_S = 0.02
KEYS = "0123456789*#ABCD"  # in the order of RFC 4733's codes
_QUEUED_PACKETS = 250


class Line:
    way_in: str
    cores: ClassVar[float]  # that carrying one call takes; `antiphon bench calls` measures it
    is_telephone: ClassVar[bool] = True
    heard_rate: ClassVar[int] = g711.SAMPLE_RATE
    played_rate: ClassVar[int] = g711.SAMPLE_RATE
    lead_s: ClassVar[float] = 0  # above 0, the far end queues what it is sent, and needs no silence

    def __init__(self) -> None:
        self.caller: str | None = None
        self.callee: str | None = None
        self.input: asyncio.Queue[Audio | str] = asyncio.Queue(_QUEUED_PACKETS)  # a text is a key
        self.connected = asyncio.Event()  # audio can flow
        self.packet_at: float | None = time.monotonic()  # the last sign of life; None while none is expected
        self.is_held = False  # the caller hears nothing

    async def put(self, item: Audio | str) -> None:
        """For a connection that can hold its sender back."""
        await self.input.put(item)
        self.packet_at = time.monotonic()

    def offer(self, item: Audio | str) -> None:
        """For datagrams, which are lost if they come faster than the model hears."""
        with contextlib.suppress(asyncio.QueueFull):
            self.input.put_nowait(item)

    def play(self, frame: Samples) -> None:
        """`FRAME_S` of audio. It must not wait."""
        raise NotImplementedError

    # Only a line with a `lead_s` needs the rest.

    def mark(self) -> None:
        """A reply ends here."""

    def clear(self) -> None:
        """What the far end has not played is to be dropped."""

    def unplayed_s(self) -> float:
        return 0

"""How a chat endpoint can fail."""

from typing import Literal

from antiphon.core.errors import ModelError

Fault = Literal["unreachable", "timeout", "unavailable", "unauthorized", "bad_reply", "rejected", "all_thought"]
PASSING: tuple[Fault, ...] = ("unreachable", "timeout", "unavailable")
OF_ONE_REQUEST: tuple[Fault, ...] = ("rejected", "all_thought")  # the next may well succeed


class EndpointError(ModelError):
    """What follows a colon in its message is the endpoint's own, and may quote the caller."""

    def __init__(self, message: str, fault: Fault = "bad_reply") -> None:
        super().__init__(message)
        self.fault = fault

"""A message from the broker, and what became of it."""

from typing import Any, Literal

from msgspec import Struct

Outcome = Literal["taken", "repeated", "ignored", "late", "bad"]

MAX_PAYLOAD_BYTES = 2**20


class Message(Struct, gc=False):
    topic: str
    payload: bytes
    packet_id: int
    """By which it is acknowledged. It is 0 at QoS 0, and once the connection that brought it has ended."""
    is_resent: bool
    """The broker may have sent it before, though that does not say whether it was learned."""
    is_retained: bool
    arrival: float
    connection: int = 0
    """How many came before the one that brought it."""
    feature: str | None = None
    """The one that its topic names."""
    outcome: Outcome = "taken"
    fault: str | None = None

    def refuse(self, outcome: Outcome, fault: str | None = None) -> None:
        """Note that some of it is not learned. The first fault is the one that is reported."""
        if self.fault is None:
            self.outcome, self.fault = outcome, fault


class Record(Struct, gc=False):
    """One row of a message. Nearly every message has just one."""

    message: Message
    cells: dict[str, Any]
    place: int = 0

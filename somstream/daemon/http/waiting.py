"""Connections that wait for their clients, within bounds on their number, their time and their memory."""

from time import monotonic
from typing import NamedTuple, Protocol


class Bounds(NamedTuple):
    connections: int
    """That have yet to send a request, and as many that have yet to read a response."""
    seconds: int
    """To send a request, and to read each chunk of a response."""
    unread_bytes: int


class _Connection(Protocol):
    def cut(self) -> None: ...


class Waiting:
    """A new one that does not fit ends the longest wait, so slow clients cannot keep out another."""

    def __init__(self, bounds: Bounds) -> None:
        self._bounds = bounds
        self._waits: dict[_Connection, tuple[float, bytes]] = {}
        """When each began, and the response that it keeps in memory. Oldest first."""

    def add(self, connection: _Connection, body: bytes = b"") -> None:
        waits, bounds = self._waits, self._bounds
        waits.pop(connection, None)
        waits[connection] = monotonic(), body
        while len(waits) > bounds.connections or (body and self._bytes_beside(body) > bounds.unread_bytes):
            self._cut(next(iter(waits)))

    def discard(self, connection: _Connection) -> None:
        self._waits.pop(connection, None)

    def cut_overdue(self) -> None:
        earliest = monotonic() - self._bounds.seconds
        for connection in [each for each, (since, _) in self._waits.items() if since < earliest]:
            self._cut(connection)

    def _cut(self, connection: _Connection) -> None:
        self.discard(connection)
        connection.cut()

    def _bytes_beside(self, body: bytes) -> int:
        """A body that several connections share counts once."""
        return sum({id(other): len(other) for _, other in self._waits.values() if other is not body}.values())

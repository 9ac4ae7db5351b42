"""A bound on the memory that ZeroMQ holds for the daemon's connections."""

from collections.abc import Collection

import psutil

from somstream.daemon.memory import free_bytes
from somstream.daemon.monitoring import Meters
from somstream.daemon.transport.connections import Connections
from somstream.protocol.limits import Limits

_GROWTH = 32 * 2**20  # bytes
_SHARE_OF_MEMORY = 4


class Audit:
    """Asking about every connection takes a while, so it is only done when the process has grown."""

    def __init__(self, sockets: Collection[Connections], limits: Limits, meters: Meters) -> None:
        assert limits.memory_bytes is not None
        self._sockets, self._limits, self._meters = sockets, limits, meters
        # More than a client that keeps to the protocol can cause.
        self._most_for_one = 4 * limits.message_bytes + limits.queued_bytes
        self._most_for_all = max(limits.memory_bytes // _SHARE_OF_MEMORY, 2 * limits.message_bytes)
        self._process, self._size_before = psutil.Process(), 0

    def check(self) -> None:
        size = self._process.memory_info().rss
        if has_grown := size > self._size_before + _GROWTH:
            self._cut_largest(self._most_for_all if free_bytes(self._limits) else self._limits.message_bytes)
        self._size_before = size if has_grown else min(size, self._size_before)

    def _cut_largest(self, most_for_all: int) -> None:
        held = {connection: connection.held_bytes() for socket in self._sockets for connection in socket}
        total = sum(held.values())
        for connection in sorted(held, key=held.__getitem__, reverse=True):
            if held[connection] > self._most_for_one or total > most_for_all:
                connection.cut(f"{held[connection]} bytes were waiting on it", self._meters)
                total -= held[connection]

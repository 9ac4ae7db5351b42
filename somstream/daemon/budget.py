"""Limits on what all clients, or all models, use together."""

import threading
from collections.abc import Hashable

from somstream.protocol.errors import TooLarge

_SHARES = 4


class Budget:
    """Bytes that are held for peers, none of whom gets more than a share. For one thread."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0
        self.count = 0
        self._share = limit // _SHARES
        self._held: dict[Hashable, int] = {}

    def has_room(self, peer: Hashable) -> bool:
        return self._held.get(peer, 0) <= self._share and self.used < self.limit

    def take(self, peer: Hashable, size: int) -> None:
        """Once `has_room` agrees. The last item may overshoot, so that there is none which never fits."""
        self._held[peer] = self._held.get(peer, 0) + size
        self.used += size
        self.count += 1

    def give_back(self, peer: Hashable, size: int) -> None:
        self.used -= size
        self.count -= 1
        if left := self._held.pop(peer) - size:
            self._held[peer] = left


class Quota:
    """How many there are of something, over all its owners. For any thread."""

    def __init__(self, name: str, limit: int) -> None:
        self.used = 0
        self._name, self._limit = name, limit
        self._held: dict[str, int] = {}
        self._lock = threading.Lock()

    def claim(self, owner: str, count: int, *, force: bool = False) -> None:
        """Say that `owner` has `count` from now on. Growth past the limit is refused, unless forced."""
        with self._lock:
            more = count - self._held.get(owner, 0)
            if more > 0 and self.used + more > self._limit and not force:
                raise TooLarge(f"the daemon has {self.used} {self._name}, and its limit is {self._limit}")
            self.used += more
            self._held[owner] = count
            if not count:
                del self._held[owner]

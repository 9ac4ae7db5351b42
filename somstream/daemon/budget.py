"""Limits on what all clients, or all models, use together."""

import threading
from collections.abc import Hashable

from somstream.protocol.errors import TooLarge

_SHARES = 4


class Budget:
    """Bytes that are held for clients, shared so that those who take all they can never shut out the others.

    A client may hold a quarter of the limit, and only half of what the others leave, so that some room is
    left for a newcomer. One client at a time may instead hold a single item of any size.
    """

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = self.count = 0
        self._share = limit // _SHARES
        self._held: dict[Hashable, int] = {}
        self._beyond_shares = 0

    def holds(self, client: Hashable) -> bool:
        return client in self._held

    def has_room(self, client: Hashable, size: int = 0) -> bool:
        held, share = self._held.get(client, 0), self._share
        if held + size > share and (held or self._beyond_shares):
            return False
        left_by_others = self.limit - (self.used - self._beyond_shares) + held
        return 2 * min(held + size, share) <= left_by_others

    def take(self, client: Hashable, size: int, force: bool = False) -> bool:
        """False, with nothing taken, if there is no room."""
        before, share = self._held.get(client, 0), self._share
        if (after := before + size) > share or self.used > share:  # Otherwise there is room for certain.
            if not (force or self.has_room(client, size)):
                return False
            if after > share:
                self._beyond_shares += after - max(before, share)
        self._held[client] = after
        self.used += size
        self.count += 1
        return True

    def give_back(self, client: Hashable, size: int) -> None:
        before = self._held.pop(client)
        if after := before - size:
            self._held[client] = after
        if before > self._share:
            self._beyond_shares -= before - max(after, self._share)
        self.used -= size
        self.count -= 1


class SharedBudget(Budget):
    """A `Budget` for any thread."""

    def __init__(self, limit: int) -> None:
        super().__init__(limit)
        self._lock = threading.Lock()

    def take(self, client: Hashable, size: int, force: bool = False) -> bool:
        with self._lock:
            return super().take(client, size, force)

    def give_back(self, client: Hashable, size: int) -> None:
        with self._lock:
            super().give_back(client, size)


class Quota:
    """How much there is of something, over all its owners. For any thread."""

    def __init__(self, limit: int, refusal: str) -> None:
        """`refusal` is the message when it is full. It may name `{used}`, `{limit}` and `{more}`."""
        self.used, self.limit, self._refusal = 0, limit, refusal
        self._held: dict[Hashable, int] = {}
        self._lock = threading.Lock()

    def claim(self, owner: Hashable, amount: int, *, force: bool = False) -> None:
        """Say that `owner` has `amount` from now on. Growth past the limit is refused, unless forced."""
        with self._lock:
            more = amount - self._held.get(owner, 0)
            if more > 0 and self.used + more > self.limit and not force:
                raise TooLarge(self._refusal.format(used=self.used, limit=self.limit, more=more))
            self.used += more
            self._held[owner] = amount
            if not amount:
                del self._held[owner]

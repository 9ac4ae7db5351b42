"""Sockets, threads and producer ids belong to the process that made them."""

import os
from typing import Protocol
from weakref import WeakSet


class _ForkAware(Protocol):
    def forked(self) -> None:
        """Let go of what the parent owns."""


_watchers: WeakSet[_ForkAware] = WeakSet()
tell_after_fork = _watchers.add


def _tell() -> None:
    for watcher in list(_watchers):
        watcher.forked()


os.register_at_fork(after_in_child=_tell)

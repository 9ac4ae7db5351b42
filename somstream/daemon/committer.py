"""The thread that commits: everything that is waiting, in one transaction, and then its replies."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from msgspec import Struct

from somstream.daemon.calls import Call, Notice, log
from somstream.daemon.monitoring import Meters
from somstream.daemon.view import View
from somstream.store import Store, StoreError, Update

_MOST_WAITING = 16 * 2**20  # bytes, beyond which the lanes wait for the disk


class Chain:
    """Changes that build on each other. Once one has failed, so do all that follow."""

    failure: StoreError | None = None


class Change(Struct):
    """What one turn of a lane did. None of it shows until `settle` is called."""

    chain: Chain
    settle: Callable[["Change"], None]
    calls: list[Call] = []
    notices: list[Notice] = []
    results: list[tuple[Future[Any], Any]] = []
    update: Update | None = None
    view: View | None = None
    settled: bool = False


class Committer:
    def __init__(self, store: Store, meters: Meters, flush: Callable[[], None]) -> None:
        """`flush` is called after each group of changes has been settled."""
        self.last_snapshot = 0.0
        self.busy_since: float | None = None
        self._store, self._meters, self._flush = store, meters, flush
        self._waiting: list[Change] = []
        self._size = 0
        self._turn = threading.Condition(threading.Lock())
        self.thread = threading.Thread(target=self._run, name="committer", daemon=True)
        self.thread.start()

    def submit(self, change: Change) -> None:
        with self._turn:
            while self._size > _MOST_WAITING:
                self._turn.wait()
            self._waiting.append(change)
            self._size += change.update.size if change.update else 0
            self._turn.notify_all()

    def _run(self) -> None:
        while True:
            self._settle(self._take())

    def _take(self) -> list[Change]:
        with self._turn:
            while not self._waiting:
                self._turn.wait()
            changes, self._waiting, self._size = self._waiting, [], 0
            self._turn.notify_all()
        return changes

    def _settle(self, changes: list[Change]) -> None:
        writes = [(change.chain, change.update) for change in changes if change.update]
        if updates := [update for chain, update in writes if chain.failure is None]:
            failure = self._commit(updates)
            for chain, _ in writes:
                chain.failure = chain.failure or failure
        for change in changes:
            change.settle(change)
        self._flush()

    def _commit(self, updates: list[Update]) -> StoreError | None:
        failure = None
        self.busy_since = started = time.monotonic()
        try:
            self._store.commit(updates)
        except StoreError as error:
            log.error("a commit failed, so its writes are not acknowledged: %s", error)
            failure = error
        self.busy_since = None
        seconds, status = time.monotonic() - started, "failed" if failure else "ok"
        self._meters.commits.observe(seconds, status)
        if snapshots := sum(update.snapshot is not None for update in updates):
            self._meters.snapshots.observe(seconds, status, snapshots)
            self.last_snapshot = self.last_snapshot if failure else time.time()
        return failure

"""The thread that commits: what is waiting, in one transaction, and only then its replies."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from msgspec import Struct

from somstream.daemon.calls import Call, ModelEvent, log
from somstream.daemon.committed import Committed
from somstream.daemon.monitoring import Meters
from somstream.store import Store, StoreError, Update

_MOST_WAITING = 16 * 2**20  # bytes, beyond which the workers wait for the disk
_LARGE = 2**20  # bytes. A change this large takes milliseconds to write, so small ones go past it.
_CHECKPOINT_FROM = 6 * 2**20  # bytes. SQLite would wait for 16 MiB, and hold up a commit for all of them.


class Series:
    """Changes to one model that build on each other. Once one has failed, so do all that follow."""

    failure: StoreError | None = None


class Change(Struct):
    """What one turn of a worker did. None of it shows until `settle` is called."""

    series: Series
    settle: Callable[["Change"], None]
    committed: Committed | None = None
    """What readers see from then on."""
    update: Update | None = None
    calls: list[Call] = []
    events: list[ModelEvent] = []
    task_results: list[tuple[Future[Any], Any]] = []
    settled: bool = False

    @property
    def size(self) -> int:
        return self.update.size if self.update else 0


class Committer:
    def __init__(self, store: Store, meters: Meters, flush: Callable[[], None]) -> None:
        """`flush` is called after each group of changes has been settled."""
        self.last_snapshot = 0.0
        self.busy_since: float | None = None
        self._store, self._meters, self._flush = store, meters, flush
        self._waiting: list[Change] = []
        self._bytes = [0, 0]
        """Of the small changes that wait, and of the large."""
        self._was_large = False
        self._unchecked = 0  # bytes since the last checkpoint
        self._changed = threading.Condition(threading.Lock())
        self.thread = threading.Thread(target=self._run, name="committer", daemon=True)
        self.thread.start()

    def submit(self, change: Change) -> None:
        is_large = change.size >= _LARGE
        with self._changed:
            while self._bytes[is_large] > _MOST_WAITING:
                self._changed.wait()
            self._waiting.append(change)
            self._bytes[is_large] += change.size
            self._changed.notify_all()

    def _run(self) -> None:
        while True:
            self._settle(self._take())
            # Small changes that waited for a large one go first.
            if self._unchecked >= _CHECKPOINT_FROM and not (self._was_large and self._bytes[False]):
                self.busy_since = time.monotonic()
                self._store.checkpoint()
                self.busy_since, self._unchecked = None, 0

    def _take(self) -> list[Change]:
        """The small changes and one large one. After a large one, the small ones go alone."""
        with self._changed:
            while not self._waiting:
                self._changed.wait()
            changes, left = _split(self._waiting, takes_large=not self._was_large)
            if not changes:
                changes, left = _split(self._waiting, takes_large=True)
            sizes = [change.size for change in changes]
            self._waiting, self._was_large = left, max(sizes) >= _LARGE
            for size in sizes:
                self._bytes[size >= _LARGE] -= size
            self._unchecked += sum(sizes)
            self._changed.notify_all()
        return changes

    def _settle(self, changes: list[Change]) -> None:
        writes = [(change.series, change.update) for change in changes if change.update]
        if updates := [update for series, update in writes if series.failure is None]:
            failure = self._commit(updates)
            for series, _ in writes:
                series.failure = series.failure or failure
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


def _split(waiting: list[Change], takes_large: bool) -> tuple[list[Change], list[Change]]:
    """Those to commit now, and the rest. None goes past an earlier one of its own series."""
    taken, left, held_up = [], [], set()
    for change in waiting:
        is_large = change.size >= _LARGE
        if change.series in held_up or (is_large and not takes_large):
            held_up.add(change.series)
            left.append(change)
        else:
            taken.append(change)
            takes_large = takes_large and not is_large
    return taken, left

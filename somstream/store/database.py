"""The store: atomic, synced commits, and reads that are checked."""

import logging
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from somstream.formats.atomic import sync
from somstream.formats.versions import version_name
from somstream.protocol.errors import Damaged, Error
from somstream.store.connection import Connection
from somstream.store.copying import Copy
from somstream.store.eraser import Eraser
from somstream.store.folder import Folder
from somstream.store.records import Stored, Update, verified
from somstream.store.schema import is_erasure_due, used_bytes
from somstream.store.updates import write

_log = logging.getLogger(__name__)

_QUICKLY_REWRITTEN = 16 * 2**20  # bytes
_WRITE_FAILURES = sqlite3.Error, OSError, MemoryError, Error


class StoreError(OSError):
    """A write failed. What a failed commit held may still turn up after a crash."""


class _Closing(Exception):
    """A copy was cut short, since the store is closing."""


class Store:
    """Any thread may call it. A read that fails for a passing reason raises `Busy` or `MemoryError`."""

    def __init__(self, path: Path) -> None:
        self._copy: Copy | None = None
        self._copy_turn = threading.Lock()  # One at a time, since a rewrite renumbers the rows.
        self._closing = False
        with ExitStack() as opened:
            self._folder = opened.enter_context(closing(Folder(path)))
            self._connection = opened.enter_context(closing(Connection(self._folder)))
            self._lock, what = self._connection.lock, str(self._folder.database)
            self._lineage, self._commits = self._connection.read(what, _tally)
            self._folder.require_complete(self._lineage, self._commits)
            self._eraser = opened.enter_context(closing(Eraser(self._rewrite)))
            if self._connection.read(what, is_erasure_due):
                self._eraser.erase_later()
            self._opened = opened.pop_all()

    def close(self) -> None:
        self._closing = True
        self._opened.close()

    def commit(self, updates: Sequence[Update]) -> None:
        """Apply all of the updates and sync them, or raise `StoreError`.

        What they drop or prune is erased from the files: by the time it returns if that is quick, else soon.
        """
        with self._lock:
            try:
                write(self._connection.db, "main", updates, self._commits + 1)
            except _WRITE_FAILURES as error:
                if self._copy:  # It may be what fills the disk.
                    self._copy.fail(error)
                raise _store_error(error) from None
            self._commits += 1
            self._folder.note(self._lineage, self._commits)
            if self._copy:
                self._copy.repeat(updates, self._commits)
        if any(update.erases for update in updates):
            self._eraser.erase()

    def checkpoint(self) -> None:
        """Copy the WAL into the database now, so that no later commit has to. If that fails, it keeps all."""
        with self._lock, suppress(*_WRITE_FAILURES):
            self._connection.db.execute("PRAGMA main.wal_checkpoint(PASSIVE)").fetchall()

    def models(self) -> list[str]:
        """From two tables, so that damage to one cannot hide a model."""
        what = f"the list of models in {self._folder.database}"
        rows = self._rows(what, "SELECT model FROM heads UNION SELECT model FROM snapshots")
        return [str(model) for (model,) in rows]

    def load(self, model: str) -> Stored | None:
        """None if there is no such model."""
        queries = (
            "SELECT position FROM heads WHERE model = ?",
            "SELECT position, data, checksum FROM snapshots WHERE model = ? ORDER BY part",
            "SELECT data, checksum FROM log WHERE model = ? ORDER BY position",
            "SELECT version FROM versions WHERE model = ?",
        )
        head, parts, log, versions = self._connection.read(
            f"model {model}", lambda db: [db.execute(query, (model,)).fetchall() for query in queries]
        )
        if not (head or parts):
            return None
        if not parts:
            raise Damaged(f"the snapshot of model {model} is gone")
        start = parts[0][0]
        snapshot = b"".join(
            verified(data, checksum, f"the snapshot of model {model}", model, start, part, len(parts))
            for part, (_, data, checksum) in enumerate(parts)
        )
        records = [
            verified(data, checksum, f"log record {position} of model {model}", model, position)
            for position, (data, checksum) in enumerate(log, start + 1)
        ]
        if head != [(start + len(log),)]:
            raise Damaged(f"the log of model {model} is incomplete: it stops at record {start + len(log)}")
        return Stored(start + len(log), snapshot, records, {version for (version,) in versions})

    def version(self, model: str, version: str) -> bytes | None:
        """A version's bytes, whose hash is its name. None if there is no such version."""
        what = f"version {version:.40} of model {model}"
        rows = self._rows(what, "SELECT data FROM versions WHERE model = ? AND version = ?", model, version)
        if not rows:
            return None
        try:
            if not isinstance(data := rows[0][0], bytes) or version_name(data, what) != version:
                raise Damaged(f"{what} failed its checksum")
        except Damaged as error:
            _log.error("%s", error.message)
            raise
        return data

    def receipt(self, model: str, token: str) -> bytes | None:
        what = f"the receipt for token {token!r}"
        rows = self._rows(
            what, "SELECT data, checksum FROM receipts WHERE model = ? AND token = ?", model, token
        )
        return verified(rows[0][0], rows[0][1], what, token) if rows else None

    def _rows(self, what: str, query: str, *values: object) -> list[Any]:
        return self._connection.read(what, lambda db: db.execute(query, values).fetchall())

    def back_up(self, scratch: Path) -> Path:
        """Write a consistent copy into the empty folder `scratch`. Commits go on meanwhile."""
        try:
            with self._copy_turn, self._copied(scratch / "backup") as copy:
                return copy.path
        except (*_WRITE_FAILURES, _Closing) as error:
            raise _store_error(error) from None

    def _rewrite(self, quickly: bool) -> bool:
        """Replace the database with a copy, if anything is to be erased. Returns whether that is done."""
        if not self._copy_turn.acquire(blocking=not quickly):
            return False
        with ExitStack() as afterwards, suppress(_Closing):
            afterwards.callback(self._copy_turn.release)
            with self._lock:
                if not is_erasure_due(self._connection.db):
                    return True
                if quickly and used_bytes(self._connection.db) > _QUICKLY_REWRITTEN:
                    return False
            self._folder.discard_successor()  # What a crash left.
            afterwards.callback(self._folder.discard_successor)
            with self._copied(self._folder.successor) as copy:
                copy.become_successor()
                self._connection.move_to_successor(afterwards)
            return True
        return False

    @contextmanager
    def _copied(self, path: Path) -> Iterator[Copy]:
        """A complete copy, with the lock held so that it stays complete."""
        with self._lock:
            copy = self._copy = Copy(self._connection.db, path)
            try:
                copy.begin()
                for _ in copy.steps():
                    self._pause(copy)
                yield copy
            finally:
                self._copy = None
                copy.detach()

    def _pause(self, copy: Copy) -> None:
        """Let others have the lock. Sync meanwhile, so that no commit waits behind much of the copy."""
        self._lock.release()
        try:
            sync(copy.path)
            time.sleep(0.001)
        finally:
            self._lock.acquire()
        if self._closing:
            raise _Closing("the daemon is stopping")
        if copy.failure:
            raise _store_error(copy.failure)


def _tally(db: sqlite3.Connection) -> tuple[int, int]:
    lineage, commits = db.execute("SELECT * FROM tally").fetchall()[0]
    return int(lineage), int(commits)


def _store_error(error: BaseException) -> StoreError:
    return StoreError("out of memory" if isinstance(error, MemoryError) else str(error))

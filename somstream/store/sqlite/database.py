"""The store in a folder: atomic, synced commits to one SQLite file."""

import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from somstream.formats.atomic import sync
from somstream.protocol.errors import Damaged, Error
from somstream.store.interface import Store, StoreError
from somstream.store.records import Update
from somstream.store.sqlite.connection import Connection
from somstream.store.sqlite.copying import Copy
from somstream.store.sqlite.eraser import Eraser
from somstream.store.sqlite.folder import Folder
from somstream.store.sqlite.schema import is_erasure_due, used_bytes
from somstream.store.sqlite.writing import write
from somstream.store.tables import COLUMNS, Dump, selection

_QUICKLY_REWRITTEN = 16 * 2**20  # bytes
_WRITE_FAILURES = sqlite3.Error, OSError, MemoryError, Error


class _Closing(Exception):
    """A copy was cut short, since the store is closing."""


class SqliteStore(Store):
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

    def __str__(self) -> str:
        return str(self._folder.database)

    @property
    def lineage(self) -> int:
        return self._lineage

    def close(self) -> None:
        self._closing = True
        self._opened.close()

    def commit(self, updates: Sequence[Update]) -> None:
        """What they drop or prune is erased from the files: before it returns if that is quick, else soon."""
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

    def _select(self, what: str, queries: Sequence[str], *values: object) -> list[list[Any]]:
        return self._connection.read(
            what, lambda db: [db.execute(each, values).fetchall() for each in queries]
        )

    @contextmanager
    def last_dump(self) -> Iterator[Dump]:
        with self._lock:
            try:
                yield ((table, self._connection.db.execute(selection(table))) for table in COLUMNS)
            except sqlite3.DatabaseError as error:
                raise Damaged(f"{self} cannot be read: {error}") from None

    def back_up(self, scratch: Path) -> Path:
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

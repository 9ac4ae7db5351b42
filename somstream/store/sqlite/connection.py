"""The one connection, on which all threads take turns, and what its errors mean."""

import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import count
from typing import TypeVar

from somstream.protocol.errors import Busy, Damaged
from somstream.store.sqlite.folder import Folder
from somstream.store.sqlite.schema import connect

Result = TypeVar("Result")

# These say nothing about the data.
_PASSING = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_PERM,
    sqlite3.SQLITE_PROTOCOL,
    sqlite3.SQLITE_READONLY,
}
_CHECKED_AT_ONCE = 2**20  # bytes
_REST_FACTOR = 10  # A check of the disk is trusted for this many times as long as it took.


class Connection:
    def __init__(self, folder: Folder) -> None:
        self.lock = threading.Lock()
        self._folder = folder
        self._db: sqlite3.Connection | None = None
        self._closed = False
        self._disk_trusted_until = 0.0

    @property
    def db(self) -> sqlite3.Connection:
        """For whoever holds the lock. It opens on demand, so a failure to open is not for good."""
        if self._closed:
            raise OSError("the store is closed")
        if self._db is None:
            self._db = connect(self._folder)
        return self._db

    def close(self) -> None:
        with self.lock:
            db, self._db, self._closed = self._db, None, True
            if db is not None:
                db.close()

    def move_to_successor(self, afterwards: ExitStack) -> None:
        """At every moment, either the old file or the new one is in place, and has every commit."""
        # The WAL belongs to the old file, and would corrupt the new one.
        if self.db.execute("PRAGMA main.wal_checkpoint(TRUNCATE)").fetchone()[0]:
            raise OSError("the WAL is in use")
        old, self._db = self.db, None
        old.close()
        self._folder.replace_database(afterwards)
        self._db = connect(self._folder)

    def read(self, what: str, query: Callable[[sqlite3.Connection], Result]) -> Result:
        """Raises `Damaged` if the data is at fault, and `Busy` or `MemoryError` if a later try may work."""
        try:
            try:
                with self.lock:
                    return query(self.db)
            except sqlite3.DatabaseError as error:
                if _code_of(error) & 0xFF != sqlite3.SQLITE_CORRUPT:
                    raise
            # SQLite also says "malformed" when the disk fails a read with EIO.
            self._check_disk()
            with self.lock:
                return query(self.db)
        except (OSError, sqlite3.Error, ValueError, TypeError, IndexError) as error:
            if _code_of(error) == sqlite3.SQLITE_IOERR_NOMEM:
                raise MemoryError(f"there is no memory to read {what}") from None
            if isinstance(error, OSError) or _code_of(error) & 0xFF in _PASSING:
                raise Busy(f"{what} cannot be read just now: {error!s:.200}") from None
            raise Damaged(f"{what} cannot be read: {error!s:.200}") from None

    def _check_disk(self) -> None:
        """Raise the `OSError`, if any, that reading the whole database gives."""
        if (began := time.monotonic()) < self._disk_trusted_until:
            return
        for offset in count(0, _CHECKED_AT_ONCE):
            with self.lock:
                if not self._folder.read(offset, _CHECKED_AT_ONCE):
                    break
            time.sleep(0.001)  # Lets a waiting thread take the lock.
        with suppress(FileNotFoundError), self._folder.wal.open("rb") as wal:
            while wal.read(_CHECKED_AT_ONCE):
                pass
        self._disk_trusted_until = began + _REST_FACTOR * (time.monotonic() - began)


def _code_of(error: Exception) -> int:
    """SQLite's extended result code, whose low byte is the plain one. 0 if the error is not SQLite's."""
    return getattr(error, "sqlite_errorcode", 0)

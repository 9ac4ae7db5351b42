"""A new database with the same rows, made while commits go on. It is a backup, or takes the old one's place.

The old rows are copied a few at a time, and each commit is written to both databases. So the copy never
has a row that the original lacks, and has them all once the old ones are through. Only rows are copied,
which leaves behind whatever was deleted before the copy began.
"""

import errno
import shutil
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from somstream.store.records import Update
from somstream.store.sqlite.filling import write_file
from somstream.store.sqlite.schema import used_bytes
from somstream.store.sqlite.writing import write
from somstream.store.tables import COLUMNS

_STEP_ROWS, _STEP_BYTES = 1024, 2**20
_MOST_SPARE_BYTES = 2**28

# For each table: the order to read it in, a row's size, and what tells a model's rows apart.
_TABLES = {
    "heads": ("model", "0", "position"),
    "snapshots": ("rowid", "length(data)", "part"),
    "log": ("rowid", "length(data)", "position"),
    "versions": ("rowid", "length(data)", "version"),
    "receipts": ("rowid", "length(data)", "token"),
}


class Copy:
    """Its methods, and each of its `steps`, need the connection to themselves."""

    def __init__(self, db: sqlite3.Connection, path: Path) -> None:
        self._db, self.path = db, path
        self.failure: BaseException | None = None

    def begin(self) -> None:
        size = used_bytes(self._db)
        needed = size + min(size, _MOST_SPARE_BYTES)  # Commits must still find room.
        if shutil.disk_usage(self.path.parent).free < needed:
            raise OSError(errno.ENOSPC, f"the disk needs {needed} free bytes for a copy of the database")
        self.detach()  # In case that failed for an earlier copy.
        write_file(self.path, ())
        # On the same connection, so that rows never pass through Python.
        self._db.execute("ATTACH CAST(? AS TEXT) AS copy", (bytes(self.path),))
        self._db.executescript(
            "PRAGMA copy.journal_mode = MEMORY; PRAGMA copy.synchronous = OFF;"
            "UPDATE copy.tally SET commits = (SELECT commits FROM main.tally);"
        )
        # The oldest receipts are forgotten first, going by rowid. So new ones must count on from the last.
        if (last := self._last("receipts")) is not None:
            self._copy_rows("receipts", last - 1, last)

    def steps(self) -> Iterator[None]:
        for table, (order, size, _) in _TABLES.items():
            done, last, rows = "" if order == "model" else 0, self._last(table), _STEP_ROWS
            while True:
                end, total = self._db.execute(
                    f"SELECT max(place), total(size) FROM (SELECT {order} AS place, {size} AS size "
                    f"FROM main.{table} WHERE {order} > ? AND {order} <= ? ORDER BY {order} LIMIT ?)",
                    (done, last, rows),
                ).fetchone()
                if end is None:
                    break
                if total > _STEP_BYTES and rows > 1:
                    rows //= 2
                    continue
                self._copy_rows(table, done, end)
                done, rows = end, min(2 * rows, _STEP_ROWS)
                yield

    def _last(self, table: str) -> Any:
        return self._db.execute(f"SELECT max({_TABLES[table][0]}) FROM main.{table}").fetchone()[0]

    def _copy_rows(self, table: str, after: object, last: object) -> None:
        """SQLite uses rowids again, so one of these rows may be new, and in the copy already."""
        order, _, key = _TABLES[table]
        columns = f"rowid, {COLUMNS[table]}" if table == "receipts" else COLUMNS[table]
        self._db.execute(
            f"INSERT INTO copy.{table} ({columns}) SELECT {columns} FROM main.{table} AS original "
            f"WHERE {order} > ? AND {order} <= ? AND NOT EXISTS "
            f"(SELECT 1 FROM copy.{table} WHERE model = original.model AND {key} = original.{key})",
            (after, last),
        )

    def repeat(self, updates: Sequence[Update], commits: int) -> None:
        """Take a commit of the original. That stands, whatever becomes of the copy."""
        if self.failure is None:
            try:
                write(self._db, "copy", updates, commits)
            except (sqlite3.Error, MemoryError) as error:
                self.fail(error)

    def fail(self, error: BaseException) -> None:
        self.failure = error
        self.detach()

    def become_successor(self) -> None:
        """Make it the same database as the original in every way, and sync it."""
        self._db.executescript(
            "PRAGMA copy.synchronous = FULL;"
            "UPDATE copy.tally SET lineage = (SELECT lineage FROM main.tally);"
            "PRAGMA copy.journal_mode = WAL; DETACH copy;"
        )

    def detach(self) -> None:
        with suppress(sqlite3.Error, MemoryError):
            self._db.execute("DETACH copy")

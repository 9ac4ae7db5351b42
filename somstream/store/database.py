"""The store: atomic, synced commits, and reads that are checked."""

import logging
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from somstream.formats.versions import version_name
from somstream.protocol.errors import Damaged
from somstream.store.folder import Folder
from somstream.store.records import Stored, Update, checksum_at, verified
from somstream.store.schema import connect

RECEIPTS_KEPT = 100_000

_log = logging.getLogger(__name__)

_PART = 2**20  # SQLite copies a value with the GIL held, and takes none over 1 GB.
_BACKUP_STEP = 256  # pages


class StoreError(OSError):
    """A write failed. What a failed commit held may still turn up after a crash."""


class Store:
    """Any thread may call it; they take turns on one connection."""

    def __init__(self, path: Path) -> None:
        self._lock = threading.Lock()
        with ExitStack() as opened:
            self._folder = opened.enter_context(closing(Folder(path)))
            with self._reading(str(self._folder.database)):
                self._db = opened.enter_context(closing(connect(self._folder)))
                self._lineage, self._commits = map(int, self._rows("SELECT * FROM tally")[0])
            self._folder.require_complete(self._lineage, self._commits)
            self._opened = opened.pop_all()

    def close(self) -> None:
        with self._lock:
            self._opened.close()

    def commit(self, updates: Sequence[Update]) -> None:
        """Apply all of the updates and sync them, or raise `StoreError`."""
        with self._lock:
            try:
                self._db.execute("BEGIN IMMEDIATE")
                for update in updates:
                    self._apply(update)
                self._db.execute("UPDATE tally SET commits = ?", (self._commits + 1,))
                self._db.execute("COMMIT")
            except sqlite3.Error as error:
                with suppress(sqlite3.Error):
                    self._db.rollback()
                raise StoreError(str(error)) from None
            self._commits += 1
            self._folder.note(self._lineage, self._commits)

    def _apply(self, update: Update) -> None:
        run, model, position = self._db.execute, update.model, update.position
        if update.receipt:
            token, data = update.receipt
            row = run(
                "REPLACE INTO receipts VALUES (?, ?, ?, ?)", (model, token, checksum_at(data, token), data)
            )
            run("DELETE FROM receipts WHERE rowid <= ? - ?", (row.lastrowid, RECEIPTS_KEPT))
        if update.dropped:
            for table in ("heads", "snapshots", "log", "versions"):
                run(f"DELETE FROM {table} WHERE model = ?", (model,))
            return
        run("REPLACE INTO heads VALUES (?, ?)", (model, position))
        for version in update.removed:
            run("DELETE FROM versions WHERE model = ? AND version = ?", (model, version))
        for version, data in update.added.items():
            run("REPLACE INTO versions VALUES (?, ?, ?)", (model, version, data))
        if update.record is not None:
            checksum = checksum_at(update.record, model, position)
            run("INSERT INTO log VALUES (?, ?, ?, ?)", (model, position, checksum, update.record))
        if update.snapshot is not None:
            run("DELETE FROM log WHERE model = ?", (model,))
            run("DELETE FROM snapshots WHERE model = ?", (model,))
            starts = range(0, len(update.snapshot), _PART)
            for part, start in enumerate(starts):
                piece = memoryview(update.snapshot)[start : start + _PART]
                checksum = checksum_at(piece, model, position, part, len(starts))
                run("INSERT INTO snapshots VALUES (?, ?, ?, ?, ?)", (model, position, part, checksum, piece))

    def models(self) -> list[str]:
        """From two tables, so that damage to one cannot hide a model."""
        with self._reading(f"the list of models in {self._folder.database}"):
            rows = self._rows("SELECT model FROM heads UNION SELECT model FROM snapshots")
        return [str(model) for (model,) in rows]

    def load(self, model: str) -> Stored | None:
        """None if there is no such model."""
        with self._reading(f"model {model}"):
            head = self._rows("SELECT position FROM heads WHERE model = ?", model)
            parts = self._rows(
                "SELECT position, data, checksum FROM snapshots WHERE model = ? ORDER BY part", model
            )
            log = self._rows("SELECT data, checksum FROM log WHERE model = ? ORDER BY position", model)
            versions = self._rows("SELECT version FROM versions WHERE model = ?", model)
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
        with self._reading(what):
            rows = self._rows("SELECT data FROM versions WHERE model = ? AND version = ?", model, version)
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
        with self._reading(what):
            rows = self._rows(
                "SELECT data, checksum FROM receipts WHERE model = ? AND token = ?", model, token
            )
        return verified(rows[0][0], rows[0][1], what, token) if rows else None

    def back_up(self, scratch: Path) -> Path:
        """Write a consistent copy into the empty folder `scratch`. Commits go on meanwhile."""

        def let_others_in(*_: int) -> None:
            self._lock.release()
            time.sleep(0.001)
            self._lock.acquire()

        backup = scratch / "backup"
        try:
            with closing(sqlite3.connect(scratch / "pages", isolation_level=None)) as copy:
                copy.execute("PRAGMA synchronous = OFF")
                with self._lock:
                    self._db.backup(copy, pages=_BACKUP_STEP, progress=let_others_in)
                copy.execute("UPDATE tally SET lineage = random()")
                # Free pages still hold trimmed samples and dropped models.
                copy.execute("VACUUM INTO ?", (str(backup),))
        except sqlite3.Error as error:
            raise StoreError(str(error)) from None
        return backup

    def _rows(self, query: str, *values: object) -> list[Any]:
        return self._db.execute(query, values).fetchall()

    @contextmanager
    def _reading(self, what: str) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (sqlite3.Error, ValueError, TypeError, IndexError) as error:
                raise Damaged(f"{what} cannot be read: {error!s:.200}") from None

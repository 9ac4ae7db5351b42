"""How updates change the tables."""

import sqlite3
from collections.abc import Sequence
from contextlib import suppress

from somstream.store.records import Update, checksum_at
from somstream.store.schema import ERASURE_DUE

RECEIPTS_KEPT = 100_000

_PART = 2**20  # SQLite copies a value with the GIL held, and takes none over 1 GB.


def write(db: sqlite3.Connection, schema: str, updates: Sequence[Update], commits: int) -> None:
    """One transaction on the database that `db` knows as `schema`, after which it has had `commits`."""
    if db.in_transaction:  # An earlier rollback failed too.
        db.rollback()
    try:
        db.execute("BEGIN")
        for update in updates:
            _apply(db, schema, update)
        db.execute(f"UPDATE {schema}.tally SET commits = ?", (commits,))
        db.execute("COMMIT")
    except BaseException:
        with suppress(sqlite3.Error, MemoryError):
            db.rollback()
        raise


def _apply(db: sqlite3.Connection, schema: str, update: Update) -> None:
    run, model, position = db.execute, update.model, update.position
    if update.receipt:
        token, data = update.receipt
        receipt = model, token, checksum_at(data, token), data
        row = run(f"REPLACE INTO {schema}.receipts VALUES (?, ?, ?, ?)", receipt)
        run(f"DELETE FROM {schema}.receipts WHERE rowid <= ? - ?", (row.lastrowid, RECEIPTS_KEPT))
    if update.erases:
        run(f"CREATE TABLE IF NOT EXISTS {schema}.{ERASURE_DUE} (unused)")
    if update.dropped:
        for table in ("heads", "snapshots", "log", "versions"):
            run(f"DELETE FROM {schema}.{table} WHERE model = ?", (model,))
        return
    run(f"REPLACE INTO {schema}.heads VALUES (?, ?)", (model, position))
    for version in update.removed:
        run(f"DELETE FROM {schema}.versions WHERE model = ? AND version = ?", (model, version))
    for version, data in update.added.items():
        run(f"REPLACE INTO {schema}.versions VALUES (?, ?, ?)", (model, version, data))
    if update.record is not None:
        checksum = checksum_at(update.record, model, position)
        run(f"INSERT INTO {schema}.log VALUES (?, ?, ?, ?)", (model, position, checksum, update.record))
    if update.snapshot is not None:
        run(f"DELETE FROM {schema}.log WHERE model = ?", (model,))
        run(f"DELETE FROM {schema}.snapshots WHERE model = ?", (model,))
        starts = range(0, len(update.snapshot), _PART)
        for part, start in enumerate(starts):
            piece = memoryview(update.snapshot)[start : start + _PART]
            values = model, position, part, checksum_at(piece, model, position, part, len(starts)), piece
            run(f"INSERT INTO {schema}.snapshots VALUES (?, ?, ?, ?, ?)", values)

"""A commit, as one SQLite transaction."""

import sqlite3
from collections.abc import Sequence
from contextlib import suppress

from somstream.store.records import Update
from somstream.store.sqlite.schema import ERASURE_DUE
from somstream.store.tables import statements


def write(db: sqlite3.Connection, schema: str, updates: Sequence[Update], commits: int) -> None:
    """To the database that `db` knows as `schema`, after which it has had `commits`."""
    if db.in_transaction:  # An earlier rollback failed too.
        db.rollback()
    try:
        db.execute("BEGIN")
        for update in updates:
            if update.erases:
                db.execute(f"CREATE TABLE IF NOT EXISTS {schema}.{ERASURE_DUE} (unused)")
            for statement, values in statements(update):
                db.execute(statement.replace("{schema}", schema), values)
        db.execute(f"UPDATE {schema}.tally SET commits = ?", (commits,))
        db.execute("COMMIT")
    except BaseException:
        with suppress(sqlite3.Error, MemoryError):
            db.rollback()
        raise

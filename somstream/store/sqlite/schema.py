"""The tables, and how a database is opened."""

import sqlite3
import struct
from contextlib import ExitStack

from somstream.formats.numbers import DATABASE_FORMAT, require_readable
from somstream.protocol.errors import Conflict, Damaged
from somstream.store.sqlite.folder import Folder

ERASURE_DUE = "erasure_due"
"""An empty table, which exists from a drop or a prune until the database has been rewritten."""

_APPLICATION = 0x736F6D73
# Where SQLite keeps its journal mode, user_version and application_id.
_HEADER = struct.Struct(">18xB41xI4xI")
_IN_WAL_MODE = 2

# The log is in order of arrival, so that a commit for many models fills few pages.
_CREATE = f"""
PRAGMA page_size = 16384;
BEGIN;
CREATE TABLE tally (lineage INTEGER, commits INTEGER);
INSERT INTO tally VALUES (random(), 0);
CREATE TABLE heads (model TEXT PRIMARY KEY, position INTEGER) WITHOUT ROWID;
CREATE TABLE snapshots (model TEXT, position INTEGER, part INTEGER, checksum BLOB, data BLOB);
CREATE INDEX snapshots_by_model ON snapshots (model, part);
CREATE TABLE log (model TEXT, position INTEGER, checksum BLOB, data BLOB);
CREATE INDEX log_by_model ON log (model, position);
CREATE TABLE versions (model TEXT, version TEXT, data BLOB, UNIQUE (model, version));
CREATE TABLE receipts (model TEXT, token TEXT, checksum BLOB, data BLOB, UNIQUE (model, token));
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {DATABASE_FORMAT};
COMMIT;
"""

_SETTINGS = """
PRAGMA main.journal_mode = WAL;
PRAGMA journal_size_limit = 33554432;
PRAGMA secure_delete = OFF;
PRAGMA cell_size_check = ON;
PRAGMA temp_store = MEMORY;
"""


def connect(folder: Folder) -> sqlite3.Connection:
    """The one connection. No other process can open the database while it lasts."""
    _refuse_unknown(folder)
    folder.make_private()
    folder.sync()  # No commit may go to a rewritten database before its name is on disk.
    with ExitStack() as on_failure:
        connection = sqlite3.connect(
            folder.database, timeout=0, isolation_level=None, check_same_thread=False
        )
        on_failure.callback(connection.close)
        connection.executescript(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
        )
        if not connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
            folder.require_complete(None, 0)
            create(connection)
        if connection.execute("PRAGMA user_version").fetchone()[0] < DATABASE_FORMAT:
            # The tables are the same in every format so far. The checkpoint puts the number in the main file.
            connection.executescript(f"PRAGMA user_version = {DATABASE_FORMAT}; PRAGMA wal_checkpoint;")
        connection.executescript(_SETTINGS)
        on_failure.pop_all()
    return connection


def create(db: sqlite3.Connection) -> None:
    db.executescript(_CREATE)


def used_bytes(db: sqlite3.Connection) -> int:
    pages, free, size = (
        int(db.execute(f"PRAGMA main.{name}").fetchone()[0])
        for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size


def is_erasure_due(db: sqlite3.Connection) -> bool:
    return bool(db.execute("SELECT 1 FROM main.sqlite_master WHERE name = ?", (ERASURE_DUE,)).fetchall())


def _refuse_unknown(folder: Folder) -> None:
    """From the file's bytes, since merely opening it with SQLite can change it."""
    if not folder.database.exists():
        return
    start = folder.read(0, _HEADER.size)
    if len(start) < _HEADER.size:
        return
    mode, number, application = _HEADER.unpack(start)
    if application != _APPLICATION:
        raise Damaged(f"{folder.database} is not a somstream database, or its start is damaged")
    require_readable(number, DATABASE_FORMAT, str(folder.database))
    # A backup is not in WAL mode, but SQLite would lay any WAL that it finds over it.
    wal = folder.wal
    if mode != _IN_WAL_MODE and wal.exists() and wal.stat().st_size:
        raise Conflict(
            f"{folder.database} is a backup, but {wal.name} is left from another database and would "
            "corrupt it; restore into an empty folder"
        )

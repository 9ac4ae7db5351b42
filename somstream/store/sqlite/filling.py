"""A new SQLite database, from the rows of another."""

import sqlite3
from contextlib import closing
from pathlib import Path

from somstream.formats.atomic import sync
from somstream.protocol.errors import Conflict
from somstream.store.interface import StoreError
from somstream.store.sqlite.folder import Folder
from somstream.store.sqlite.schema import create
from somstream.store.tables import Dump, insertion


def write_file(path: Path, dump: Dump) -> None:
    """It is not synced."""
    path.touch(0o600)
    try:
        with closing(sqlite3.connect(path)) as db:
            db.executescript("PRAGMA journal_mode = MEMORY; PRAGMA synchronous = OFF;")
            create(db)
            for table, rows in dump:
                db.executemany(insertion(table).format(schema="main"), rows)
            db.commit()
    except sqlite3.OperationalError as error:
        raise StoreError(str(error)) from None


def fill_folder(path: Path, dump: Dump) -> None:
    """The database appears whole or not at all."""
    with closing(Folder(path)) as folder:
        if folder.database.exists() or folder.wal.exists():
            raise Conflict(f"{path} holds a state already; give a new folder")
        folder.discard_successor()
        try:
            write_file(folder.successor, dump)
            sync(folder.successor)
            folder.successor.replace(folder.database)
        finally:
            folder.discard_successor()
        folder.sync()

"""What the bridge keeps on its own disk, by model: held readings, published results and future rows."""

import sqlite3
from pathlib import Path
from typing import TypeVar

import msgspec

from somstream.protocol.errors import Conflict, Damaged

Kept = TypeVar("Kept", bound=msgspec.Struct)

_FORMAT = 1


class Store:
    """Each model has at most one value of each type. A change is durable after `commit`."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.touch(0o600)
        self._database = sqlite3.connect(path, timeout=1)
        try:
            self._database.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                "CREATE TABLE IF NOT EXISTS kept (model, type, value, PRIMARY KEY (model, type));"
                "CREATE TABLE IF NOT EXISTS dated"
                " (model, time, digest, is_left, PRIMARY KEY (model, time, digest)) WITHOUT ROWID;"
            )
            [(found,)] = self._database.execute("PRAGMA user_version")
            if found > _FORMAT:
                raise Conflict(f"{path} was written by a later release")
            self._database.execute(f"PRAGMA user_version = {_FORMAT}")
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise Conflict(
                    "another bridge is running with this broker and client id; stop it, or give --client-id"
                ) from None
            raise Damaged(
                f"{path}: {error}; without that file, only open samples and future rows' digests are lost"
            ) from None

    def models(self) -> list[str]:
        return [model for (model,) in self._database.execute("SELECT DISTINCT model FROM kept")]

    def get(self, model: str, kind: type[Kept]) -> Kept | None:
        query = "SELECT value FROM kept WHERE model = ? AND type = ?"
        found = self._database.execute(query, (model, kind.__name__)).fetchone()
        return msgspec.msgpack.decode(found[0], type=kind) if found else None

    def put(self, model: str, value: msgspec.Struct) -> None:
        """The name of the value's class is stored with it, and so must not change."""
        row = model, type(value).__name__, msgspec.msgpack.encode(value)
        self._database.execute("INSERT OR REPLACE INTO kept VALUES (?, ?, ?)", row)

    def add_dated(self, model: str, rows: list[tuple[float, bytes]], outdated: float) -> None:
        """The times and digests of rows that are dated in the future. Those before `outdated` are deleted."""
        self._database.execute("DELETE FROM dated WHERE model = ? AND time < ?", (model, outdated))
        self._database.executemany(
            "INSERT OR IGNORE INTO dated VALUES (?, ?, ?, FALSE)", [(model, *row) for row in rows]
        )

    def leave_dated(self, model: str) -> None:
        self._database.execute("UPDATE dated SET is_left = TRUE WHERE model = ? AND NOT is_left", (model,))

    def is_left(self, model: str, time: float, digest: bytes) -> bool | None:
        """Whether `leave_dated` has come after a row. None if it was never added."""
        query = "SELECT is_left FROM dated WHERE model = ? AND time = ? AND digest = ?"
        found = self._database.execute(query, (model, time, digest)).fetchone()
        return bool(found[0]) if found else None

    def forget(self, model: str) -> None:
        self._database.execute("DELETE FROM dated WHERE model = ?", (model,))
        self._database.execute("DELETE FROM kept WHERE model = ?", (model,))

    def commit(self) -> None:
        self._database.commit()

    def close(self) -> None:
        self._database.close()

"""What the bridge keeps on its own disk, by model: held readings, and which results it has published."""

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
            raise Damaged(f"{path}: {error}; without that file, only the open samples are lost") from None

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

    def forget(self, model: str) -> None:
        self._database.execute("DELETE FROM kept WHERE model = ?", (model,))

    def commit(self) -> None:
        self._database.commit()

    def close(self) -> None:
        self._database.close()

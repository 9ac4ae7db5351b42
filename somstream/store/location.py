"""Where a state is kept, and moving it to another place."""

import re
from contextlib import closing
from pathlib import Path

from somstream.protocol.errors import BadRequest
from somstream.store.interface import Store
from somstream.store.sqlite.database import SqliteStore
from somstream.store.sqlite.filling import fill_folder
from somstream.store.sqlite.folder import PREFIX
from somstream.store.tables import Dump

# As a folder's name, a mistyped address would put its password on the disk and in the log.
_LIKE_AN_ADDRESS = re.compile(r"://|^postgres(ql)?:|:[^/]*@|(^|\s)(host|dbname|password)\s*=", re.IGNORECASE)


class Location:
    """A folder, or a PostgreSQL database. As text it shows no password."""

    def __init__(self, given: str | Path) -> None:
        self.folder: Path | None = None
        if not self.names_a_database(given):
            self.folder = Path(given)
            return
        if not str(given).startswith(("postgresql://", "postgres://")):
            raise BadRequest("a state is a folder, or a database as postgresql://USER@HOST:PORT/NAME")
        try:
            from somstream.store.postgres.address import Address
        except ImportError:
            raise BadRequest(
                "a state in PostgreSQL needs psycopg: install somstream with its extra, [postgres]"
            ) from None
        self._address = Address(str(given))

    @staticmethod
    def names_a_database(given: str | Path) -> bool:
        return (
            isinstance(given, str)
            and not given.startswith(("/", "."))
            and bool(_LIKE_AN_ADDRESS.search(given))
        )

    def __repr__(self) -> str:
        return str(self.folder or self._address)

    def open(self, create: bool = True) -> Store:
        if self.folder is None:
            from somstream.store.postgres.database import PostgresStore

            return PostgresStore(self._address, create)
        if not (create or (self.folder / f"{PREFIX}db").exists()):
            raise BadRequest(f"{self.folder} holds no state")
        return SqliteStore(self.folder)

    def fill(self, dump: Dump) -> None:
        """All or nothing. Raises `Conflict` if it holds a state already."""
        if self.folder is None:
            from somstream.store.postgres.filling import fill_database

            fill_database(self._address, dump)
        else:
            fill_folder(self.folder, dump)


def migrate(source: Location, target: Location) -> None:
    """Copy a state that no daemon uses. Its rows are not decoded, so a damaged model is copied as it is."""
    if repr(source) == repr(target):
        raise BadRequest(f"the source and the target are both {source}")
    with closing(source.open(create=False)) as store, store.last_dump() as dump:
        target.fill(dump)

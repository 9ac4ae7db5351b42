"""The store in PostgreSQL: commits that are fenced, and that wait out an outage."""

import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import psycopg
from psycopg.errors import NotNullViolation

from somstream.protocol.errors import Busy, Conflict
from somstream.store.interface import Standing, Store, StoreError
from somstream.store.postgres.address import Address, Connection, cause_of
from somstream.store.postgres.lease import Lease
from somstream.store.postgres.schema import prepare, require_unused
from somstream.store.postgres.terms import Sighting, Term
from somstream.store.records import Update
from somstream.store.sqlite.filling import write_file
from somstream.store.tables import COLUMNS, Dump, selection, statements

_log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.1
# No code at all is a broken connection. Then come the server's stops, and a server that has become a standby.
_OUTAGES = ("08", "57P", "25006")


class PostgresStore(Store):
    is_shared = True

    def __init__(self, address: Address, create: bool = True) -> None:
        self._address = address
        prepare(address, create)
        with address.visit() as db:
            self._lease = Lease(address, Sighting.read(db))
        self._connections = self._lease.connections

    def __str__(self) -> str:
        return str(self._address)

    @property
    def lineage(self) -> int:
        return self._lease.known.lineage

    @property
    def lost_commits(self) -> int:
        return self._lease.lost_commits

    @property
    def is_in_touch(self) -> bool:
        return self._lease.is_in_touch

    def standing(self) -> Standing:
        return self._lease.standing()

    def contend(self) -> None:
        self._lease.contend()

    def close(self) -> None:
        self._lease.close()

    def commit(self, updates: Sequence[Update]) -> None:
        """It waits for as long as the database is away, so that no model has to be loaded again."""
        term, is_in_doubt = self._lease.term, False
        while term is not None and term is self._lease.term:
            try:
                with self._connections.borrowed() as db:
                    if not (is_in_doubt and term.settled_commits(db) == term.commits + 1):
                        _write(db, term, updates)
                term.commits += 1
                return
            except NotNullViolation:
                self._lease.term = None
            except (psycopg.Error, MemoryError) as error:
                if not _is_outage(error):
                    raise StoreError(cause_of(error)) from None
                if not is_in_doubt:
                    _log.warning("a commit waits for %s: %s", self, cause_of(error))
                is_in_doubt = True
            while term is self._lease.term:
                time.sleep(_RETRY_SECONDS)
                if self.is_in_touch:
                    break
        raise StoreError("this daemon is no longer the active one")

    def _select(self, what: str, queries: Sequence[str], *values: object) -> list[list[Any]]:
        """Only this daemon commits, and never to a model that it is loading, so no transaction is needed."""
        if not self.standing().is_current:
            raise Busy(f"{what} cannot be read just now: this daemon is not the active one")
        with self._reading(what) as db:
            with db.pipeline():
                results = [db.execute(_for_psycopg(each), values, binary=True) for each in queries]
            return [result.fetchall() for result in results]

    def back_up(self, scratch: Path) -> Path:
        with self._reading(str(self)) as db:
            write_file(path := scratch / "backup", _dump(db))
        return path

    @contextmanager
    def _reading(self, what: str) -> Iterator[Connection]:
        try:
            with self._connections.borrowed() as db:
                yield db
        except psycopg.Error as error:
            raise Busy(f"{what} cannot be read just now: {cause_of(error):.200}") from None

    @contextmanager
    def last_dump(self) -> Iterator[Dump]:
        with self._address.visit() as db:
            require_unused(db, self._address)
            if not Sighting.read(db).is_handed_back:  # It may only be frozen, and go on learning here.
                raise Conflict(
                    f"the last daemon on {self} did not stop cleanly; make sure that it is gone, and then "
                    "start and stop one there"
                )
            yield _dump(db)


def _write(db: Connection, term: Term, updates: Sequence[Update]) -> None:
    """In one round trip. If it raises, closing the connection undoes it."""
    cursors = defaultdict[str, psycopg.Cursor[Any]](db.cursor)  # One runs its last statement again faster.
    with db.pipeline():
        db.execute("BEGIN")
        term.fence(db)
        for update in updates:
            for statement, values in statements(update):
                cursors[statement].execute(_for_psycopg(statement), values)
        db.execute("COMMIT")


def _dump(db: Connection) -> Dump:
    db.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
    for table in COLUMNS:
        rows = db.cursor(binary=True).stream(selection(table))
        yield table, map(_with_text_token, rows) if table == "receipts" else rows
    db.execute("COMMIT")


def _with_text_token(receipt: tuple[Any, ...]) -> tuple[Any, ...]:
    model, token, *rest = receipt
    return model, token.decode(), *rest


@cache
def _for_psycopg(statement: str) -> str:
    return statement.format(schema="somstream").replace("?", "%b")


def _is_outage(error: Exception) -> bool:
    if code := getattr(error, "sqlstate", None):
        return bool(code.startswith(_OUTAGES))
    return isinstance(error, psycopg.OperationalError)

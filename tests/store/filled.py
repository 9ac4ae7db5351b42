"""Stores with a little in them, and reaching behind their backs."""

import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

from somstream.formats.sealed import seal
from somstream.formats.versions import version_name
from somstream.store import Location, Update
from tests import postgres
from tests.client.peers import eventually

CODEBOOK = seal("a codebook", 1)
VERSION = version_name(CODEBOOK)


def fill(store):
    for model in ("a", "b"):
        store.commit([Update(model, 1, snapshot=b"state", added={VERSION: CODEBOOK})])
        for position in (2, 3, 4):
            store.commit([Update(model, position, record=b"entry %d" % position)])


@contextmanager
def active(place):
    """The store of a folder or a URL, once it may commit."""
    with closing(Location(place).open()) as store:
        store.contend()
        eventually(lambda: store.standing().is_current)
        yield store


def tamper(place, statement):
    if isinstance(place, Path):
        with closing(sqlite3.connect(place / "somstream.db", isolation_level=None)) as database:
            database.execute(statement)
    else:
        postgres.run(place, f"SET search_path = somstream; {statement}")

"""A database's URL, and connecting to it. Nothing here shows a password."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo
from psycopg.types.string import StrBinaryDumper

from somstream.protocol.errors import BadRequest, Conflict, Unavailable
from somstream.store.tables import Token

Connection = psycopg.Connection[tuple[Any, ...]]

_OLDEST_SERVER = 14  # the first with idle_session_timeout
_MALFORMED = (
    "the database's address is malformed; give postgresql://USER@HOST:PORT/NAME, with the password in "
    "PGPASSWORD or ~/.pgpass. In the address itself, write @ / and % in a password as %40 %2F and %25"
)

# By libpq's defaults, a machine that has died is waited for from minutes to hours.
_DEFAULTS = {
    "connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", "3"),
    "keepalives_idle": "2",
    "keepalives_interval": "1",
    "tcp_user_timeout": "5000",
}

# Whatever the server's or the role's defaults are. Only remote_apply waits for more than "on" does.
_SETTINGS = """
SET search_path = somstream;
SET default_transaction_isolation = 'read committed';
SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_session_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET tcp_keepalives_idle = 5;
SET tcp_keepalives_interval = 1;
SET tcp_user_timeout = 10000;
SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') <> 'remote_apply';
"""


class _TokenDumper(StrBinaryDumper):
    """As bytes, since PostgreSQL's text cannot hold every character."""

    oid = psycopg.postgres.types["bytea"].oid


class Address:
    def __init__(self, url: str) -> None:
        try:
            self._parts = {name: str(value) for name, value in conninfo_to_dict(url).items()}
        except (psycopg.Error, UnicodeError):
            raise BadRequest(_MALFORMED) from None  # libpq's message quotes the address.
        hosts, ports, name = (self._parts.get(part, "") for part in ("host", "port", "dbname"))
        # A password with an unescaped @ or / spills into these.
        if "@" in hosts + name or ports.strip(",0123456789"):
            raise BadRequest(_MALFORMED)
        places = zip(hosts.split(","), (ports + "," * hosts.count(",")).split(","), strict=False)
        self._shown = f"postgresql://{','.join(':'.join(filter(None, place)) for place in places)}/{name}"

    def __repr__(self) -> str:
        return self._shown

    def connect(self, name: str = "somstream") -> Connection:
        """To whichever of its hosts takes writes. `name` shows in pg_stat_activity."""
        parts = _DEFAULTS | self._parts | {"application_name": name, "target_session_attrs": "read-write"}
        db = psycopg.connect(make_conninfo("", **parts), autocommit=True, client_encoding="utf8")
        try:
            if (release := db.info.server_version // 10_000) < _OLDEST_SERVER:
                raise Conflict(f"{self} runs PostgreSQL {release}; somstream needs {_OLDEST_SERVER} or later")
            db.adapters.register_dumper(Token, _TokenDumper)
            db.execute(_SETTINGS)
        except BaseException:
            db.close()
            raise
        return db

    @contextmanager
    def visit(self) -> Iterator[Connection]:
        """A connection for one job, whose failures become `Unavailable`."""
        try:
            with closing(self.connect()) as db:
                yield db
        except psycopg.Error as error:
            raise Unavailable(f"cannot use {self}: {cause_of(error)}") from None


def cause_of(error: Exception) -> str:
    """On one line, and without the detail in which the server quotes a row's values."""
    primary = error.diag.message_primary if isinstance(error, psycopg.Error) else None
    return " ".join((primary or str(error) or type(error).__name__).split())

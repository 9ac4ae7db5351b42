"""A database's URL, and connecting to it. Nothing here shows a password."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from typing import Any, NamedTuple, Self

import psycopg
from psycopg.conninfo import conninfo_attempts, conninfo_to_dict, make_conninfo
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
_TIMELINE = "SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8)"
_SUPERSEDED = "is a former primary; if the state is to go back to it, restart the daemon"
_FIND_SESSION = "SELECT 1 FROM pg_stat_activity WHERE pid = %s AND application_name = %s"


class _TokenDumper(StrBinaryDumper):
    """As bytes, since PostgreSQL's text cannot hold every character."""

    oid = psycopg.postgres.types["bytea"].oid


class Session(NamedTuple):
    """A connection, as its server knows it."""

    host: dict[str, Any]
    pid: int
    name: str

    @classmethod
    def of(cls, db: Connection, name: str) -> Self:
        info = db.info
        [(pid,)] = db.execute("SELECT pg_backend_pid()")  # Behind a pooler, `info` has a made-up one.
        return cls({"host": info.host, "hostaddr": info.hostaddr or None, "port": info.port}, pid, name)


class Address:
    def __init__(self, url: str) -> None:
        try:
            self._parts = {name: str(value) for name, value in conninfo_to_dict(url).items()}
        except (psycopg.Error, UnicodeError):
            raise BadRequest(_MALFORMED) from None  # libpq's message quotes the address.
        hosts, ports, name = (self._parts.get(part, "") for part in ("host", "port", "dbname"))
        # A password with an unescaped @ or / spills into these, and so does one after a mistyped ?.
        if {"@", "="} & {*hosts, *name} or ports.strip(",0123456789"):
            raise BadRequest(_MALFORMED)
        self._timeline = ""
        """The latest that any of its hosts has had."""
        places = zip(hosts.split(","), (ports + "," * hosts.count(",")).split(","), strict=False)
        self._shown = f"postgresql://{','.join(':'.join(filter(None, place)) for place in places)}/{name}"

    def __repr__(self) -> str:
        return self._shown

    def connect(self, name: str = "somstream") -> Connection:
        """To whichever of its hosts takes writes. `name` shows in pg_stat_activity.

        A former primary may have been started again. The promoted server has a later timeline than that.
        """
        hosts, causes = conninfo_attempts(self._parts), []
        found: dict[str, Connection] = {}
        for host in hosts:
            try:
                with ExitStack() as unless_chosen:
                    db = unless_chosen.enter_context(closing(self._connect(host, name)))
                    [(timeline,)] = db.execute(_TIMELINE) if len(hosts) > 1 else [("",)]
                    if timeline < self._timeline:
                        raise psycopg.OperationalError(f"{db.info.host}:{db.info.port} {_SUPERSEDED}")
                    if found.setdefault(timeline, db) is db:
                        unless_chosen.pop_all()
            except psycopg.Error as error:
                causes.append(cause_of(error))
        if not found:
            raise psycopg.OperationalError("; ".join(causes))
        self._timeline = max(found)
        chosen = found.pop(self._timeline)
        for db in found.values():
            db.close()
        return chosen

    def connect_beside(self, session: Session) -> Connection:
        """To the very server that has that session, whatever a name or a proxy now leads to."""
        db = self._connect(session.host, session.name)
        with ExitStack() as on_failure:
            on_failure.callback(db.close)
            if not db.execute(_FIND_SESSION, (session.pid, session.name)).fetchone():
                raise psycopg.OperationalError("the session that holds the lease is not on this server")
            on_failure.pop_all()
        return db

    def _connect(self, host: Mapping[str, Any], name: str) -> Connection:
        own = {"application_name": name, "target_session_attrs": "read-write", "client_encoding": "utf8"}
        db = psycopg.connect(
            make_conninfo("", **{**_DEFAULTS, **self._parts, **host, **own}), autocommit=True
        )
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

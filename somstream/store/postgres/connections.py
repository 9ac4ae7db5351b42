"""One daemon's connections to the database."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psycopg

from somstream.store.postgres.address import Address, Connection, Session

_MOST_AT_ONCE = 6  # A server allows 100 by default, for all of its users.


class Connections:
    """They open on demand, and can all be cut at once, which ends every wait for a server that hangs."""

    def __init__(self, address: Address, name: str) -> None:
        self._address, self._name = address, name
        self._all: set[Connection] = set()
        self._first: Session | None = None
        self._idle: list[Connection] = []
        self._lock, self._turns = threading.Lock(), threading.Semaphore(_MOST_AT_ONCE)

    def open_first(self) -> Connection:
        """The lease's. It settles the server for all others, until the next `cut`."""
        db = self._address.connect(self._name)
        with self._lock:
            self._all.add(db)
        self._first = Session.of(db, self._name)
        return db

    def open(self) -> Connection:
        if (first := self._first) is not None:
            db = self._address.connect_beside(first)
            with self._lock:
                if first is self._first:
                    self._all.add(db)
                    return db
            db.close()
        raise psycopg.OperationalError("the daemon is out of touch with it")

    def close(self, db: Connection) -> None:
        with self._lock:
            self._all.discard(db)
            db.close()

    @contextmanager
    def borrowed(self) -> Iterator[Connection]:
        with self._turns:
            with self._lock:
                idle = self._idle.pop() if self._idle else None
            db = idle or self.open()
            try:
                yield db
            except BaseException:
                self.close(db)
                raise
            with self._lock:
                is_cut = db not in self._all
                self._idle += [] if is_cut else [db]
            if is_cut:
                db.close()

    def cut(self) -> None:
        """Those in use fail. Only the thread that uses one may close it."""
        with self._lock:
            for db in self._all:
                with suppress(OSError, psycopg.Error), socket.socket(fileno=os.dup(db.fileno())) as twin:
                    twin.shutdown(socket.SHUT_RDWR)
            for db in self._idle:
                db.close()
            self._all, self._idle, self._first = set(), [], None

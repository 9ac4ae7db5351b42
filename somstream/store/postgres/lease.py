"""Which daemon is the active one. PostgreSQL decides, and no two machines' clocks are ever compared.

Whoever gets an advisory lock begins a term, by writing its name into the tally. Every commit checks that
name, so a former holder cannot write. The server frees the lock when its holder's connection ends, and ends
one that has been silent for `SECONDS`.

Reads come from memory, so the holder answers only for `SECONDS` from the start of its last renewal, and its
successor answers nothing until that time is over. A renewal is a write, so that it cannot succeed on a server
whose synchronous standby has been promoted.
"""

import logging
import secrets
import threading
import time
from contextlib import suppress

import psycopg
from msgspec.structs import replace

from somstream.protocol.clock import uptime
from somstream.store.interface import Standing
from somstream.store.postgres.address import Address, Connection, cause_of
from somstream.store.postgres.connections import Connections
from somstream.store.postgres.schema import try_for_active_lock
from somstream.store.postgres.terms import Sighting, Term, begin_term, end_sessions

_log = logging.getLogger(__name__)

SECONDS = 4.0
_STEP_SECONDS = 0.25  # between renewals, or between a standby's tries for the lock
_MARGIN = 0.1  # seconds, for clocks that run at different rates
_HUNG_AFTER = 10.0  # seconds without an answer, after which it looks for the server anew
_REMINDER_SECONDS = 60.0  # between log lines about one outage


class Lease:
    """It has a thread and a connection of its own, from the first call of `contend`."""

    def __init__(self, address: Address, first: Sighting) -> None:
        self._address, self._name = address, f"somstream {secrets.token_hex(8)}"
        self.connections = Connections(address, self._name)
        self.term: Term | None = None
        """This daemon's, until it is found to be over. Whoever commits counts in it."""
        self.known = replace(first.term, commits=first.acknowledged)
        """The latest term, with the commits that are known to have been acknowledged."""
        self.lost_commits = 0
        self.is_in_touch = True
        self._renewals, self._renewals_since = first.renewals, uptime()
        self._db: Connection | None = None
        self._without_term, self._has_lock, self._last_cause = Standing.APART, False, ""
        self._contends_from = self._answers_from = self._reminds_at = 0.0
        self._renewed_at = self._renewed_on = 0.0
        """By `uptime`, and by the date. When a virtual machine resumes, only that may show its pause."""
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="lease", daemon=True)

    def standing(self) -> Standing:
        without_term = self._without_term  # First, since a new term is set before this is.
        if self.term is None:
            return without_term
        if (now := uptime()) - self._renewed_at > SECONDS or time.time() - self._renewed_on > SECONDS:
            return Standing.OUT_OF_TOUCH
        return Standing.ACTIVE if now >= self._answers_from else Standing.TAKING_OVER

    def contend(self) -> None:
        self._without_term = Standing.CONTENDING
        if self._thread.ident is None:
            self._thread.start()

    def close(self) -> None:
        self._closed.set()
        if self._thread.is_alive():
            self._thread.join(SECONDS)
        self.term = None
        self.connections.cut()

    def _run(self) -> None:
        while not self._closed.is_set():
            watch = threading.Timer(_HUNG_AFTER, self.connections.cut)
            watch.daemon = True
            try:
                is_new = self._db is None
                db = self._db or self._connect()
                watch.start()
                self._step(db, is_new)
            except Exception as error:
                self._lose_touch(error)
            watch.cancel()
            self._closed.wait(_STEP_SECONDS)
        is_active = self.standing() is Standing.ACTIVE
        term, self.term = self.term, None
        if self._db is not None:
            with suppress(psycopg.Error):
                if term and is_active:
                    term.hand_back(self._db)
            self.connections.close(self._db)

    def _step(self, db: Connection, is_new: bool) -> None:
        known = replace(self.known)  # Commits go on while the tally is read.
        seen = Sighting.read(db)
        if is_new:  # Its own earlier ones may hold its locks.
            end_sessions(db, self._name)
        if seen.renewals != self._renewals or is_new:
            self._renewals, self._renewals_since = seen.renewals, uptime()
        term, lost = self.term, known.missing_from(seen.term)
        if term is not None and term.key == seen.term.key and not lost:
            self._has_lock = self._has_lock or try_for_active_lock(db)
            self._renew(db, term)
        else:
            self._report(lost)
            self._stand_by(db, seen)
            is_its_turn = seen.is_handed_back or uptime() >= self._contends_from
            if self._without_term is not Standing.APART and is_its_turn:
                self._try_to_take_over(db, seen.term.holder)
        if not self.is_in_touch:
            _log.info("%s answers again", self._address)
            self.is_in_touch, self._reminds_at = True, 0.0

    def _connect(self) -> Connection:
        db = self._db = self.connections.open_first()
        for setting in ("idle_session_timeout", "idle_in_transaction_session_timeout"):
            db.execute("SELECT set_config(%s, %s, false)", (setting, f"{SECONDS}s"))
        # After a restart of the database, the active daemon gets its lock back first.
        if not self.is_in_touch:
            self._contends_from = uptime() + SECONDS
        return db

    def _renew(self, db: Connection, term: Term) -> None:
        began = uptime(), time.time()
        if term.renew(db):
            self._renewed_at, self._renewed_on = began

    def _report(self, lost: int) -> None:
        if lost:
            self.lost_commits += lost
            _log.error(
                "DATA WAS LOST: %s lacks at least %d commits that were acknowledged, so it was restored from "
                "a backup, or a standby that was behind was promoted; the models go on from what it has",
                *(self._address, lost),
            )

    def _stand_by(self, db: Connection, seen: Sighting) -> None:
        self.term, self.known = None, replace(seen.term, commits=seen.acknowledged)
        if self._has_lock:
            db.execute("SELECT pg_advisory_unlock_all()")
            self._has_lock = False

    def _try_to_take_over(self, db: Connection, former: str | None) -> None:
        if not try_for_active_lock(db):
            self._without_term = Standing.STANDBY
            return
        self._has_lock = True
        if former != self._name:
            end_sessions(db, former)
        term, renewals = begin_term(db, self._name)
        self._report(self.known.missing_from(term))
        self.known = term
        last_renewal = self._renewals_since if renewals == self._renewals else uptime()
        self._answers_from = 0 if renewals is None else last_renewal + SECONDS + _MARGIN
        self._renew(db, term)
        self.term, self._without_term = term, Standing.APART

    def _lose_touch(self, error: Exception) -> None:
        cause = cause_of(error)
        if (cause != self._last_cause or uptime() >= self._reminds_at) and not self._closed.is_set():
            _log.error("%s cannot be used, and is tried again: %s", self._address, cause)
            self._last_cause, self._reminds_at = cause, uptime() + _REMINDER_SECONDS
        self.is_in_touch = self._has_lock = False
        self.connections.cut()
        db, self._db = self._db, None
        if db is not None:
            self.connections.close(db)

"""The record of which daemon commits, and the statements that read and change it."""

from typing import Self

from msgspec import Struct

from somstream.formats.numbers import POSTGRES_FORMAT, require_readable
from somstream.protocol.errors import Conflict
from somstream.store.postgres.address import Connection
from somstream.store.tables import COLUMNS

_TERM = "lineage, term, tally.holder, commits_before_term, commits"
_IS_TERM = "lineage = %s AND term = %s AND holder = %s"
# pg_restore adds them only after all the rows.
_HAS_KEYS = " AND ".join(f"to_regclass('{table}_pkey') IS NOT NULL" for table in COLUMNS)


class Term(Struct):
    """One daemon's unbroken time as the one that commits."""

    lineage: int
    number: int
    holder: str | None
    commits_before: int
    commits: int
    """Of the state in all."""

    @property
    def key(self) -> tuple[int, int, str | None]:
        """The number alone could come again, in a database that has lost its latest writes."""
        return self.lineage, self.number, self.holder

    def missing_from(self, found: "Term") -> int:
        """How many of its commits a database lacks whose latest term is `found`."""
        if found.lineage != self.lineage:
            return self.commits
        is_successor = found.number >= self.number and found.key != self.key
        return max(self.commits - (found.commits_before if is_successor else found.commits), 0)

    def fence(self, db: Connection) -> None:
        """Count the transaction as the next commit. Out of turn or of term, it raises `NotNullViolation`.

        A statement that merely changed no row would need a round trip to find that out.
        """
        db.execute(
            f"UPDATE tally SET commits = CASE WHEN {_IS_TERM} AND commits = %s THEN commits + 1 END",
            (*self.key, self.commits),
        )

    def settled_commits(self, db: Connection) -> int | None:
        """None if the term is over. As a write, it waits for any commit under way to be replicated."""
        row = db.execute(
            f"UPDATE tally SET commits = commits WHERE {_IS_TERM} RETURNING commits", self.key
        ).fetchone()
        return int(row[0]) if row else None

    def renew(self, db: Connection) -> bool:
        statement = "UPDATE lease SET renewals = renewals + 1, acknowledged = %s WHERE holder = %s"
        return bool(db.execute(statement, (self.commits, self.holder)).rowcount)

    def hand_back(self, db: Connection) -> None:
        """Say that its holder answers no more, so that the next need not wait."""
        db.execute("UPDATE lease SET holder = NULL WHERE holder = %s", (self.holder,))


class Sighting(Struct):
    """The latest term, as any daemon finds it."""

    term: Term
    is_handed_back: bool
    renewals: int
    acknowledged: int
    """Of the term's commits, those that are sure to have been. The last may still await its replication."""

    @classmethod
    def read(cls, db: Connection) -> Self:
        row = db.execute(
            f"SELECT format, lease.holder IS NULL, renewals, acknowledged, {_TERM} "
            f"FROM tally, lease WHERE {_HAS_KEYS}"
        ).fetchone()
        if row is None:
            raise Conflict("the database's tables are incomplete, as they are during a restore")
        number, is_handed_back, renewals, acknowledged, *fields = row
        require_readable(number, POSTGRES_FORMAT, "the database")
        term = Term(*fields)
        return cls(term, is_handed_back, renewals, max(acknowledged, term.commits - 1))


def begin_term(db: Connection, holder: str) -> tuple[Term, int | None]:
    """The new term, and the count of renewals before it. That is None if the lease had been handed back."""
    with db.transaction():
        [fields] = db.execute(
            f"UPDATE tally SET term = term + 1, holder = %s, commits_before_term = commits RETURNING {_TERM}",
            (holder,),
        )
        [(former, renewals)] = db.execute("SELECT holder, renewals FROM lease FOR UPDATE")
        db.execute("UPDATE lease SET holder = %s, renewals = renewals + 1", (holder,))
    return Term(*fields), None if former is None else renewals


def end_sessions(db: Connection, holder: str | None) -> None:
    """A daemon that was frozen or cut off in the middle of a commit would keep the tally locked."""
    db.execute(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
        "WHERE application_name = %s AND usename = current_user AND pid <> pg_backend_pid()",
        (holder,),
    )

"""What the daemon asks of a store, and the checks on all that is read from one."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from enum import Enum, auto
from pathlib import Path
from typing import Any

from somstream.formats.versions import version_name
from somstream.protocol.errors import Damaged
from somstream.store.records import Stored, Update, verified
from somstream.store.tables import Dump, Token

_log = logging.getLogger(__name__)


class StoreError(OSError):
    """A write failed. What a failed commit held may still turn up after a crash."""


class Standing(Enum):
    """What this daemon may do with a state that others may name too."""

    APART = auto()
    """Nothing, until it contends. What it has in memory may be out of date."""
    CONTENDING = auto()
    STANDBY = auto()
    """Wait. It is a standby once it has found that another is active."""
    TAKING_OVER = auto()
    """Read and commit, but not answer, since the daemon before it may still be answering."""
    ACTIVE = auto()
    OUT_OF_TOUCH = auto()
    """Keep its models but not answer, until the database says whether it is still the active one."""

    @property
    def has_term(self) -> bool:
        return self in (Standing.TAKING_OVER, Standing.ACTIVE, Standing.OUT_OF_TOUCH)

    @property
    def is_current(self) -> bool:
        """Whether no other daemon can have answered from a later state."""
        return self in (Standing.TAKING_OVER, Standing.ACTIVE)


class Store(ABC):
    """Any thread may call it. A read that fails for a passing reason raises `Busy` or `MemoryError`."""

    is_shared = False
    """Whether other daemons may name it. If not, it is `ACTIVE` for as long as it is open."""

    @property
    @abstractmethod
    def lineage(self) -> int:
        """A random number that the state got when it was made. A backup or a migration gets another."""

    @property
    def lost_commits(self) -> int:
        """Those that were acknowledged, and found to be gone while it was open."""
        return 0

    @property
    def is_in_touch(self) -> bool:
        """Whether its database answered when it was last asked."""
        return True

    def standing(self) -> Standing:
        return Standing.ACTIVE

    def contend(self) -> None:  # noqa: B027
        """Take over as soon as no other daemon is active. Call it again after each return to `APART`."""

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def commit(self, updates: Sequence[Update]) -> None:
        """Apply all of the updates and sync them, or raise `StoreError`. For one thread at a time."""

    def checkpoint(self) -> None:  # noqa: B027
        """Do now the upkeep that would otherwise hold up a later commit."""

    @abstractmethod
    def back_up(self, scratch: Path) -> Path:
        """Write a consistent copy, as a SQLite file, into the empty folder `scratch`. Commits go on."""

    @abstractmethod
    def last_dump(self) -> AbstractContextManager[Dump]:
        """All of a state that no daemon uses. Raises `Conflict` if one does."""

    @abstractmethod
    def _select(self, what: str, queries: Sequence[str], *values: object) -> list[list[Any]]:
        """The rows of each query, with no commit in between. `what` names them in errors."""

    def models(self) -> list[str]:
        """From two tables, so that damage to one cannot hide a model."""
        [rows] = self._select(
            f"the list of models in {self}", ["SELECT model FROM heads UNION SELECT model FROM snapshots"]
        )
        return [str(model) for (model,) in rows]

    def load(self, model: str) -> Stored | None:
        """None if there is no such model."""
        queries = (
            "SELECT position FROM heads WHERE model = ?",
            "SELECT position, data, checksum FROM snapshots WHERE model = ? ORDER BY part",
            "SELECT data, checksum FROM log WHERE model = ? ORDER BY position",
            "SELECT version FROM versions WHERE model = ?",
        )
        head, parts, log, versions = self._select(f"model {model}", queries, model)
        if not (head or parts):
            return None
        if not parts:
            raise Damaged(f"the snapshot of model {model} is gone")
        start = parts[0][0]
        snapshot = b"".join(
            verified(data, checksum, f"the snapshot of model {model}", model, start, part, len(parts))
            for part, (_, data, checksum) in enumerate(parts)
        )
        records = [
            verified(data, checksum, f"log record {position} of model {model}", model, position)
            for position, (data, checksum) in enumerate(log, start + 1)
        ]
        if head != [(start + len(log),)]:
            raise Damaged(f"the log of model {model} is incomplete: it stops at record {start + len(log)}")
        return Stored(start + len(log), snapshot, records, {version for (version,) in versions})

    def version(self, model: str, version: str) -> bytes | None:
        """A version's bytes, whose hash is its name. None if there is no such version."""
        what = f"version {version:.40} of model {model}"
        [rows] = self._select(
            what, ["SELECT data FROM versions WHERE model = ? AND version = ?"], model, version
        )
        if not rows:
            return None
        try:
            if not isinstance(data := rows[0][0], bytes) or version_name(data, what) != version:
                raise Damaged(f"{what} failed its checksum")
        except Damaged as error:
            _log.error("%s", error.message)
            raise
        return data

    def receipt(self, model: str, token: str) -> bytes | None:
        what = f"the receipt for token {token!r}"
        [rows] = self._select(
            what, ["SELECT data, checksum FROM receipts WHERE model = ? AND token = ?"], model, Token(token)
        )
        return verified(rows[0][0], rows[0][1], what, token) if rows else None

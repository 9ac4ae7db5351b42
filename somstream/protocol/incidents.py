"""What the monitor reports: incidents, and the result of a scan."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, Literal, Self

import msgspec
import numpy as np
from msgspec import Struct

from somstream.protocol.arrays import is_packed, unpack
from somstream.protocol.errors import BadRequest
from somstream.protocol.results import PlainResult, value_to_wire

Sign = Literal["level", "relation", "noise", "stuck", "missing"]
Outcome = Literal["open", "recovered", "superseded", "absorbed", "accepted"]

MOST_INCIDENTS = 500
"""That a model keeps. The oldest that has ended gives way."""
MOST_ACCEPTED = 100
MOST_FEATURES = 256
"""Of a model that has a monitor."""
DEFAULT_MARGIN = 1.5


class Incident(PlainResult):
    """A stretch of rows that were not normal.

    `start` and `end` are its first and last rows, from 0, and `end` is None while it is open. Their times are
    in Unix seconds, or None. `peak` is its highest score. `features` are those to blame, worst first, by name
    or else by index, and `sign` is how the first of them was wrong.
    """

    id: int
    start: int
    end: int | None
    start_time: float | None
    end_time: float | None
    peak: float
    features: list[str | int]
    sign: Sign
    outcome: Outcome


class Scanned(Struct):
    """The answer of `scan`: each row's `score`, which is over 1 if it is not normal, and the `incidents`."""

    version: str
    score: Any
    incidents: list[Incident]
    cursor: bytes | None = None
    """If one was given: that with which another `scan` goes on from here."""

    def to_wire(self, packed: bool = False) -> dict[str, Any]:
        fields = {"version": self.version, "score": value_to_wire("score", self.score, packed)}
        fields["incidents"] = [incident.to_wire() for incident in self.incidents]
        return fields if self.cursor is None else fields | {"cursor": self.cursor}

    @classmethod
    def from_wire(cls, reply: Mapping[str, Any]) -> Self:
        scanned = msgspec.convert(reply, cls)
        if is_packed(scanned.score):
            scanned.score = unpack(scanned.score, "score").copy()
        elif scanned.score is None:
            scanned.score = np.nan
        return scanned

    @staticmethod
    def join(parts: Sequence["Scanned"], keeps_cursor: bool) -> "Scanned":
        """Scans that each went on from the one before, as one."""
        incidents = latest_of(incident for part in parts for incident in part.incidents)
        scores = np.concatenate([part.score for part in parts])
        return Scanned(parts[0].version, scores, incidents, parts[-1].cursor if keeps_cursor else None)


def id_of(incident: Any) -> int:
    """Of an incident that a caller gives whole, or by its id."""
    if isinstance(incident, bool) or not isinstance(incident, Incident | Integral):
        raise BadRequest(f"incident is {incident!r:.40}; give the id of one, which is an integer")
    number = incident.id if isinstance(incident, Incident) else int(incident)
    if not 0 < number < 2**53:
        raise unknown_incident(number)
    return number


def unknown_incident(number: int) -> BadRequest:
    return BadRequest(f"the model has no incident {number!s:.40}; incidents lists those that it has")


def latest_of(incidents: Iterable[Incident]) -> list[Incident]:
    """The last report of each incident, oldest first."""
    latest = {incident.id: incident for incident in incidents}
    return sorted(latest.values(), key=lambda incident: (incident.start, incident.id))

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
from somstream.protocol.states import OperatingState, Span, latest_spans, state_at, states_of_rows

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
    or else by index, and `sign` is how the first of them was wrong. `state` is the id of the operating state
    in which it began, or None if none was known yet.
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
    state: int | None = None


class Scanned(Struct):
    """The answer of `scan`.

    Each row has a `score`, which is over 1 if it is not normal, and the id of its operating `state`. `spans`
    are the stays in those states, and `states` are the version's, with their shares of the rows scanned.
    """

    version: str
    score: Any
    incidents: list[Incident]
    state: Any
    spans: list[Span]
    states: list[OperatingState]
    cursor: bytes | None = None
    """If one was given: that with which another `scan` goes on from here."""

    def to_wire(self, packed: bool = False) -> dict[str, Any]:
        fields = {
            name: value_to_wire(name, getattr(self, name), packed) for name in ("version", "score", "state")
        }
        for name in ("incidents", "spans", "states"):
            fields[name] = [each.to_wire() for each in getattr(self, name)]
        return fields if self.cursor is None else fields | {"cursor": self.cursor}

    @classmethod
    def from_wire(cls, reply: Mapping[str, Any]) -> Self:
        scanned = msgspec.convert(reply, cls)
        if is_packed(scanned.score):
            scanned.score = unpack(scanned.score, "score").copy()
            scanned.state = unpack(scanned.state, "state").copy()
        elif scanned.score is None:
            scanned.score = np.nan
        return scanned

    @staticmethod
    def join(parts: Sequence["Scanned"], keeps_cursor: bool) -> "Scanned":
        """Scans that each went on from the one before, as one."""
        incidents = latest_of(incident for part in parts for incident in part.incidents)
        scores = np.concatenate([part.score for part in parts])
        spans, last = latest_spans(span for part in parts for span in part.spans), parts[-1]
        for incident in incidents:  # A later part may have dated a switch back to before it began.
            incident.state = state_at(spans, incident.start) or incident.state
        by_row, cursor = states_of_rows(spans, len(scores)), last.cursor if keeps_cursor else None
        return Scanned(last.version, scores, incidents, by_row, spans, last.states, cursor)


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

"""What a version holds of the monitor, and judging rows by that alone."""

from typing import NamedTuple, Self

import msgspec
import numpy as np

from somstream.formats.numbers import MONITOR_FORMAT
from somstream.formats.sealed import seal, unseal
from somstream.models.features.layout import Layout
from somstream.models.monitor.blame import require_pattern
from somstream.models.monitor.normal import MOST_COLUMNS, Normal
from somstream.models.monitor.states.follower import Follower
from somstream.models.monitor.states.names import NamedTable
from somstream.models.monitor.watcher import NO_TIMES, Watcher
from somstream.models.state import MALFORMED, real, require, whole
from somstream.protocol.arrays import Array, Floats, Integers
from somstream.protocol.errors import BadRequest, Conflict, Damaged
from somstream.protocol.incidents import MOST_ACCEPTED, Incident, Scanned, latest_of
from somstream.protocol.states import Span, states_of_rows

_OTHER_WORD = ""  # which no category can be


class Standard(NamedTuple):
    """All by which a version judges rows."""

    normal: Normal
    margin: float
    accepted: tuple[bytes, ...]
    states: NamedTable

    def states_of(self, columns: Array, layout: Layout) -> Integers:
        """Each row's likeliest state, with no regard to the other rows."""
        table = self.states.table.in_columns(layout.all_parts[:MOST_COLUMNS])
        return table.states_of(watched_columns(columns))

    def to_array(self) -> Array:
        """For `Codebook.monitor`."""
        fields = {"normal": self.normal.state(), "margin": self.margin, "accepted": self.accepted}
        return np.frombuffer(seal(fields | {"states": self.states.state()}, MONITOR_FORMAT), np.uint8)

    @classmethod
    def from_array(cls, array: Array, version: str) -> Self:
        what = f"what is normal in version {version}"
        fields = unseal(array.tobytes(), MONITOR_FORMAT, what)
        try:
            margin = real(fields["margin"], "the margin", 1e-3, 1e6)
            normal, states = Normal.restored(fields["normal"]), NamedTable.restored(fields["states"])
            return cls(normal, margin, accepted_from(fields["accepted"]), states)
        except MALFORMED as error:
            raise Damaged(f"{what} is malformed: {error}") from None


def accepted_from(saved: object) -> tuple[bytes, ...]:
    accepted = tuple(map(require_pattern, msgspec.convert(saved, list[bytes])))
    require(len(accepted) <= MOST_ACCEPTED, "the number of accepted incidents")
    return accepted


def watched_columns(columns: Array) -> Floats:
    if columns.shape[1] <= MOST_COLUMNS and columns.dtype == np.float64 and columns.flags.carray:
        return columns
    return np.require(columns[:, :MOST_COLUMNS], np.float64, ["C", "A"])


class Scanner:
    """One scan, which may come in parts. Rows are in the columns of the version's `layout`."""

    def __init__(self, standard: Standard, layout: Layout, version: str, cursor: bytes | None) -> None:
        self._version, self._layout, self._names = version, layout, standard.states.names
        self._follower = Follower(standard.states.table.in_columns(layout.all_parts[:MOST_COLUMNS]), 0)
        # A word that the version has no column for gets one that all such words of its feature share.
        self._categories = {feature: list(words.values()) for feature, words in layout.words.items() if words}
        others = ((feature, _OTHER_WORD) for feature in self._categories)
        self._watcher = Watcher((*layout.all_parts[:MOST_COLUMNS], *others), layout.names)
        self._watcher.judge_by(standard.normal, standard.margin, standard.accepted)
        self._ended: list[Incident] = []
        self._spans: list[Span] = []
        if cursor:
            self._resume(cursor)

    def _resume(self, cursor: bytes) -> None:
        try:
            fields = unseal(cursor, MONITOR_FORMAT, "it")
            if (version := fields["version"]) != self._version:
                raise BadRequest(f"cursor is from a scan by version {version!s:.40}; go on with that version")
            self._follower.restore(fields["follower"], whole(fields["position"], "its position", 0, 2**52))
            self._watcher.restore(fields["watcher"])
        except (Damaged, Conflict, *MALFORMED) as error:
            raise BadRequest(f"cursor is not one that scan returned: {error}") from None

    def _cursor(self) -> bytes:
        self._follower.forget(self._watcher.starts())
        fields = {"version": self._version, "position": self._follower.seen, "watcher": self._watcher.state()}
        return seal(fields | {"follower": self._follower.state()}, MONITOR_FORMAT)

    def scan(self, columns: Array, times: Floats | None) -> Floats:
        """The scores of the next rows."""
        own_times = NO_TIMES if times is None else times
        scores, reports = self._watcher.watch_all(self._rows(columns), own_times, self._follower.seen)
        self._ended += [incident for incident, *_ in reports if incident.outcome != "open"]
        switches = self._follower.follow(watched_columns(columns), own_times)
        self._spans += [switch.ended for switch in switches if switch.ended]
        return scores

    def result(self, scores: Floats, with_cursor: bool) -> Scanned:
        """For the rows since its cursor, with the incidents and spans that ended in them or are open."""
        incidents, follower = latest_of(self._ended + self._watcher.open_incidents()), self._follower
        for incident in incidents:
            incident.state = follower.state_at(incident.start)
        spans, states = self._spans + follower.open_span(), follower.states(self._names, self._layout)
        by_row, cursor = states_of_rows(spans, len(scores)), self._cursor() if with_cursor else None
        return Scanned(self._version, scores, incidents, by_row, spans, states, cursor)

    def _rows(self, columns: Array) -> Floats:
        if not self._categories:
            return watched_columns(columns)
        others = [1 - columns[:, own].sum(1) for own in self._categories.values()]
        return np.column_stack([watched_columns(columns), *others])

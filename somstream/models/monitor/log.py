"""The incidents that a model keeps."""

import math
import time
from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Struct

from somstream.models.monitor.blame import require_pattern
from somstream.models.state import State, require, whole
from somstream.protocol.incidents import MOST_INCIDENTS, Incident, unknown_incident


class Entry(Struct, array_like=True):
    incident: Incident
    pattern: bytes
    changed: float
    """The time of the row at which it last changed, or else of the clock."""
    noticed: int
    """The number of the row after that at which it was seen to have ended."""
    is_fault: bool
    """Whether its rows, up to there, are kept out of what is normal."""


class IncidentLog:
    """Those that have ended. The open ones are the watcher's."""

    def __init__(self) -> None:
        self._entries: dict[int, Entry] = {}
        self.absorbed = 0
        """How many ever were."""

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._entries.values())

    def add(self, entry: Entry, open_count: int) -> None:
        self._entries[entry.incident.id] = entry
        self.absorbed += entry.incident.outcome == "absorbed"
        self.make_room(open_count)

    def make_room(self, open_count: int) -> None:
        while len(self._entries) + open_count > MOST_INCIDENTS:
            del self._entries[next(iter(self._entries))]

    def drop_before(self, row: int) -> None:
        self._entries = {number: entry for number, entry in self._entries.items() if entry.noticed >= row}

    def find(self, incident: int) -> Entry:
        if (entry := self._entries.get(incident)) is None:
            raise unknown_incident(incident)
        return entry

    def latest(self, outcomes: Iterable[str]) -> Incident | None:
        """The last that ended in one of these ways."""
        incidents = (entry.incident for entry in reversed(self._entries.values()))
        return next((incident for incident in incidents if incident.outcome in outcomes), None)

    def state(self) -> State:
        return {"entries": msgspec.msgpack.encode(list(self)), "absorbed": self.absorbed}

    def restore(self, state: State, last_id: int) -> None:
        try:
            entries = msgspec.msgpack.decode(state["entries"], type=list[Entry])
        except msgspec.DecodeError as error:
            raise ValueError(f"the incidents are malformed: {error}") from None
        for entry in entries:
            require(0 < entry.incident.id <= last_id and entry.incident.features, "an incident")
            require_pattern(entry.pattern)
        self._entries = {entry.incident.id: entry for entry in entries}
        self.absorbed = whole(state["absorbed"], "the absorbed incidents")


def time_or_now(seconds: float) -> float:
    return time.time() if math.isnan(seconds) else seconds

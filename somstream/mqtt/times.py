"""When a machine says that its rows were taken, and whether that fits the rows before."""

import math
import re
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from somstream.files.columns.clock import UNITS, Clock, find_clock, unix_unit
from somstream.files.tables.choice.flags import TableOptions
from somstream.files.tables.rows import time_fault
from somstream.mqtt.fields import is_named
from somstream.mqtt.messages import Record
from somstream.protocol.arrays import Floats
from somstream.protocol.errors import BadRequest
from somstream.protocol.times import MAX_JUMP, are_believable, iso_text, jumps_ahead, seconds_of

_USUAL_KEYS = "time timestamp ts Time Timestamp timeStamp TimeStamp TIME TIMESTAMP TS".split()  # noqa: SIM905
"""`Ts` is more often a temperature."""
_LAST_SECOND = 4e9
_RECENT_ROWS = 256


class Times:
    """Reads one machine's times."""

    def __init__(self, flags: TableOptions) -> None:
        self._flags = flags
        self._clock: Clock | None = None
        self._keys = [key for key in flags.time or _USUAL_KEYS if not is_named(key, flags.ignore)]

    def take_from(self, records: Sequence[Record]) -> Floats:
        """Remove each record's time from its cells. It is NaN if there is none, and infinite if refused."""
        cells: list[Any] = [None] * len(records)
        present = set[str]().union(*(record.cells for record in records))
        for key in (key for key in reversed(self._keys) if key in present):
            own = [record.cells.pop(key, None) for record in records]
            cells = [other if cell is None else cell for cell, other in zip(own, cells, strict=True)]
        is_quick = not (self._flags.time_format or (self._flags.timezone and str in map(type, cells)))
        times = np.array([_quickly(cell) if is_quick or cell is None else math.inf for cell in cells])
        if others := np.flatnonzero(np.isinf(times)).tolist():
            table = pd.DataFrame({"time": [str(cells[row])[:80] for row in others]}, others, dtype=object)
            times[others] = self._read_slowly(table)
            for row in np.flatnonzero(np.isinf(times)).tolist():
                records[row].message.refuse("bad", self._fault(table.loc[[row]]))
        # A misspelled flag would otherwise leave all rows without a time, and so not learned exactly once.
        for row in np.flatnonzero(np.isnan(times)).tolist() if self._flags.time and self._keys else ():
            records[row].message.refuse("bad", f"it has no field {self._keys[0]!r}, which --time names")
            times[row] = math.inf
        return times

    def _read_slowly(self, table: pd.DataFrame) -> Floats:
        """The clock is kept from one round to the next, as it knows whether day or month comes first."""
        flags, tried = self._flags, set[str]()
        seconds = self._clock.read(table) if self._clock else np.full(len(table), np.nan)
        for row, text in enumerate(table["time"]):
            if math.isnan(seconds[row]) and (form := re.sub(r"\d", "0", text)) not in tried:
                tried.add(form)
                if clock := find_clock(
                    table[row : row + 1], {}, flags.time_format, flags.timezone, named=True
                ):
                    rest = row + np.flatnonzero(np.isnan(seconds[row:]))
                    seconds[rest], self._clock = clock.read(table.iloc[rest]), clock
        return np.where(np.isnan(seconds), math.inf, seconds)

    def _fault(self, row: pd.DataFrame) -> str:
        if self._clock and len(self._clock.formats) > 1:
            return time_fault(self._clock, row, None)
        return f"{row['time'].iloc[0]!r:.60} is not a time; see --time-format, or give --ignore for its field"


def _quickly(cell: Any) -> float:
    """A Unix time or ISO 8601, as nearly all are. Infinite for any other form."""
    kind = type(cell)
    if kind is float or kind is int:
        if 0 <= cell < _LAST_SECOND:
            return float(cell)
        return cell / UNITS[unit] if 0 < cell < 1e19 and (unit := unix_unit(cell)) else math.inf
    if kind is str and cell[4:5] == "-":
        try:
            seconds = seconds_of(cell)
        except BadRequest:
            return math.inf
        return seconds if abs(seconds) < _LAST_SECOND else math.inf
    return math.nan if cell is None else math.inf


class Order:
    """Lets each of a machine's rows pass once, and only in the order of time."""

    def __init__(self) -> None:
        self._recent: deque[int] = deque(maxlen=_RECENT_ROWS)
        self._jumped: dict[str, float] = {}
        """The tags whose last time was in the future, each with when another last came from the present."""

    def admits(
        self,
        record: Record,
        time: float,
        latest: float,
        takes_tie: bool,
        tag: str = "",
        others: float = -math.inf,
    ) -> bool:
        """Whether a row may follow one at `latest`. If it may not, its message says why.

        `others` is the time that the machine's other tags have reached.
        """
        message = record.message
        digest = hash((message.payload, record.place, tag))
        if time <= latest:
            if digest in self._recent or time < latest or not takes_tie:
                return self.refuse_as_late(record, time, latest, tag)
        elif time > message.arrival + MAX_JUMP:
            if fault := self._clock_fault(time, max(latest, others), message.arrival, tag):
                message.refuse("bad", f"its time, {iso_text(time)}, {fault}")
                return False
        elif self._jumped:
            self._jumped = dict.fromkeys(self._jumped.keys() - {tag}, message.arrival)
        self._recent.append(digest)
        return True

    def refuse_as_late(self, record: Record, time: float, latest: float, tag: str) -> bool:
        message = record.message
        if (
            message.is_resent
            or message.is_retained
            or hash((message.payload, record.place, tag)) in self._recent
        ):
            message.refuse("repeated")
        else:
            message.refuse(
                "late", f"it is late: its time is {iso_text(time)}, and the model is at {iso_text(latest)}"
            )
        return False

    def _clock_fault(self, time: float, latest: float, now: float, tag: str) -> str | None:
        if not are_believable(time, now):
            return "is over a day ahead; set the clock, or give --ignore for its field"
        # One wrong time would make all rows late until it has come. A second shows that the clock was set.
        # It does not while other tags stay in the present, since one clock would keep undoing the other.
        if jumps_ahead(time, latest, now) and now - self._jumped.get(tag, now) < MAX_JUMP:
            self._jumped.setdefault(tag, -math.inf)
            return "has jumped into the future"
        return None

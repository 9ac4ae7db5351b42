"""A machine's single readings as samples, with those that still wait kept on the bridge's disk.

A broker sends no more once a few messages are unacknowledged, so a reading cannot wait there for the rest of
its sample. It is acknowledged once it is in `Held`, which is stored only after the samples before it have
been learned. After a crash, the broker's messages therefore meet the state that they met before, and make
the same samples.
"""

import math
import time
from typing import Any

import numpy as np
from msgspec import Struct, field

from somstream.files.columns.joiner import Joined, Joiner, JoinerState
from somstream.files.tables.tags import MAX_LATENESS
from somstream.mqtt.messages import Record
from somstream.mqtt.target import Rows
from somstream.mqtt.times import Order

_SHORT_SILENCE, _LONG_SILENCE = 2.0, 30.0  # seconds
_OWN_CLOCK_SECONDS = 600.0
_SMALLEST_STEP = 1e-3

Reading = tuple[float, str, Any]
"""Its time, feature and value."""


class Held(Struct):
    closed: float
    """The time of the last sample that silence has closed."""
    open: float | None = None
    open_tags: set[str] = field(default_factory=set)
    latest: dict[str, float] = field(default_factory=dict)
    """By tag."""
    features: list[str] = field(default_factory=list)
    """In the joiner's order."""
    first: list[Reading] | None = field(default_factory=list)
    """The first readings wait until a tag comes again, so that a new model starts with all its features."""
    joiner: JoinerState | None = None


class Joining:
    def __init__(self, every: float | None, held: Held) -> None:
        self._every, self._held, self._joiner, self._order = every or 0.0, held, Joiner(every), Order()
        if held.joiner:
            self._joiner.restore(held.joiner)
        self._heard_at = time.monotonic()
        self._timed_at = -math.inf

    @property
    def held(self) -> Held:
        self._held.joiner = self._joiner.state()
        return self._held

    @property
    def is_open(self) -> bool:
        return self._held.open is not None

    @property
    def reached(self) -> float:
        return max([self._held.closed, *self._held.latest.values()])

    def start_of(self, time: float) -> float:
        return self._joiner.start_of(time)

    def is_ended_by(self, tag: str) -> bool:
        """Whether a reading of another time ends the open sample. The first still waits for its tags."""
        return self.is_open and (self._held.first is None or tag in self._held.open_tags)

    def go_back(self, start: float, present: float) -> None:
        """Go on with the sample at `start`, as the clock was put right. Readings up to `present` are old."""
        held = self._held
        held.closed = math.nextafter(start, -math.inf)
        held.latest = {tag: min(latest, present) for tag, latest in held.latest.items()}
        if held.first:
            held.open, held.first = start, [(start, name, value) for _, name, value in held.first]
        self._joiner.go_back(start)

    def admit(self, record: Record, tag: str, own_time: float) -> float | None:
        """The time under which a reading is joined, or None if it is refused. `own_time` may be NaN."""
        held = self._held
        if own_time != own_time:
            if record.message.is_retained:  # It may be of any age.
                record.message.refuse("ignored")
                return None
            start = self._joiner.start_of(own_time := self._time_for(tag, record.message.arrival))
        else:
            start, latest = self._joiner.start_of(own_time), held.latest.get(tag, -math.inf)
            if held.open is None:
                reached, is_late = held.closed, start <= held.closed
            else:
                reached, is_late = held.open, start < held.open - max(MAX_LATENESS, self._every)
            if is_late:
                self._order.refuse_as_late(record, own_time, reached, tag)
                return None
            if not self._order.admits(record, own_time, latest, start == held.open, tag, reached):
                return None
            held.latest[tag], self._timed_at = own_time, record.message.arrival
        if held.open is None or start > held.open:
            held.open, held.open_tags = start, set()
        held.open_tags.add(tag)
        return own_time

    def add(self, readings: list[Reading]) -> Rows | None:
        """The samples that these readings close. Each has the time that `admit` gave it."""
        self._heard_at = time.monotonic()
        if (first := self._held.first) is not None:
            start_of = self._joiner.start_of
            first[:] = {(start_of(each[0]), each[1]): each for each in first + readings}.values()
            if len({name for _, name, _ in first}) == len(first):
                return None
            readings, self._held.first = first, None
        return self._rows(self._join(readings))

    def is_due(self, listening_since: float) -> bool:
        """Whether the machine has been silent for so long that the open sample will get no more readings."""
        silence = time.monotonic() - max(self._heard_at, listening_since) - self._every
        if not self.is_open or silence < _SHORT_SILENCE:
            return False
        is_complete = self._held.first is None and (self._every or not self._joiner.expects_more)
        return bool(is_complete) or silence >= _LONG_SILENCE

    def close(self) -> Rows | None:
        held = self._held
        assert held.open is not None
        before = self._join(held.first) if held.first else None
        held.closed, held.open, held.first = held.open, None, None
        last = self._joiner.close()
        if before:
            columns = [np.concatenate(pair) for pair in zip(before.columns, last.columns, strict=True)]
            last = Joined(np.r_[before.times, last.times], columns)
        return self._rows(last)

    def _time_for(self, tag: str, arrival: float) -> float:
        """For a reading that has none. With no interval, a sample takes readings until a tag comes again."""
        held = self._held
        step = max(self._every, _SMALLEST_STEP)
        if arrival - self._timed_at < _OWN_CLOCK_SECONDS:  # The bridge's clock could make the others late.
            return held.closed + step if held.open is None else held.open
        if held.open is None:
            return max(arrival, held.closed + step)
        if self._every:
            return max(arrival, held.open)
        return max(arrival, held.open + step) if tag in held.open_tags else held.open

    def _join(self, readings: list[Reading]) -> Joined:
        times, names, values = zip(*readings, strict=True)
        places = {name: place for place, name in enumerate(dict.fromkeys([*self._held.features, *names]))}
        self._held.features = list(places)
        cells = np.array(values, np.float64 if set(map(type, values)) == {float} else object)
        return self._joiner.add(np.array(times), np.array([places[name] for name in names]), cells)

    def _rows(self, joined: Joined) -> Rows | None:
        return (
            Rows(dict(zip(self._held.features, joined.columns, strict=True)), joined.times)
            if len(joined.times)
            else None
        )

"""A machine's rows that are dated in the future, and the moment at which its clock is put right.

The model's time mark then goes back, and so no longer tells which rows have been learned. A row that the
broker sends again may also look like a clock that has been put right. So what is needed to know such rows is
on the bridge's disk before they are learned. A machine whose clock is right has nothing here.
"""

import math
from hashlib import blake2b

from msgspec import Struct

from somstream.files.columns.time_formats import DAY
from somstream.mqtt.messages import Record
from somstream.mqtt.store import Store
from somstream.protocol.arrays import Floats
from somstream.protocol.times import MAX_JUMP, are_believable, was_put_right


class Ahead(Struct):
    present: float = -math.inf
    """The latest time that was not in the future. Rows up to it have no digests, so they stay late."""
    latest: float = -math.inf
    """The latest that was."""
    taken_at: float = -math.inf
    """The earliest that this row may have been taken. It never goes back, as digests are deleted by it."""
    left: float = -math.inf
    """The latest time from which the clock has come back."""

    def ends_at(self, time: float) -> bool:
        return abs(time - self.latest) < 1e-3  # A joined sample's time is rounded.

    def advance(self, time: float, arrival: float) -> None:
        """A row may have waited at the broker, so the rows before it say more than its arrival."""
        if self.latest > -math.inf:
            earliest = self.taken_at + (time - self.latest)
        elif (before := max(self.present, self.taken_at)) > -math.inf:
            earliest = max(before, time - DAY)
        else:
            earliest = arrival
        self.latest, self.taken_at = time, min(earliest, arrival)


class Future:
    """`reached` is always the latest time that the machine's model or its open sample has."""

    def __init__(self, model: str, store: Store) -> None:
        self._model, self._store = model, store
        self._ahead = store.get(model, Ahead) or Ahead()
        self._caught_up: int | None = None
        """The connection that has brought a new row. What the broker sends again comes before any."""

    @property
    def present(self) -> float:
        return self._ahead.present

    def matters(self, times: Floats, reached: float, now: float) -> bool:
        ahead, soon = self._ahead, now + MAX_JUMP
        is_involved = reached > soon or reached < ahead.left or ahead.ends_at(reached)
        return is_involved or bool((times > soon).any())

    def is_put_right(self, record: Record, time: float, start: float, reached: float) -> bool:
        """Whether the clock is back in the present with this row, whose sample has the time `start`."""
        ahead, now = self._ahead, record.message.arrival
        if ahead.ends_at(reached):  # The row may have waited at the broker ever since.
            now = min(max(time, ahead.taken_at), now)
        return (
            start > ahead.present
            and was_put_right(time, reached, now)
            and self._store.is_left(self._model, time, _digest(record)) is None
        )

    def note(self, records: list[Record], times: list[float], first: int, reached: float) -> int:
        """Take note of the rows from `first` up to one that may put the clock right, whose place it returns.

        A row from a future that the clock has left is refused, and gets an infinite time.
        """
        ahead, dated, highest, stop = self._ahead, [], reached, len(records)
        if not ahead.ends_at(reached):
            ahead.latest = -math.inf
            if reached <= records[first].message.arrival + MAX_JUMP:
                ahead.present = max(ahead.present, reached)
        outdated = min(ahead.taken_at - MAX_JUMP, reached)
        for row in range(first, stop):
            record, time = records[row], times[row]
            if not are_believable(time, now := record.message.arrival):
                continue
            if row > first and time < highest and self.is_put_right(record, time, time, highest):
                stop = row
                break
            if time <= ahead.left and self._has_come_before(record, time, highest):
                record.message.refuse("repeated")
                times[row] = math.inf
                continue
            if time > max(now + MAX_JUMP, ahead.latest):
                ahead.advance(time, now)
            elif highest < time <= now + MAX_JUMP:
                ahead.present = max(ahead.present, time)
            # A reading that is a little behind the other tags is learned too.
            if (highest := max(highest, time)) > now + MAX_JUMP:
                dated.append((time, _digest(record)))
        if dated:
            self._store.add_dated(self._model, dated, outdated)
            self._store.put(self._model, ahead)
        return stop

    def leave(self, reached: float) -> None:
        """Once all rows up to the one that puts the clock right have been learned."""
        ahead = self._ahead
        ahead.left = max(ahead.left, ahead.latest, reached)
        self._store.leave_dated(self._model)
        self._store.put(self._model, ahead)

    def _has_come_before(self, record: Record, time: float, reached: float) -> bool:
        """A clock that is put right passes the same times again, and a steady sensor has the same values."""
        message = record.message
        is_next = reached <= time <= message.arrival + MAX_JUMP
        if self._store.is_left(self._model, time, _digest(record)):
            return message.is_resent or not (is_next and message.connection == self._caught_up)
        if is_next:
            self._caught_up = message.connection
        return False


def _digest(record: Record) -> bytes:
    message = record.message
    return blake2b(f"{record.place} {message.topic}\0".encode() + message.payload, digest_size=8).digest()

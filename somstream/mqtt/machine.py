"""One machine's messages, from their cells to its model."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable, Collection

import numpy as np
from msgspec import Struct

from somstream.mqtt.fields import Choice, Fields
from somstream.mqtt.future import Future
from somstream.mqtt.messages import Record
from somstream.mqtt.payloads import BARE
from somstream.mqtt.settings import Settings
from somstream.mqtt.store import Store
from somstream.mqtt.target import Rows, Target, Taught
from somstream.mqtt.times import Order, Times
from somstream.protocol.arrays import Array, Floats
from somstream.protocol.errors import UnknownModel
from somstream.protocol.times import iso_text

_log = logging.getLogger(__name__)


class Known(Struct):
    """Kept once a machine has a model, so that all else is forgotten if that is dropped."""


class Machine:
    """One whose messages each hold whole rows."""

    def __init__(self, target: Target, settings: Settings, store: Store) -> None:
        self.target, self._settings, self._store = target, settings, store
        self._fields = Fields(target, settings, store.get(target.name, Choice))
        self._times, self._order = Times(settings.reading), Order()
        self._future = Future(target.name, store)
        self._is_known = False

    async def take(self, records: list[Record]) -> Taught:
        """Have them learned. Each message that is refused says why."""
        times = self._times.take_from(records)
        await self._check_model(times)
        if self._fields.choice is None:
            self._settle([name for name, cell in records[0].cells.items() if cell is not None])
        columns = self._columns(records, times)
        if not self._future.matters(times, self._reached, records[0].message.arrival):
            return await self._learn(records, times, columns)

        def learn(run: slice, own: list[float]) -> Awaitable[Taught]:
            return self._learn(records[run], np.array(own), {name: columns[name][run] for name in columns})

        return await self._follow_clock(records, times.tolist(), learn, lambda row: self._go_back(times[row]))

    @property
    def _reached(self) -> float:
        return self.target.latest

    def _start_of(self, time: float) -> float:
        """The time of the sample that a row belongs to."""
        return time

    async def _follow_clock(
        self,
        records: list[Record],
        times: list[float],
        learn: Callable[[slice, list[float]], Awaitable[Taught]],
        go_back: Callable[[int], Awaitable[Taught]],
    ) -> Taught:
        """Have rows learned in runs, between which the clock may have been put right."""
        taught, first = Taught({}, []), 0
        while first < len(records):
            record, time = records[first], times[first]
            if math.isfinite(time) and self._future.is_put_right(
                record, time, self._start_of(time), self._reached
            ):
                _log.info("%s: its clock is back from %s", self.target.name, iso_text(self._reached))
                taught = taught.then(await go_back(first))
            run = slice(first, first := self._future.note(records, times, first, self._reached))
            await asyncio.sleep(0)  # So that one sync serves all machines of the round.
            self._store.commit()
            taught = taught.then(await learn(run, times[run]))
        return taught

    async def _go_back(self, start: float) -> Taught:
        """After a crash in between, the row that puts the clock right comes again, and leads here again."""
        self._future.leave(self._reached)
        self._store.commit()
        await self.target.rewind(math.nextafter(start, -math.inf))
        return Taught({}, [])

    async def _learn(self, records: list[Record], times: Floats, columns: dict[str, Array]) -> Taught:
        if not (kept := self._in_order(records, times.tolist())):
            return Taught({}, [])
        if len(kept) < len(records):
            records, times = [records[row] for row in kept], times[kept]
            columns = {name: values[kept] for name, values in columns.items()}
        arrivals = [record.message.arrival for record in records] if self._fields.has_counters else times
        features = self._fields.features_of(columns, np.where(np.isnan(times), arrivals, times))
        taught = await self._teach(Rows(features, times))
        for row, fault in taught.refused.items():
            records[row].message.refuse("bad", fault)
        return Taught({}, taught.answers)

    async def _check_model(self, times: Floats) -> None:
        """Rows that seem late are not, if the model has been dropped or restored in the meantime."""
        if (times < self.target.latest).any() and await self.target.mark() < self.target.latest:
            raise UnknownModel(f"{self.target.name} has been replaced")

    def _settle(self, names: Collection[str]) -> None:
        self._store.put(self.target.name, self._fields.settle(names))

    def _columns(self, records: list[Record], times: Floats) -> dict[str, Array]:
        """The values of the fields that are used. A record that is refused gets an infinite time."""
        fields, rows = self._fields, [record.cells for record in records]
        names = set[str]().union(*rows)
        for name in sorted(fields.unknown_among(names), key=BARE.__eq__):
            cells = [row.get(name) for row in rows]
            if name == BARE and (self.target.features or fields.used):
                # Among whole rows, a bare 1 or 0 is how a device says that it is online or offline.
                cells = [cell if len(row) > 1 else None for cell, row in zip(cells, rows, strict=True)]
            fields.consider(name, cells)
        columns, has_reading = {}, np.zeros(len(rows), bool)
        for name in sorted(names & fields.used.keys(), key=_order_of_features):
            values, faults = fields.values(name, [row.get(name) for row in rows])
            columns[name] = values
            if fields.used[name].kind != "label":
                has_reading |= values == values
            for row, fault in faults.items():
                records[row].message.refuse("bad", fault)
                times[row] = math.inf
        for row in np.flatnonzero(~has_reading).tolist():
            records[row].message.refuse("bad", "it has no reading for the model")
            times[row] = math.inf
        return columns

    def _in_order(self, records: list[Record], times: list[float]) -> list[int]:
        # The daemon knows a row at its latest time by its values, but a rate differs after a restart.
        takes_ties = not self._fields.has_counters
        kept, latest, admits = [], self.target.latest, self._order.admits
        for row, (record, time) in enumerate(zip(records, times, strict=True)):
            if time != time:
                if record.message.is_retained:  # It may be of any age, and comes again at each start.
                    record.message.refuse("ignored")
                else:
                    kept.append(row)
            elif time != math.inf and admits(record, time, latest, takes_ties):
                kept.append(row)
                latest = time
        return kept

    async def _teach(self, rows: Rows) -> Taught:
        if (labels := rows.columns.pop(self._settings.reading.label or "", None)) is not None:
            rows = rows._replace(labels=[label if label == label else None for label in labels.tolist()])
        if not rows.columns:
            return Taught({}, [])
        taught = await self.target.teach(rows, self._fields.types, self._fields.missing)
        if not self._is_known:
            self._is_known = True
            self._store.put(self.target.name, Known())
        return taught


def _order_of_features(name: str) -> tuple[int, str]:
    """By name, as in JSON Lines, and a list's by place."""
    return len(name) if name.isdecimal() else 0, name

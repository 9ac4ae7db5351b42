"""A machine whose messages hold single readings, or that is to have one sample for each interval."""

import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from somstream.mqtt.joining import Held, Joining, Reading
from somstream.mqtt.machine import Machine
from somstream.mqtt.messages import Record
from somstream.mqtt.settings import Settings
from somstream.mqtt.store import Store
from somstream.mqtt.tagging import readings_of
from somstream.mqtt.target import Rows, Target, Taught
from somstream.protocol.arrays import Array


class _Cell(NamedTuple):
    record: Record
    time: float
    tag: str
    content: Any


class JoiningMachine(Machine):
    def __init__(self, target: Target, settings: Settings, store: Store) -> None:
        super().__init__(target, settings, store)
        self.joining = Joining(settings.reading.every, store.get(target.name, Held) or Held(target.latest))
        self._first_tags: set[str] | None = set() if self._fields.choice is None else None

    async def take(self, records: list[Record]) -> Taught:
        """The refusals that it returns are of samples, for which no one message is to blame."""
        times, flags = self._times.take_from(records), self._settings.reading
        await self._check_model(times)
        cells = [
            _Cell(record, time, tag, content)
            for record, time in zip(records, times.tolist(), strict=True)
            if time != math.inf
            for tag, content in readings_of(record, record.message.feature, flags).items()
        ]
        self._note_first(cells)
        values = self._values(cells)
        used = {id(cells[place].record.message) for place in values}
        for record in records:
            if id(record.message) not in used:
                record.message.refuse("ignored")
        if not self._future.matters(times, self._reached, records[0].message.arrival):
            return await self._join(cells, values)
        places = sorted(values)

        async def join(run: slice, own: list[float]) -> Taught:
            kept = (place for place, time in zip(places[run], own, strict=True) if time != math.inf)
            return await self._join(cells, {place: values[place] for place in kept})

        return await self._follow_clock(
            [cells[place].record for place in places],
            [cells[place].time for place in places],
            join,
            lambda row: self._join_anew(cells[places[row]]),
        )

    async def close(self) -> Taught:
        """Have the open sample learned as it is."""
        return await self._teach_and_hold(self.joining.close())

    @property
    def _reached(self) -> float:
        return max(self.target.latest, self.joining.reached)

    def _start_of(self, time: float) -> float:
        return self.joining.start_of(time)

    async def _join(self, cells: list[_Cell], values: dict[int, Any]) -> Taught:
        if readings := self._readings(cells, values):
            return await self._teach_and_hold(self.joining.add(readings))
        return Taught({}, [])

    async def _join_anew(self, cell: _Cell) -> Taught:
        """From the reading that puts the clock right."""
        taught = await self.close() if self.joining.is_ended_by(cell.tag) else Taught({}, [])
        await self._go_back(start := self._start_of(cell.time))
        self.joining.go_back(start, self._future.present)
        self._store.put(self.target.name, self.joining.held)
        return taught

    def _note_first(self, cells: list[_Cell]) -> None:
        """A machine's first tags are those that come before any comes again."""
        if (first := self._first_tags) is not None:
            for cell in cells:
                if cell.tag in first:
                    self._first_tags = None
                    break
                first.add(cell.tag)
            self._settle(first)

    def _values(self, cells: list[_Cell]) -> dict[int, Any]:
        """By place, of the cells that are used and sound."""
        fields, by_tag, found = self._fields, defaultdict[str, list[int]](list), dict[int, Any]()
        for place, cell in enumerate(cells):
            by_tag[cell.tag].append(place)
        for tag in fields.unknown_among(by_tag):
            fields.consider(tag, [cells[place].content for place in by_tag[tag]])
        for tag in by_tag.keys() & fields.used.keys():
            places = by_tag[tag]
            values, faults = fields.values(tag, [cells[place].content for place in places])
            found.update(zip(places, values.tolist(), strict=True))
            for at, fault in faults.items():
                cells[places[at]].record.message.refuse("bad", fault)
                del found[places[at]]
        return found

    def _readings(self, cells: list[_Cell], values: dict[int, Any]) -> list[Reading]:
        """Those that come in time, in their order. A counter's rate is taken between its own readings."""
        admitted = defaultdict[str, dict[int, float]](dict)
        for place in sorted(values):
            record, own_time, tag, _ = cells[place]
            if (time := self.joining.admit(record, tag, own_time)) is not None:
                admitted[tag][place] = time
        readings: dict[int, Reading] = {}
        for tag, times in admitted.items():
            kind = object if self._fields.used[tag].has_words else np.float64
            given = {tag: np.array([values[place] for place in times], kind)}
            [(feature, column)] = self._fields.features_of(given, np.array([*times.values()])).items()
            for (place, time), value in zip(times.items(), column.tolist(), strict=True):
                readings[place] = time, feature, value
        return [readings[place] for place in sorted(readings)]

    async def _teach_and_hold(self, rows: Rows | None) -> Taught:
        taught = Taught({}, [])
        # After a crash, samples that were learned are made again.
        if rows and (is_new := rows.times > self.target.latest).any():
            columns = {name: _as_column(own[is_new]) for name, own in rows.columns.items()}
            taught = await self._teach(Rows(columns, rows.times[is_new]))
        self._store.put(self.target.name, self.joining.held)
        return taught


def _as_column(values: Array) -> Array:
    """Beside a tag that has words, the joiner gives numbers as objects too."""
    is_numbers = values.dtype == object and set(map(type, values)) == {float}
    return values.astype(np.float64) if is_numbers else values

"""The reservoirs in which a model remembers samples."""

import math
from functools import lru_cache

import numpy as np

from somstream.kernels.reservoir import FILLED, HORIZON, LABELLED, OFFERED, SIZE, SLOTS, ClassRows, Rows
from somstream.models.features.growth import Widening
from somstream.models.state import State, fill, fill_samples, require, whole
from somstream.protocol.arrays import Array, Floats, Integers

_MIN_HORIZON = 16


def rows_within(wanted: int, width: int, budget: int, fewest: int) -> int:
    """How many rows to keep: those wanted, unless they would take over `budget` bytes."""
    return min(wanted, max(budget // (8 * width), fewest))


class Reservoir:
    """A bounded random sample of a stream. A row is half as likely to be there after `half_life` offers."""

    def __init__(self, capacity: int, width: int, half_life: float) -> None:
        # Not zeros: a row that has never been written is never read, and until then takes no memory.
        self.rows = Rows(np.empty((capacity, width)), np.zeros(capacity, np.int32), np.zeros(6, np.int64))
        self.set_half_life(half_life)

    @staticmethod
    def full_bytes(capacity: int, width: int) -> int:
        return capacity * (8 * width + 4)

    @property
    def values(self) -> Floats:
        return self.rows.values[: self.rows.tally[SIZE]]

    @property
    def labels(self) -> Array:
        return self.rows.labels[: self.rows.tally[SIZE]]

    @property
    def size(self) -> int:
        return int(self.rows.tally[SIZE])

    @property
    def slots(self) -> int:
        return int(self.rows.tally[SLOTS])

    @property
    def offered(self) -> int:
        return int(self.rows.tally[OFFERED])

    @property
    def horizon(self) -> int:
        """A row's mean life, in offers."""
        return int(self.rows.tally[HORIZON])

    def age(self, offers_ago: int = 0) -> int:
        """How many offers the reservoir stands for, or stood for earlier."""
        return int(min(self.rows.tally[OFFERED] - offers_ago, self.rows.tally[HORIZON]))

    def set_half_life(self, half_life: float) -> None:
        tally = self.rows.tally
        tally[HORIZON] = max(round(half_life / math.log(2)), _MIN_HORIZON)
        # A reservoir larger than its horizon would hold rows for longer than that.
        tally[SLOTS] = min(len(self.rows.values), tally[HORIZON])
        if tally[SIZE] > tally[SLOTS]:
            self._keep(spread_over(self.size, self.slots))

    def start_with(self, values: Floats, labels: Array | int, offered: int, *, real: bool = False) -> None:
        """Start from rows that stand for `offered` samples. Unless `real`, they are the first to go."""
        kept = spread_over(len(values), self.slots)
        self.rows.values[: len(kept)] = values[kept]
        self.rows.labels[: len(kept)] = np.broadcast_to(labels, len(values))[kept]
        self.rows.tally[[SIZE, FILLED, OFFERED]] = len(kept), len(kept) * real, max(offered, len(kept))

    def relabel(self, new_index: Integers) -> None:
        """Give class i the index `new_index[i]`, and forget the rows of those that become -1."""
        self.labels[:] = new_index[self.labels]
        self._keep(np.flatnonzero(self.labels >= 0))

    def state(self) -> State:
        filled, offered = self.rows.tally[[FILLED, OFFERED]].tolist()
        return {"values": self.values, "labels": self.labels, "filled": filled, "offered": offered}

    def widened(self, state: State, widening: Widening) -> State:
        """A narrower reservoir's state, for this new one, which may have room for fewer rows."""
        kept = spread_over(len(state["values"]), self.slots)
        wider = state | {name: state[name][kept] for name in ("values", "labels", "times") if name in state}
        filled = int(np.count_nonzero(kept < state.get("filled", 0)))
        return wider | {"values": widening.rows(wider["values"]), "filled": filled}

    def restore(self, state: State, classes: int) -> None:
        size = whole(len(state["values"]), "a reservoir's size", high=self.slots)
        filled = whole(state["filled"], "a reservoir's count", high=size)
        self.rows.tally[[SIZE, FILLED, OFFERED]] = size, filled, whole(state["offered"], "a reservoir's age")
        fill_samples(self.values, state["values"], "a reservoir")
        fill(self.labels, state["labels"], "a reservoir's labels", -1, classes - 1)

    def _keep(self, slots: Integers) -> None:
        values, labels, tally = self.rows
        values[: len(slots)], labels[: len(slots)] = values[slots], labels[slots]
        tally[[SIZE, FILLED]] = len(slots), np.count_nonzero(slots < tally[FILLED])


class LabelledReservoir(Reservoir):
    """One in which every row has a class, of up to `classes`, and each class keeps a share of the rows."""

    def __init__(self, capacity: int, width: int, half_life: float, classes: int) -> None:
        super().__init__(capacity, width, half_life)
        kept, counts = np.zeros(classes, np.int64), np.zeros(classes, np.int64)
        self.by_class = ClassRows(self.rows, np.zeros(capacity, np.int64), kept, counts)

    @staticmethod
    def full_bytes(capacity: int, width: int) -> int:
        return Reservoir.full_bytes(capacity, width) + 8 * capacity

    @property
    def times(self) -> Integers:
        return self.by_class.times[: self.size]

    def start_with(self, values: Floats, labels: Array | int, offered: int, *, real: bool = False) -> None:
        super().start_with(values, labels, offered)
        self.times[:] = 0 if real else -1
        self._count()

    def relabel(self, new_index: Integers) -> None:
        self.by_class.counts[:] = merge_classes(self.by_class.counts, new_index, np.add)
        super().relabel(new_index)

    def state(self) -> State:
        state = {**super().state(), "times": self.times, "counts": self.by_class.counts}
        del state["filled"]  # the times tell which rows are real
        return state

    def restore(self, state: State, classes: int) -> None:
        super().restore({**state, "filled": 0}, classes)
        require((self.labels >= 0).all(), "a reservoir's labels")
        counts = self.by_class.counts
        fill(self.times, state["times"], "a reservoir's times", -1, 2**62)
        fill(counts, state["counts"], "the classes' counts", 0, 2**62 / len(counts))
        self._count()

    def _keep(self, slots: Integers) -> None:
        self.times[: len(slots)] = self.times[slots]
        super()._keep(slots)
        self._count()

    def _count(self) -> None:
        self.by_class.kept[:] = np.bincount(self.labels, minlength=len(self.by_class.kept))
        self.rows.tally[LABELLED] = self.by_class.counts.sum()


def merge_classes(values: Array, new_index: Integers, combine: np.ufunc) -> Array:
    """Each class's value at its new index, combined where classes merge."""
    result = np.zeros_like(values)
    combine.at(result, new_index[new_index >= 0], values[: len(new_index)][new_index >= 0])
    return result


def spread_over(count: int, most: int) -> Integers:
    """Up to `most` of `count` indices, in order, one from each equal part, and at no regular spacing."""
    if count <= most:
        return np.arange(count)
    edges = np.arange(0, (most + 1) * count, count) // most
    return np.asarray(edges[:-1] + (_jitter(most) * (edges[1:] - edges[:-1])).astype(np.int64))


@lru_cache(8)
def _jitter(count: int) -> Floats:
    return np.asarray(np.arange(count) * (math.sqrt(5) - 1) / 2 % 1)


def some_of(rows: Floats, most: int) -> Floats:
    """Up to `most` rows, from all over."""
    return rows if len(rows) <= most else rows.take(spread_over(len(rows), most), axis=0)

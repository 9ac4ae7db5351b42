"""The labelled samples that an LVQ model remembers."""

import math

import numpy as np

from somstream.kernels.lvq.memory import HORIZON, KEPT, LEARNED, OFFERED, SLOTS, Memory
from somstream.models.reservoir import rows_within, spread_over
from somstream.models.state import State, fill, whole
from somstream.protocol.arrays import Array, Floats, Integers
from somstream.protocol.limits import MAX_MAGNITUDE

_BUDGET = 2**27  # bytes
_FEWEST, _ENOUGH = 16, 1024  # rows


def merged(values: Array, new_index: Integers, combine: np.ufunc = np.add) -> Array:
    """Each class's value at its new index, combined where classes merge."""
    result = np.zeros_like(values)
    combine.at(result, new_index[new_index >= 0], values[: len(new_index)][new_index >= 0])
    return result


class LabelledMemory:
    """Up to `capacity` rows of up to `classes` classes, which fade with a half-life."""

    def __init__(self, capacity: int, dim: int, classes: int, half_life: float) -> None:
        capacity = rows_within(capacity, dim, _BUDGET, 256)
        self.rows = Memory(
            values=np.zeros((capacity, dim)),
            labels=np.zeros(capacity, np.int32),
            times=np.zeros(capacity, np.int64),
            held=np.zeros(classes, np.int64),
            counts=np.zeros(classes, np.int64),
            tally=np.zeros(5, np.int64),
        )
        self.set_half_life(half_life)

    @property
    def size(self) -> int:
        return int(self.rows.tally[KEPT])

    @property
    def slots(self) -> int:
        return int(self.rows.tally[SLOTS])

    @property
    def values(self) -> Floats:
        return self.rows.values[: self.size]

    @property
    def labels(self) -> Array:
        return self.rows.labels[: self.size]

    def real_values(self) -> Floats | None:
        """The rows that are no stand-ins, unless they are still too few to speak for the stream."""
        real = self.rows.times[: self.size] >= 0
        count = int(np.count_nonzero(real))
        if count == self.size:
            return self.values
        return self.values[real] if count >= min(self.size - count, _ENOUGH) else None

    def set_half_life(self, half_life: float) -> None:
        tally = self.rows.tally
        tally[HORIZON] = max(round(half_life / math.log(2)), _FEWEST)
        tally[SLOTS] = min(len(self.rows.values), tally[HORIZON])
        self._keep(spread_over(self.size, self.slots))

    def start_with(self, values: Floats, labels: Array) -> None:
        """Start from rows that stand in for samples. They count as the oldest."""
        kept = spread_over(len(values), self.slots)
        self.rows.tally[[KEPT, OFFERED]] = len(kept)
        self.values[:], self.labels[:], self.rows.times[: len(kept)] = values[kept], labels[kept], -1
        self._count()

    def relabel(self, new_index: Integers) -> None:
        self.labels[:] = new_index[self.labels]
        self.rows.counts[:] = merged(self.rows.counts, new_index)
        self._keep(np.flatnonzero(self.labels >= 0))

    def state(self) -> State:
        rows = self.rows
        arrays = {"values": self.values, "labels": self.labels, "times": rows.times[: self.size]}
        return {**arrays, "counts": rows.counts, "offered": int(rows.tally[OFFERED])}

    def restore(self, state: State, classes: int) -> None:
        rows, largest = self.rows, 2 * MAX_MAGNITUDE
        rows.tally[KEPT] = whole(len(state["values"]), "the memory's size", high=self.slots)
        rows.tally[OFFERED] = whole(state["offered"], "the memory's age")
        fill(self.values, state["values"], "the memory", -largest, largest, gaps=True)
        fill(self.labels, state["labels"], "the memory's labels", 0, classes - 1)
        fill(rows.times[: self.size], state["times"], "the memory's times", -1, 2**62)
        fill(rows.counts, state["counts"], "the classes' counts", 0, 2**62 / len(rows.counts))
        self._count()

    def _keep(self, slots: Integers) -> None:
        for array in (self.rows.values, self.rows.labels, self.rows.times):
            array[: len(slots)] = array[slots]
        self.rows.tally[KEPT] = len(slots)
        self._count()

    def _count(self) -> None:
        self.rows.held[:] = np.bincount(self.labels, minlength=len(self.rows.held))
        self.rows.tally[LEARNED] = self.rows.counts.sum()

"""The samples and distances by which a model is judged, calibrated and labelled."""

import numpy as np

from somstream.kernels.draws import HELD_SHARE
from somstream.kernels.jit import read_only, run
from somstream.kernels.watch import MEASURED, RECENT, Rings, observe
from somstream.models.reservoir import Reservoir, rows_within
from somstream.models.state import State, fill, whole
from somstream.protocol.arrays import Array, Floats, Integers
from somstream.protocol.limits import MAX_MAGNITUDE

_RECENT_ROWS, _HELD_ROWS, _MEASUREMENTS = 512, 2048, 2048
_VOTES_PER_UNIT = 16
_BUDGET = 2**23  # bytes, for the recent rows and for the held ones
_VOTES_BUDGET = 2**26


class Watch:
    """Keeps the latest rows, a held-out reservoir, a reservoir of labelled rows, and the latest distances."""

    def __init__(self, width: int, units: int, memory: float, seed: int) -> None:
        self._width, self._units, self._memory, self._seed = width, units, memory, seed
        recent = rows_within(_RECENT_ROWS, width, _BUDGET, 64)
        self._rings = Rings(
            np.zeros((recent, width)),
            np.zeros(recent, np.int32),
            np.zeros((_MEASUREMENTS, 2)),
            np.zeros(2, np.int64),
        )
        self.held = Reservoir(rows_within(_HELD_ROWS, width, _BUDGET, 256), width, memory * HELD_SHARE)
        self.labelled = Reservoir(0, width, memory)

    @property
    def measured_count(self) -> int:
        return int(self._rings.counts[MEASURED])

    def recent(self, most: int = _RECENT_ROWS) -> tuple[Floats, Array]:
        """The latest rows and their classes, oldest first."""
        order = _latest(int(self._rings.counts[RECENT]), len(self._rings.recent), most)
        return self._rings.recent[order], self._rings.recent_labels[order]

    def measured(self, most: int = _MEASUREMENTS) -> tuple[Floats, Integers]:
        """The latest samples' distances from before they were learned, and how many features each lacked."""
        distances, missing = self._rings.measured[_latest(self.measured_count, _MEASUREMENTS, most)].T
        return distances, missing.astype(np.int64)

    def expect_votes(self) -> None:
        """Make room for labelled rows, which most maps never get."""
        if not self.labelled.slots:
            capacity = rows_within(_VOTES_PER_UNIT * max(self._units, 64), self._width, _VOTES_BUDGET, 1024)
            self.labelled = Reservoir(capacity, self._width, self._memory)

    def observe(self, rows: Floats, classes: Array, distances: Floats, seen: int) -> None:
        run(
            observe,
            self._rings,
            self.held.rows,
            self.labelled.rows,
            read_only(rows),
            classes,
            distances,
            self._seed,
            seen,
        )

    def set_memory(self, half_life: float) -> None:
        self._memory = half_life
        self.held.set_half_life(half_life * HELD_SHARE)
        self.labelled.set_half_life(half_life)

    def relabel(self, new_index: Integers) -> None:
        self.labelled.relabel(new_index)
        for classes in (self.held.labels, self._rings.recent_labels[: self._rings.counts[RECENT]]):
            classes[:] = np.append(new_index, -1)[classes]

    def state(self) -> State:
        recent, measured = self._rings.counts.tolist()
        return {
            "counts": [recent, measured],
            "recent": self._rings.recent[:recent],
            "recent_labels": self._rings.recent_labels[:recent],
            "measured": self._rings.measured[:measured],
            "held": self.held.state(),
            "labelled": self.labelled.state() if self.labelled.slots else None,
        }

    def restore(self, state: State, classes: int) -> None:
        rings, largest = self._rings, 2 * MAX_MAGNITUDE
        recent, measured = rings.counts[:] = [whole(count, "a count of rows") for count in state["counts"]]
        fill(rings.recent[:recent], state["recent"], "the recent rows", -largest, largest, gaps=True)
        fill(rings.recent_labels[:recent], state["recent_labels"], "the recent labels", -1, classes - 1)
        fill(rings.measured[:measured], state["measured"], "the recent distances", 0)
        self.held.restore(state["held"], classes)
        if state["labelled"] is not None:
            self.expect_votes()
            self.labelled.restore(state["labelled"], classes)


def _latest(count: int, size: int, most: int) -> Integers:
    """The places of the latest entries in a ring of `size` that has had `count`."""
    return np.arange(count - min(count, size, most), count) % size

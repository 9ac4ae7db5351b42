"""Fitting a map to remembered rows, in batches whose neighborhood narrows."""

import math
from typing import NamedTuple

import numpy as np

from somstream.kernels.neighborhood import Grid
from somstream.kernels.som.auto import Step
from somstream.kernels.som.cells import USUAL
from somstream.kernels.vectors.tiles import PADDING, TILE, from_tiles, to_tiles
from somstream.models.scaling import Frame
from somstream.models.som.batch_map import NO_POOL, BatchMap
from somstream.models.state import State, fill, whole
from somstream.protocol.arrays import Floats
from somstream.protocol.lattice import Lattice

FADING = 1.2
"""Under the final neighborhood. More gives more order, and more error."""
_WIDEST, _NARROWEST = 0.22, 0.6  # while ordering: as a share of the longest side, and in steps
_MIN_ORDERING_BATCHES = 6
_ORDERING_ROWS = 0.5, 2.0  # for each unit, in the first batch and in the last
_MIN_FIT_ROWS = 12  # for each unit, if there are as many
_MARGIN = 12.0  # for a jump. It is wide, since a batch has few rows from which to tell a unit's utility.
_POOL_SHARE = 0.9  # that a batch is meant to fill
_CHANCE_GAIN = 0.3  # of a unit's rows. A map that keeps its order is not rearranged for less.


class _Fit(NamedTuple):
    """One batch under the final neighborhood."""

    share: float
    """Of the remembered rows."""
    overshoot: float
    jumps: bool
    reorders: bool


class Plan(NamedTuple):
    narrowing: float
    """By what factor the neighborhood narrows from batch to batch, or 0 to keep the map's order."""
    fits: tuple[_Fit, ...]


_JUMP, _JUMP_AND_REORDER = _Fit(0.5, 1.5, True, False), _Fit(0.5, 1.5, True, True)
_THOROUGH = _JUMP_AND_REORDER, _JUMP, _JUMP_AND_REORDER, _Fit(1, 1.7, False, True), _Fit(1, 1.2, False, True)
QUICK_FIT = Plan(0.0, (_Fit(1, 1.3, True, True),))
QUICK_ORDER = Plan(1.25, (_JUMP, _JUMP, _Fit(0.5, 1.2, True, True)))
THOROUGH_FIT = Plan(0.0, _THOROUGH)
THOROUGH_ORDER = Plan(1.14, _THOROUGH)


def _ordering(lattice: Lattice, grid: Grid, sigma: float, plan: Plan, rows: int) -> list[tuple[int, Step]]:
    """Small batches under a wide neighborhood, whose pull does not fade. They unfold the map."""
    factor = 2 if grid.bubble else 1  # A bubble's radius reaches about half as far.
    end = max(_NARROWEST * factor, sigma)
    start = max(_WIDEST * max(lattice.shape) * factor, end)
    count = max(math.ceil(math.log(start / end, plan.narrowing)), _MIN_ORDERING_BATCHES)
    (fewest, most), limit, batches = _ORDERING_ROWS, max(rows // 4, min(rows, 64)), []
    for done in (number / (count - 1) for number in range(count)):
        size = min(int(max(grid.units, 128) * fewest * (most / fewest) ** done), limit)
        batches.append((size, Step(start * (end / start) ** done, math.inf, 1.0, 0.0, math.inf, 1.0)))
    return batches


class Annealing:
    """A plan, carried out on a number of `rows`. It can be done a few rows at a time."""

    def __init__(
        self, weights: Floats, lattice: Lattice, grid: Grid, sigma: float, plan: Plan, rows: int, usual: float
    ) -> None:
        """`usual` is a guess at the rows' mean squared distance."""
        tiles = to_tiles(weights)
        self.map, self.plan, self._rows = BatchMap(tiles, lattice, grid, len(tiles) * TILE), plan, rows
        self.map.arrays.totals[USUAL] = usual
        self._batches = _ordering(lattice, grid, sigma, plan, rows) if plan.narrowing else []
        least_gain = 0.0 if plan.narrowing else _CHANCE_GAIN * rows / grid.units
        for number, fit in enumerate(plan.fits, 1):
            gain = least_gain if fit.reorders else math.inf
            memory = math.inf if number == len(plan.fits) else 1.0  # The live map goes on from the last.
            step = Step(sigma, FADING, fit.overshoot, _MARGIN * fit.jumps, gain, memory)
            self._batches.append(
                (max(math.ceil(rows * fit.share), min(rows, _MIN_FIT_ROWS * grid.units)), step)
            )
        self.searches, self._done = sum(size for size, _ in self._batches), 0

    def advance(self, searches: int, rows: Floats, frame: Frame) -> bool:
        """Take up to this many more rows. Is it finished?"""
        som, stop, end = self.map, self._done + searches, 0
        for size, step in self._batches:
            end += size
            if (count := min(end, stop) - self._done) <= 0:
                continue
            spacing = NO_POOL if step.least_gain < math.inf else math.inf
            if step.margin:
                spacing = size * som.usual / (_POOL_SHARE * som.pool_rows) + 1 / NO_POOL
            if self._done == end - size and spacing < math.inf:
                som.arrays.partners[:, 1] = 0
            som.take(rows, frame, self._done, count, spacing)
            self._done += count
            if self._done == end:
                som.learn_batch(frame, step)
        return self._done == self.searches

    def state(self) -> State:
        weights = from_tiles(self.map.arrays.tiles, self.map.grid.units).astype(np.float32)
        place = {"rows": self._rows, "orders": bool(self.plan.narrowing), "done": self._done}
        return {"weights": weights, "map": self.map.state(), **place}

    def restore(self, state: State) -> None:
        """In one that was made for the state's `rows` and plan."""
        tiles = self.map.arrays.tiles
        weights = np.empty((self.map.grid.units, tiles.shape[1]), np.float32)
        fill(weights, state["weights"], "the annealed weights", -PADDING, PADDING)
        tiles[:] = to_tiles(weights)
        self._done = whole(state["done"], "the place in the annealing", high=self.searches - 1)
        self.map.restore(state["map"])

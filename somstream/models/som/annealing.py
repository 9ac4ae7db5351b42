"""Fitting a map to remembered rows, in batches whose neighborhood narrows."""

import math
from typing import NamedTuple

import numpy as np

from somstream.kernels.neighborhood import Grid
from somstream.kernels.search.nearest import NearestUnit
from somstream.kernels.som.auto import Step
from somstream.kernels.som.cells import USUAL
from somstream.kernels.vectors.tiles import PADDING, TILE, from_tiles, to_tiles
from somstream.models.scaling import Frame
from somstream.models.som.batch_map import ALL_POOLED, MOVES_ONLY, NO_POOL, BatchMap
from somstream.models.state import State, fill, whole
from somstream.protocol.arrays import Array, Floats
from somstream.protocol.lattice import Lattice

FADING = 1.3
"""Under the final neighborhood. More gives more order, and more error."""
_WIDEST, _NARROWEST = 0.22, 0.6  # while ordering: as a share of the longest side, and in steps
_MIN_ORDERING_BATCHES = 6
_ORDERING_ROWS = 0.5, 2.0  # for each unit, in the first batch and in the last
_MIN_FIT_ROWS = 12  # for each unit, if there are as many
_MARGIN = 12.0  # for a jump. It is wide, since a batch has few rows from which to tell a unit's utility.
_UNKNOWN = 9.0  # usual squared distances from every unit, beyond which a state is unknown to a map
_MOST_COPIES = 8  # of a unit, that stand for its rows
_POOL_SHARE = 0.9  # that a batch is meant to fill
_CHANCE_GAIN = 0.3  # of a unit's rows. A map that keeps its order is not rearranged for less.


class _Fit(NamedTuple):
    """One batch under the final neighborhood."""

    share: float
    """Of the remembered rows."""
    overshoot: float
    jumps: bool = True
    reorders: bool = True


class Plan(NamedTuple):
    narrowing: float
    """By what factor the neighborhood narrows from batch to batch, or 0 to keep the map's order."""
    fits: tuple[_Fit, ...]


_HALF, _HALF_AS_PLACED = _Fit(share=0.5, overshoot=1.5), _Fit(share=0.5, overshoot=1.5, reorders=False)
_SETTLING = _Fit(share=1, overshoot=1.7, jumps=False), _Fit(share=1, overshoot=1.2, jumps=False)
_THOROUGH = _HALF, _HALF_AS_PLACED, _HALF, *_SETTLING
QUICK_FIT = Plan(0.0, (_Fit(share=1, overshoot=1.3),))
QUICK_ORDER = Plan(1.25, (_HALF_AS_PLACED, _HALF_AS_PLACED, _Fit(share=0.5, overshoot=1.2)))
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
        batches.append((size, Step(start * (end / start) ** done, fading=math.inf)))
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
            step = Step(sigma, FADING, fit.overshoot, _MARGIN if fit.jumps else 0.0, gain, memory)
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
            spacing = NO_POOL if step.least_gain < math.inf else MOVES_ONLY
            if step.margin:
                spacing = size * som.usual / (_POOL_SHARE * som.pool_rows) + ALL_POOLED
            if self._done == end - size and spacing != MOVES_ONLY:
                som.arrays.partners[:, 1] = 0
            som.take(rows, frame, self._done, count, spacing)
            self._done += count
            if self._done == end:
                som.learn_batch(frame, step)
        return self._done == self.searches

    def keep_rare_states(self, weights: Floats, standing: Array, frame: Frame) -> None:
        """Once it is finished, give units to the states that another map knows, and the rows did not show.

        A state that is new or rare may have no row in a reservoir. `weights` are in the frame.
        """
        som, count = self.map, len(weights)
        distances, usual = np.empty(count), som.usual
        nearest = NearestUnit(from_tiles(som.arrays.tiles, count), np.ones(weights.shape[1]))
        nearest.search(weights, np.empty(count, np.int64), distances, np.empty(count))
        copies = np.minimum(standing[:count], _MOST_COPIES).astype(int) * (distances**2 > _UNKNOWN * usual)
        if copies.any():
            order = np.argsort(-distances, kind="stable")
            rows = frame.from_frame(weights[np.repeat(order, copies[order])[: som.pool_rows]])
            som.take(rows, frame, 0, len(rows), ALL_POOLED)
            som.learn_batch(frame, Step(0.0, FADING, margin=1.0, memory=math.inf))
            som.arrays.totals[USUAL] = usual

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

"""A map that learns in batches, with the arrays that its kernels need."""

import math
from functools import cached_property
from typing import Self

import numpy as np

from somstream.kernels.jit import run
from somstream.kernels.neighborhood import Grid
from somstream.kernels.som.auto import Scratch, Step, learn_batch, take_remembered
from somstream.kernels.som.cells import (
    ERROR,
    FAR_RUN,
    JUMPS,
    MASS,
    PARTNERS,
    POOLED,
    ROWS,
    SQUARES,
    STANDING,
    TOTALS,
    USUAL,
    WINNER,
    Map,
)
from somstream.kernels.som.order import Places
from somstream.kernels.som.rough import Rough, new_rough, rough_bytes
from somstream.kernels.vectors.lanes import aligned, round_up
from somstream.kernels.vectors.rows import STRIDE, new_row
from somstream.kernels.vectors.tiles import PADDING, TILE, from_tiles, to_tiles
from somstream.models.features.growth import Widening
from somstream.models.scaling import Frame
from somstream.models.state import State, fill, require
from somstream.protocol.arrays import Array, Floats
from somstream.protocol.lattice import Lattice

MOVES_ONLY, NO_POOL, ALL_POOLED = math.inf, 1e300, 1e-300
"""Spacings for `take`: count nothing for jumps or order; set no row aside; set every row aside."""
_GOLDEN = (3 - math.sqrt(5)) / 2  # Steps of this share of a circle cover it most evenly.
_LARGEST = 1e38


class BatchMap:
    """It learns in the `tiles` that it is given."""

    def __init__(self, tiles: Array, lattice: Lattice, grid: Grid, pool_rows: int) -> None:
        units, lanes, dim = grid.units, len(tiles) * TILE, tiles.shape[1]
        self.grid, self.pool_rows, self.row = grid, pool_rows, new_row(dim)
        self.arrays = Map(
            tiles=tiles,
            cells=aligned((4, lanes), np.float32),
            sums=aligned((units, 2, len(self.row)), np.float32),
            partners=aligned((units, 2, PARTNERS), np.int32),
            pool=aligned((pool_rows // TILE, dim, TILE), np.float32),
            pooled=aligned((3, pool_rows), np.float32),
            totals=np.zeros(TOTALS),
        )
        numbers = np.arange(units + 1, dtype=np.int32)
        self.arrays.partners[:, 0] = numbers[:units, None]  # which is no other's number
        pulls, costs = aligned(tiles.size + lanes, np.float32), aligned(pool_rows, np.float32)
        self._scratch = Scratch(self.row, pulls, costs, Places(lattice.neighbors, numbers, numbers.copy()))

    @cached_property
    def _rough(self) -> Rough:
        return new_rough(self.arrays.tiles)

    @staticmethod
    def full_bytes(units: int, dim: int, pool_rows: int) -> int:
        lanes, padded = round_up(units, TILE), round_up(dim, STRIDE)
        return 4 * (lanes * (2 * dim + 2 * padded + 2 * PARTNERS + 7) + pool_rows * (dim + 4)) + rough_bytes(
            lanes, dim
        )

    @property
    def batch_rows(self) -> int:
        return int(self.arrays.totals[ROWS])

    @property
    def jumps(self) -> float:
        return float(self.arrays.totals[JUMPS])

    @jumps.setter
    def jumps(self, count: float) -> None:
        self.arrays.totals[JUMPS] = count

    @property
    def usual(self) -> float:
        """The mean squared distance in the last batch."""
        return float(self.arrays.totals[USUAL])

    def take(self, rows: Floats, frame: Frame, first: int, count: int, spacing: float) -> None:
        """Add `count` rows to the batch, from number `first` of an endless order that covers them evenly."""
        step = int(len(rows) * _GOLDEN)
        while math.gcd(step, len(rows)) > 1:
            step += 1
        slots = first * step % len(rows), step, count
        run(take_remembered, self.arrays, frame.table, self._rough, rows, slots, frame.glitch_limit, spacing)

    def learn_batch(self, frame: Frame, step: Step) -> None:
        run(learn_batch, self.arrays, self.grid, self._scratch, frame.glitch_limit, step)

    def arrays_after(self, frame: Frame, step: Step) -> Map:
        """A copy, as `learn_batch` would leave it."""
        copy = Map._make(map(np.ndarray.copy, self.arrays))
        run(learn_batch, copy, self.grid, self._scratch, frame.glitch_limit, step)
        return copy

    def replace_with(self, other: Self, weight: float) -> None:
        """Take over the units of a map whose batch is empty, with `weight` times their standing."""
        own, theirs = self.arrays, other.arrays
        own.tiles[:], own.cells[:], own.partners[:] = theirs.tiles, theirs.cells, theirs.partners
        own.cells[STANDING] *= weight
        jumps = self.jumps
        own.sums[:] = own.pooled[:] = own.totals[:] = 0
        self.jumps = jumps

    def stand_for(self, rows: Floats, frame: Frame) -> None:
        """Go on as if the units had been learned from these rows."""
        self.take(rows, frame, 0, len(rows), NO_POOL)
        cells, totals = self.arrays.cells, self.arrays.totals
        cells[STANDING], totals[USUAL] = cells[MASS], totals[ERROR] / len(rows)
        self.arrays.sums[:] = cells[[MASS, SQUARES]] = totals[[ROWS, FAR_RUN, ERROR]] = 0

    def state(self) -> State:
        """All but the units."""
        tiles, cells, sums, partners, pool, pooled, totals = self.arrays
        return {
            "cells": cells[:, : len(sums)],
            "sums": sums[..., : tiles.shape[1]],
            "partners": partners,
            "pool": from_tiles(pool, int(totals[POOLED])).astype(np.float32),
            "pooled": pooled,
            "totals": totals,
        }

    @staticmethod
    def widened(state: State, widening: Widening) -> State:
        return state | {name: widening.padded(state[name], 0) for name in ("sums", "pool")}

    def restore(self, state: State) -> None:
        tiles, cells, sums, partners, pool, pooled, totals = self.arrays
        fill(cells[:, : len(sums)], state["cells"], "a map's cells", 0, _LARGEST)
        require(cells[[MASS, STANDING]].max() < 1e15, "the weight of a map's cells")
        fill(sums[..., : tiles.shape[1]], state["sums"], "a map's sums", -_LARGEST, _LARGEST)
        fill(partners, state["partners"], "a map's partners", 0)
        fill(pooled, state["pooled"], "a map's pool", 0, np.inf)
        fill(totals, state["totals"], "a map's totals", 0)
        require(max(partners[:, 0].max(), pooled[WINNER].max()) < len(sums), "a unit's number")
        require(totals[POOLED] <= self.pool_rows, "the size of a map's pool")
        rows = np.zeros((self.pool_rows, tiles.shape[1]), np.float32)
        fill(rows[: int(totals[POOLED])], state["pool"], "a map's pool", -PADDING, PADDING)
        pool[:] = to_tiles(rows)

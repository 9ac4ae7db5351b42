"""A map that learns in batches: rows are added to their winners' cells, and then all the units move."""

from typing import NamedTuple

import numpy as np

from somstream.kernels.jit import Array, inline
from somstream.kernels.neighborhood import Grid, band_of, influence, reach_of, squared_distances_from
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.lanes import WIDTH, bits, item, load, put, store
from somstream.kernels.vectors.rows import STRIDE
from somstream.kernels.vectors.tiles import FARTHEST, TILE, place_of

PARTNERS = 16
MASS, SQUARES, STANDING, UTILITY = range(4)
"""The rows of `Map.cells`. A batch fills the first two: the weight of the rows in a unit's cell, and of their
squared distances. The others last: the weight of the rows that it has moved for before, and how much the
summed distance would rise without it."""
DISTANCE, WEIGHT, WINNER = range(3)
"""The rows of `Map.pooled`: a row's distance, how many rows it stands for, and its nearest unit."""
ROWS, SURPRISES, ERROR, POOLED, CREDIT, FAR_RUN, USUAL, JUMPS, TOTALS = range(9)
"""The places in `Map.totals`: the batch's rows, those far beyond the usual, and the squared distances of all
but glitches; the rows in the pool, and the share of the next that is earned; how many rows in a row were
beyond the glitch limit; the last batch's mean squared distance; and a count of jumps."""

_CUTOFF = 4.5  # a neighbor that would move a hundredth as far as the winner stays
HIGHEST_KEY = 2**31 - 1
_TINY = 1e-30


class Map(NamedTuple):
    """The units and their batch. Values are float32, in the frame."""

    tiles: Array
    cells: Array
    """[4, unit]"""
    sums: Array
    """[unit, 2, feature]: the weighted sum of the values in its cell, and the weight of those present."""
    partners: Array
    """[unit, 2, PARTNERS]: int32. Units that were with it the two nearest to a row, and for how many rows."""
    pool: Array
    """Tiles of rows that are set aside, as places for a unit to jump to."""
    pooled: Array
    """[3, row of the pool]"""
    totals: Array


class Nearest(NamedTuple):
    winner: int
    second: int
    squared: float
    second_squared: float


@inline
def key_mask(lanes_in_all: int) -> int:
    """The low bits that hold any unit's number."""
    mask = TILE - 1
    while mask < lanes_in_all - 1:
        mask += mask + 1
    return mask


@inline
def from_keys(best: int, other: int, mask: int) -> Nearest:
    squared = lanes.reinterpret(np.int32(best & ~mask), np.float32)
    return Nearest(best & mask, other & mask, squared, lanes.reinterpret(np.int32(other & ~mask), np.float32))


@inline
def two_nearest(tiles: Array, row: Array) -> Nearest:
    """Positive floats keep their order as integers, so a key is a distance with its unit in the last bits."""
    (count, dim, _), mask = tiles.shape, key_mask(len(tiles) * TILE)
    numbers = lanes.lane_numbers(TILE)
    lowest = second = lanes.splat(HIGHEST_KEY, np.int32, TILE)
    for tile in range(count):
        sums = lanes.splat(0, np.float32, TILE)
        for feature in range(dim):
            lanes.as_written()
            value = item(row, feature)
            if value == value:
                difference = value - load(tiles, (tile * dim + feature) * TILE, TILE)
                sums = lanes.fma(difference, difference, sums)
        keys = lanes.reinterpret(sums, np.int32) & ~mask | numbers
        second = lanes.minimum(lanes.maximum(keys, lowest), second)
        lowest, numbers = lanes.minimum(keys, lowest), numbers + TILE
    best = lanes.least(lowest)
    return from_keys(best, lanes.least(lanes.where(lowest == best, second, lowest)), mask)


@inline
def add_to(cells: Array, kind: int, unit: int, amount: float) -> None:
    at = kind * cells.shape[1] + unit
    put(cells, at, item(cells, at) + amount)


@inline
def add_to_cell(som: Map, row: Array, nearest: Nearest, limit: float) -> None:
    """A row beyond the glitch `limit` weighs less the farther it is, so that it moves next to nothing."""
    sums, unit, squared, weight = som.sums, nearest.winner, float(nearest.squared), 1.0
    if squared > limit * limit:
        weight, squared = limit * limit / squared, limit * limit
    add_to(som.cells, MASS, unit, weight)
    add_to(som.cells, SQUARES, unit, weight * squared)
    for first in range(0, len(row), STRIDE):
        lanes.as_written()
        values, at = load(row, first, STRIDE), 2 * unit * len(row) + first
        weights = lanes.where(values == values, lanes.splat(weight, np.float32, STRIDE), 0)
        store(sums, at, load(sums, at, STRIDE) + lanes.where(values == values, values * weights, 0))
        store(sums, at + len(row), load(sums, at + len(row), STRIDE) + weights)


@inline
def clear(array: Array, start: int, stop: int) -> None:
    """Of whole strides of float32 values."""
    for at in range(start, stop, STRIDE):
        lanes.as_written()
        store(array, at, lanes.splat(0, np.float32, STRIDE))


@inline
def _take_mean(som: Map, unit: int, mean: Array) -> None:
    """Of a cell, which is then empty. Where none of its rows has a value, it is the unit's own."""
    sums, start, size = som.sums, 2 * unit * len(mean), len(mean)
    for at in range(0, size, STRIDE):
        lanes.as_written()
        store(mean, at, load(sums, start + at, STRIDE) / load(sums, start + size + at, STRIDE))
    clear(sums, start, start + 2 * size)
    for feature in range(som.tiles.shape[1]):
        if not abs(item(mean, feature)) < np.inf:
            put(mean, feature, item(som.tiles, place_of(som.tiles, unit) + feature * TILE))


@inline
def _add_pull(
    som: Map, grid: Grid, unit: int, sigma: float, fading: float, mean: Array, pulls: Array
) -> None:
    """Of a cell on the units around it. `pulls` has tiles of summed steps, and then their weights."""
    tiles, dim, mass = som.tiles, som.tiles.shape[1], som.cells[MASS, unit]
    spread, reach = fading * som.cells[SQUARES, unit] / mass + _TINY, reach_of(grid, sigma, _CUTOFF)
    start, stop = band_of(grid, unit, reach)
    for first in range(start, stop, WIDTH):
        lanes.as_written()
        gaps = squared_distances_from(grid, unit, first)
        if not bits(gaps <= reach):
            continue
        squared, place = lanes.splat(0, np.float32, WIDTH), place_of(tiles, first)
        shares = influence(grid, gaps, sigma, reach) * mass
        if fading < np.inf:
            for feature in range(dim):
                lanes.as_written()
                apart = item(mean, feature) - load(tiles, place + feature * TILE, WIDTH)
                squared = lanes.fma(apart, apart, squared)
            shares = lanes.where(gaps == 0, shares, shares * lanes.minimum(spread / squared, 1))
        store(pulls, tiles.size + first, load(pulls, tiles.size + first, WIDTH) + shares)
        for feature in range(dim):
            lanes.as_written()
            at = place + feature * TILE
            apart = item(mean, feature) - load(tiles, at, WIDTH)
            store(pulls, at, lanes.fma(shares, apart, load(pulls, at, WIDTH)))


@inline
def move_units(
    som: Map, grid: Grid, sigma: float, fading: float, overshoot: float, mean: Array, pulls: Array
) -> None:
    """Move each unit to the weighted mean of its own cell, its neighbors' cells and where it stands.

    A cell pulls less on a unit whose squared distance is over `fading` times that of the cell's own rows, so
    that none is held between two clusters. A unit with no standing goes `overshoot` times the way, which
    takes fewer batches to converge.
    """
    tiles, cells, lanes_in_all = som.tiles, som.cells, som.cells.shape[1]
    clear(pulls, 0, len(pulls))
    for unit in range(grid.units):
        if item(cells, MASS * lanes_in_all + unit) > _TINY:
            _take_mean(som, unit, mean)
            _add_pull(som, grid, unit, sigma, fading, mean, pulls)
    for first in range(0, grid.units, WIDTH):
        lanes.as_written()
        standing = load(cells, STANDING * lanes_in_all + first, WIDTH)
        pulled = load(pulls, tiles.size + first, WIDTH)
        total = standing + pulled
        rates = lanes.where(standing > 0, lanes.splat(1, np.float32, WIDTH), overshoot) / (total + 1e-6)
        for feature in range(tiles.shape[1]):
            lanes.as_written()
            at = place_of(tiles, first) + feature * TILE
            old = load(tiles, at, WIDTH)
            new = lanes.clamp(lanes.fma(rates, load(pulls, at, WIDTH), old), FARTHEST)
            store(tiles, at, lanes.where(pulled > 0, lanes.where(new == new, new, old), old))
        store(cells, STANDING * lanes_in_all + first, total)
    clear(cells, MASS * lanes_in_all, (SQUARES + 1) * lanes_in_all)

"""A float32 codebook laid out as [tile, feature, unit], so that one lane is one unit.

A tile is TILE consecutive units. A search then needs no sum across lanes, and is the same on every CPU.
"""

import numpy as np

from somstream.kernels.jit import Array, inline
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.lanes import WIDTH, Vector, aligned, item, load, round_up, store

TILE = 64
FARTHEST = 1e17
"""Samples and units are clamped to this, so that no difference overflows."""
PADDING = 3e18
"""The weight that fills up the last tile: farther from any sample than any unit can be."""


def to_tiles(rows: Array) -> Array:
    """Lay out [unit, feature] values as tiles."""
    units, dim = rows.shape
    padded = np.full((round_up(units, TILE), dim), PADDING, np.float32)
    padded[:units] = np.clip(rows, -FARTHEST, FARTHEST)
    tiles = aligned((len(padded) // TILE, dim, TILE), np.float32)
    tiles[:] = padded.reshape(-1, TILE, dim).transpose(0, 2, 1)
    return tiles


def from_tiles(tiles: Array, units: int) -> Array:
    """The first `units` as [unit, feature], in float64."""
    return tiles.transpose(0, 2, 1).astype(np.float64, order="C").reshape(-1, tiles.shape[1])[:units]


@inline
def place_of(tiles: Array, unit: int) -> int:
    """The offset of a unit's first feature. The others follow TILE apart."""
    return (unit & -TILE) * tiles.shape[1] + (unit & (TILE - 1))  # type: ignore[no-any-return]


@inline
def measure_tiles(tiles: Array, rows: Array, at: int, squared: Array) -> float:
    """Fill in each unit's squared distance from the row at `at`, but for its NaNs. Return the least."""
    count, dim, _ = tiles.shape
    lowest = lanes.splat(np.inf, np.float32, WIDTH)
    for tile in range(count):
        sums = lanes.splat(0, np.float32, TILE)
        for feature in range(dim):
            value = item(rows, at + feature)
            if value == value:
                difference = value - load(tiles, (tile * dim + feature) * TILE, TILE)
                sums = lanes.fma(difference, difference, sums)
        store(squared, tile * TILE, sums)
        lowest = lanes.minimum(lanes.fold_minimum(sums, WIDTH), lowest)
    return lanes.least(lowest)  # type: ignore[no-any-return]


@inline
def least_of(values: Array, count: int) -> float:
    """The least of the first `count` values, a whole number of tiles."""
    lowest = lanes.splat(np.inf, np.float32, WIDTH)
    for first in range(0, count, TILE):
        lowest = lanes.minimum(lanes.fold_minimum(load(values, first, TILE), WIDTH), lowest)
    return lanes.least(lowest)  # type: ignore[no-any-return]


@inline
def index_of(values: Array, at: int, count: int, value: float) -> int:
    """The first place of `value` among the `count` values from `at`, a whole number of tiles; or else 0."""
    for first in range(0, count, TILE):
        found = lanes.bits(load(values, at + first, TILE) == value)
        if found:
            return first + lanes.lowest_bit(found)  # type: ignore[no-any-return]
    return 0


@inline
def pull_units(tiles: Array, first: int, row: Array, shares: Vector) -> None:
    """Move the WIDTH units from `first` their `shares` of the way to `row`, but for its NaNs."""
    start = place_of(tiles, first)
    for feature in range(tiles.shape[1]):
        value = item(row, feature)
        if value == value:
            weights = load(tiles, start + feature * TILE, WIDTH)
            store(tiles, start + feature * TILE, lanes.fma(shares, value - weights, weights))

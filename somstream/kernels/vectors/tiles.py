"""A float32 codebook laid out as [tile, feature, unit], so that one lane is one unit.

A tile is TILE consecutive units. A search then needs no sum across lanes, and is the same on every CPU.
"""

from typing import Any

import numpy as np

from somstream.kernels.jit import Array, inline
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.lanes import WIDTH, Vector, aligned, item, load, round_up, store

TILE = 64
FARTHEST = 1e17
"""Samples and units are clamped to this, so that no difference overflows."""
PADDING = 3e18
"""The weight that fills up the last tile: farther from any sample than any unit can be."""
_INFINITY: Any = np.float32(np.inf)
_MIN_RUN = 8  # features between two looks at whether a tile can be left
_MIN_SKIPPING = 32  # features; with fewer, the mispredicted branches cost more than they save


def clamped(values: Array, limit: float) -> Array:
    """Within -limit..limit. It takes half the time of `np.clip` on a small array."""
    return np.asarray(np.minimum(np.maximum(values, -limit), limit))


def to_tiles(rows: Array) -> Array:
    """Lay out [unit, feature] values as tiles."""
    units, dim = rows.shape
    padded = np.empty((round_up(units, TILE), dim), np.float32)
    padded[:units], padded[units:] = clamped(rows, FARTHEST), PADDING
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
def _add_squares(
    sums: Vector, tiles: Array, tile: int, rows: Array, at: int, start: int, stop: int
) -> Vector:
    """Add a tile's squared differences from the row at `at`, from feature `start`, but for its NaNs."""
    for feature in range(start, stop):
        value = item(rows, at + feature)
        if value == value:
            difference = value - load(tiles, (tile * tiles.shape[1] + feature) * TILE, TILE)
            sums = lanes.fma(difference, difference, sums)
    return sums


@inline
def _measure_features(tiles: Array, rows: Array, at: int, features: int, squared: Array) -> float:
    lowest = lanes.splat(np.inf, np.float32, WIDTH)
    for tile in range(len(tiles)):
        sums = _add_squares(lanes.splat(0, np.float32, TILE), tiles, tile, rows, at, 0, features)
        store(squared, tile * TILE, sums)
        lowest = lanes.minimum(lanes.fold_minimum(sums, WIDTH), lowest)
    return lanes.least(lowest)  # type: ignore[no-any-return]


@inline
def measure_tiles(tiles: Array, rows: Array, at: int, squared: Array) -> float:
    """Fill in each unit's squared distance from the row at `at`, but for its NaNs. Return the least."""
    return _measure_features(tiles, rows, at, tiles.shape[1], squared)


@inline
def measure_nearest(tiles: Array, rows: Array, at: int, squared: Array, may_skip: bool) -> float:
    """Like `measure_tiles`, but with `may_skip` a unit that is not nearest may get too low a value.

    Sums of squares only grow, so a tile is left once all its sums have passed a distance that is complete.
    The first few features tell which tile is likely to have the least, and that one is completed first.
    """
    count, dim, _ = tiles.shape
    run = max(dim >> 4, _MIN_RUN) if may_skip and dim >= _MIN_SKIPPING and count > 1 else dim
    lowest = _measure_features(tiles, rows, at, run, squared)
    if run == dim:
        return lowest
    tile, lowest = index_of(squared, 0, count * TILE, lowest) // TILE, _INFINITY
    for _ in range(count):
        sums, done = load(squared, tile * TILE, TILE), run
        while done < dim and lanes.bits(lanes.fold_minimum(sums, WIDTH) <= lowest):
            sums, done = _add_squares(sums, tiles, tile, rows, at, done, min(done + run, dim)), done + run
        store(squared, tile * TILE, sums)
        lowest = min(lowest, lanes.least(sums))
        tile = tile + 1 if tile + 1 < count else 0
    return lowest  # type: ignore[no-any-return]


@inline
def least_of(values: Array, count: int, at: int = 0) -> float:
    """The least of the `count` values from `at`, a whole number of tiles."""
    lowest = lanes.splat(np.inf, np.float32, WIDTH)
    for first in range(0, count, TILE):
        lowest = lanes.minimum(lanes.fold_minimum(load(values, at + first, TILE), WIDTH), lowest)
    return lanes.least(lowest)  # type: ignore[no-any-return]


@inline
def index_of(values: Array, at: int, count: int, value: float) -> int:
    """The first place of `value` among the `count` values from `at`, a whole number of tiles; or else 0."""
    place = 0
    for first in range(count - TILE, -1, -TILE):  # To stop at the place would be a mispredicted branch.
        lanes.as_written()
        found = lanes.bits(load(values, at + first, TILE) == value)
        place = lanes.choose(found != 0, first + lanes.lowest_bit(found | 1 << 63), place)
    return place


@inline
def pull_units(tiles: Array, first: int, row: Array, shares: Vector) -> None:
    """Move the WIDTH units from `first` their `shares` of the way to `row`, but for its NaNs."""
    start = place_of(tiles, first)
    for feature in range(tiles.shape[1]):
        value = item(row, feature)
        if value == value:
            weights = load(tiles, start + feature * TILE, WIDTH)
            store(tiles, start + feature * TILE, lanes.fma(shares, value - weights, weights))

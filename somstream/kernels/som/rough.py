"""The two nearest units for a block of rows at once, in 16-bit integers. That is near enough to learn from.

One lane is one row. Rows and units are rounded to whole steps from a center, within a ball around it. A row
for which a unit outside the ball might be among the two, or which lacks a value, is left to `two_nearest`.
"""

from typing import Any, NamedTuple

import numpy as np

from somstream.kernels.jit import Array, inline
from somstream.kernels.search.block import BLOCK
from somstream.kernels.som.cells import HIGHEST_KEY, Nearest, from_keys, key_mask
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.integer_dots import add_pair_dots
from somstream.kernels.vectors.lanes import ROUNDER, WIDTH, Vector, aligned, item, load, put, round_up, store
from somstream.kernels.vectors.rows import STRIDE
from somstream.kernels.vectors.tiles import TILE, place_of

RADIUS = 26_000.0
"""Of the ball, in steps. Half of a squared distance within it fits 31 bits, as does that of `_OUTSIDE`."""
_OUTSIDE = 1_600_000_000  # in place of half the squared length of a unit that lies outside


class Rough(NamedTuple):
    """Scratch space."""

    center: Array
    """[2, feature]: float32, in the frame. Its place, and 1 where a feature counts or else 0."""
    units: Array
    """[1 + pair of features, unit]: int32. Half its squared length, and minus its steps, two to an entry."""
    rows: Array
    """[row, feature]: float32, in the frame."""
    steps: Array
    """[pair of features, row]: int32. Then room for one row."""
    per_row: Array
    """[3, row]: float32. Its squared length in steps, and the keys of its two nearest units."""


def new_rough(tiles: Array) -> Rough:
    size = round_up(tiles.shape[1], STRIDE)
    return Rough(
        aligned((2, size), np.float32),
        aligned((1 + (tiles.shape[1] + 1) // 2, len(tiles) * TILE), np.int32),
        aligned((BLOCK, size), np.float32),
        aligned(size // 2 * (BLOCK + 1), np.int32),
        aligned((3, BLOCK), np.float32),
    )


def rough_bytes(lanes_in_all: int, dim: int) -> int:
    return 2 * lanes_in_all * (dim + 3) + 6 * (BLOCK + 2) * (dim + STRIDE + 2)


@inline
def _whole(steps: Vector) -> Vector:
    """Rounded, as float32 and as int32."""
    rounded = (lanes.clamp(steps, RADIUS) + ROUNDER) - ROUNDER
    return rounded, lanes.convert(lanes.where(rounded == rounded, rounded, 0), np.int32)


@inline
def round_units(rough: Rough, tiles: Array, units: int, frame: Array, radius: float) -> None:
    """Into a ball of this `radius` around their mean."""
    dim, all_lanes, gain = tiles.shape[1], rough.units.shape[1], RADIUS / radius
    for feature in range(dim):
        sums = lanes.splat(0, np.float32, WIDTH)
        for first in range(0, units, WIDTH):
            lanes.as_written()
            values = lanes.clamp(load(tiles, place_of(tiles, first) + feature * TILE, WIDTH), 2 * radius)
            sums = sums + lanes.where(lanes.lane_numbers(WIDTH) + first < units, values, 0)
        rough.center[0, feature] = lanes.total(sums) / units
        rough.center[1, feature] = frame[1, feature] == frame[1, feature]
    for first in range(0, all_lanes, WIDTH):
        squares, low = lanes.splat(0, np.float32, WIDTH), lanes.splat(0, np.int32, WIDTH)
        for feature in range(dim):
            lanes.as_written()
            values = load(tiles, place_of(tiles, first) + feature * TILE, WIDTH)
            rounded, steps = _whole((rough.center[0, feature] - values) * (gain * rough.center[1, feature]))
            squares = lanes.fma(rounded, rounded, squares)
            low = low + (steps << 16) if feature & 1 else steps & 0xFFFF
            store(rough.units, (1 + feature // 2) * all_lanes + first, low)
        is_inside, halves = squares < RADIUS * RADIUS, lanes.splat(0, np.int32, WIDTH)
        for at in range(all_lanes + first, rough.units.size, all_lanes):
            lanes.as_written()
            pairs = lanes.where(is_inside, load(rough.units, at, WIDTH), 0)
            store(rough.units, at, pairs)
            halves = add_pair_dots(halves, pairs, pairs)
        store(rough.units, first, lanes.where(is_inside, halves / 2, _OUTSIDE))


@inline
def round_row(rough: Rough, row: int, radius: float) -> bool:
    """Is it complete, and within the ball? If not, its steps are zero."""
    size, squares = rough.rows.shape[1], lanes.splat(0, np.float32, STRIDE)
    spare = size // 2 * BLOCK
    for at in range(0, size, STRIDE):
        lanes.as_written()
        offsets = (load(rough.rows, row * size + at, STRIDE) - load(rough.center, at, STRIDE)) * (
            RADIUS / radius
        )
        rounded, steps = _whole(lanes.where(load(rough.center, size + at, STRIDE) > 0, offsets, 0))
        squares = lanes.fma(rounded, rounded, squares)
        store(rough.steps, spare + at // 2, lanes.convert(steps, np.int16))
    squared = lanes.total(squares)
    put(rough.per_row, row, squared)
    for pair in range(len(rough.units) - 1):
        lanes.as_written()
        put(rough.steps, pair * BLOCK + row, item(rough.steps, spare + pair) * (squared < RADIUS * RADIUS))
    return squared < RADIUS * RADIUS  # type: ignore[no-any-return]


@inline
def score_block(rough: Rough, units: int) -> None:
    """Keys are made as in `two_nearest`, from half of each squared distance."""
    table, all_lanes, pairs = rough.units, rough.units.shape[1], len(rough.units) - 1
    own, mask = lanes.splat(0, np.int32, BLOCK), key_mask(all_lanes)
    for pair in range(pairs):
        lanes.as_written()
        own = add_pair_dots(
            own, load(rough.steps, pair * BLOCK, BLOCK), load(rough.steps, pair * BLOCK, BLOCK)
        )
    own = own / 2 + 1  # The 1 makes up for the two halvings, so that no key is negative.
    lowest = second = lanes.splat(HIGHEST_KEY, np.int32, BLOCK)
    for unit in range(0, units, 2):
        a, b = own + item(table, unit), own + item(table, unit + 1)
        for pair in range(pairs):
            lanes.as_written()
            steps, at = load(rough.steps, pair * BLOCK, BLOCK), (1 + pair) * all_lanes + unit
            a = add_pair_dots(a, steps, lanes.splat(item(table, at), np.int32, BLOCK))
            b = add_pair_dots(b, steps, lanes.splat(item(table, at + 1), np.int32, BLOCK))
        a = lanes.reinterpret(lanes.convert(a, np.float32), np.int32) & ~mask | unit
        b = lanes.reinterpret(lanes.convert(b, np.float32), np.int32) & ~mask | unit + 1
        second = lanes.minimum(lanes.maximum(a, lowest), second)
        lowest = lanes.minimum(a, lowest)
        second = lanes.minimum(lanes.maximum(b, lowest), second)
        lowest = lanes.minimum(b, lowest)
    store(rough.per_row, BLOCK, lowest)
    store(rough.per_row, 2 * BLOCK, second)


@inline
def roughly_nearest(rough: Rough, row: int, radius: float) -> tuple[Nearest, bool]:
    """After `score_block`: a row's two nearest units, and whether they can be trusted."""
    best = lanes.reinterpret(item(rough.per_row, BLOCK + row), np.int32)
    other = lanes.reinterpret(item(rough.per_row, 2 * BLOCK + row), np.int32)
    winner, second, half, second_half = from_keys(best, other, key_mask(rough.units.shape[1]))
    factor: Any = np.float32(2 * (radius / RADIUS) ** 2)
    is_sure = np.sqrt(item(rough.per_row, row)) + np.sqrt(2 * second_half) < RADIUS
    return Nearest(winner, second, half * factor, second_half * factor), is_sure

"""What a small map leaves unexplained of a sample: each column's level, and its relation to the others."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from somstream.kernels.jit import Array, inline, kernel
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.lanes import bits, fma, item, load, lowest_bit, splat, store, where
from somstream.kernels.vectors.rows import STRIDE, in_frame, stride_of

UNITS, UNIT_ROOM = 36, 48
"""The search takes them in three vectors of 16."""

MOST_TERM = 10.0
"""That one column adds to a unit's distance."""

_WIDE = 4 * STRIDE


class Scaling(NamedTuple):
    """From readings to standard values."""

    frame: Array
    """[2, column]: the center, and the gain."""
    bounds: Array
    """[3, column]: the least and the greatest standard value, and the least size of one that is not 0."""


class SmallMap(NamedTuple):
    by_column: Array
    """[column, UNIT_ROOM], for the search."""
    by_unit: Array
    """[unit, column]"""
    influence: Array
    """[column]: its weight in the choice of the winner."""
    most_terms: Array
    """[column]"""
    links: Array
    """[column, column]: row k is what column k's level adds to each relation. The diagonal is 1."""


class Explained(NamedTuple):
    """Each is [row, column]."""

    values: Array
    """Standard ones."""
    levels: Array
    """The values, less their winner."""
    relations: Array


@inline
def standardize(scaling: Scaling, x: Array, sample: int, out: Array, start: int) -> None:
    """Write a sample's standard values at offset `start`. Missing ones stay NaN."""
    room = scaling.bounds.shape[1]
    for at in range(0, room, STRIDE):
        values = in_frame(scaling.frame, stride_of(x, sample, at), at)
        size = load(scaling.bounds, 2 * room + at, STRIDE)
        values = where(values > 0, lanes.maximum(size, values), values)
        values = where(values < 0, lanes.minimum(0 - size, values), values)
        values = lanes.maximum(load(scaling.bounds, at, STRIDE), values)
        store(out, start + at, lanes.minimum(load(scaling.bounds, room + at, STRIDE), values))


@inline
def _terms(by_column: Array, at: int, value: float, weight: float, most: float) -> lanes.Vector:
    offsets = load(by_column, at, 16) - value
    return lanes.minimum(offsets * offsets * weight, most)


@inline
def _find_winner(small: SmallMap, values: Array, start: int) -> int:
    """The unit with the least sum of influence * (value - unit)^2, over the values present.

    Each term is capped. Otherwise a sensor that is far off would choose the winner, and put the others off.
    """
    by_column, influence = small.by_column, small.influence
    first = second = splat(0, np.float32, 16)
    third = where(lanes.lane_numbers(16) < UNITS - 32, first, np.inf)
    for column in range(len(by_column)):
        value, weight, at = item(values, start + column), item(influence, column), column * UNIT_ROOM
        if value == value:
            most = item(small.most_terms, column)
            first = first + _terms(by_column, at, value, weight, most)
            second = second + _terms(by_column, at + 16, value, weight, most)
            third = third + _terms(by_column, at + 32, value, weight, most)
    least = lanes.least(lanes.minimum(first, lanes.minimum(second, third)))
    return int(lowest_bit(bits(first == least) | bits(second == least) << 16 | bits(third == least) << 32))


@inline
def find_levels(small: SmallMap, rows: Explained, start: int) -> None:
    room = small.by_unit.shape[1]
    unit = room * _find_winner(small, rows.values, start)
    for at in range(0, room, STRIDE):
        values = load(rows.values, start + at, STRIDE)
        store(rows.levels, start + at, values - load(small.by_unit, unit + at, STRIDE))


@inline
def _add_link(links: Array, column: int, amount: float, relations: Array, start: int) -> None:
    room = links.shape[1]
    for at in range(0, room, STRIDE):
        own = load(links, column * room + at, STRIDE)
        store(relations, start + at, fma(own, amount, load(relations, start + at, STRIDE)))


def _relating(width: int) -> Callable[[Array, Array, Array, int, int, int], None]:
    """Fills in the relations of the columns from `first` to `stop`, `width` at a time."""

    @inline
    def relate_some(links: Array, levels: Array, relations: Array, start: int, first: int, stop: int) -> None:
        columns, room = links.shape
        for at in range(first, stop, width):
            even = odd = splat(0, np.float32, width)
            for column in range(columns):
                level = item(levels, start + column)
                known = splat(level if level == level else np.float32(0), np.float32, width)
                # Two sums in turn, since each addition must wait for the last.
                even, odd = odd, fma(load(links, column * room + at, width), known, even)
            store(relations, start + at, even + odd)

    return relate_some


_relate_wide, _relate_narrow = _relating(_WIDE), _relating(STRIDE)


@inline
def relate(links: Array, levels: Array, relations: Array, start: int) -> None:
    """relations = levels @ links: what the other columns' levels do not predict of each.

    A missing level is given the value that the others predict, so that it puts no blame on them.
    """
    room = links.shape[1]
    wide = room - room % _WIDE
    _relate_wide(links, levels, relations, start, 0, wide)
    _relate_narrow(links, levels, relations, start, wide, room)
    for at in range(0, room, STRIDE):
        own = load(levels, start + at, STRIDE)
        if bits(own == own) != 2**STRIDE - 1:
            _fill_gaps(links, levels, relations, start)
            break


@inline
def _fill_gaps(links: Array, levels: Array, relations: Array, start: int) -> None:
    """Gauss-Seidel sweeps, which bring the relations of the missing columns towards zero."""
    for _ in range(4):
        lanes.as_written()
        for column in range(len(links)):
            if item(levels, start + column) != item(levels, start + column):
                _add_link(links, column, -item(relations, start + column), relations, start)


@kernel
def standardize_rows(scaling: Scaling, x: Array, out: Array) -> None:
    for sample in range(len(x)):
        standardize(scaling, x, sample, out, sample * out.shape[1])


@kernel
def explain_rows(small: SmallMap, rows: Explained) -> None:
    """Fill in the levels, and the relations unless that array is empty."""
    for start in range(0, rows.values.size, rows.values.shape[1]):
        find_levels(small, rows, start)
        if len(rows.relations):
            relate(small.links, rows.levels, rows.relations, start)


@kernel
def fit_small_map(small: SmallMap, rows: Array, neighborhoods: Array, cells: Array) -> None:
    """The batch SOM, from cells that are stretches of time. A step's neighborhood is [unit, unit].

    `cells` is scratch space: [2, unit, column], for the sum and the count of each cell's values.
    """
    units, room = small.by_unit.shape
    for step in range(len(neighborhoods)):
        for at in range(0, cells.size, STRIDE):
            store(cells, at, splat(0, np.float32, STRIDE))
        used = last = 0
        for row in range(len(rows)):
            unit = row * units // len(rows)
            if step:
                unit = _find_winner(small, rows, row * room)
            used, last = used | 1 << unit, unit
            for at in range(0, room, STRIDE):
                values, cell = load(rows, row * room + at, STRIDE), unit * room + at
                store(cells, cell, load(cells, cell, STRIDE) + where(values == values, values, 0))
                counts = load(cells, units * room + cell, STRIDE)
                store(cells, units * room + cell, where(values == values, counts + 1, counts))
        for unit in range(units):
            # In the end, a unit that won nothing copies another: between two states, nothing is normal.
            like = unit if step + 1 < len(neighborhoods) or used >> unit & 1 else last
            for at in range(0, room, STRIDE):
                sums, counts = splat(0, np.float32, STRIDE), splat(1e-12, np.float32, STRIDE)
                for other in range(units):
                    pull = item(neighborhoods, (step * units + like) * units + other)
                    sums = fma(load(cells, other * room + at, STRIDE), pull, sums)
                    counts = fma(load(cells, (units + other) * room + at, STRIDE), pull, counts)
                store(small.by_unit, unit * room + at, sums / counts)
            for column in range(len(small.by_column)):
                lanes.put(
                    small.by_column, column * UNIT_ROOM + unit, item(small.by_unit, unit * room + column)
                )

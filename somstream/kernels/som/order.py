"""Putting units in order by changing their places on the lattice, which costs no quantization error.

Places are first changed on paper, in `Places`. `take_places` then moves the units' data there.
"""

from typing import NamedTuple

import numpy as np

from somstream.kernels.jit import Array, inline
from somstream.kernels.neighborhood import Grid
from somstream.kernels.som.cells import PARTNERS, Map
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.lanes import Vector, bits, item, load, put, store
from somstream.kernels.vectors.rows import STRIDE
from somstream.kernels.vectors.tiles import TILE, place_of

_ROUNDING = 1e-3  # of squared gaps on a hex lattice, which must not settle ties


class Places(NamedTuple):
    adjacent: Array
    """[place, neighbor]: the places that touch it, filled up with the number of units."""
    of_unit: Array
    unit_at: Array
    """Both have one more entry, for the number that fills up `adjacent`."""


@inline
def _count_partner(partners: Array, unit: int, other: int) -> None:
    at = 2 * unit * PARTNERS
    numbers, counts = load(partners, at, PARTNERS), load(partners, at + PARTNERS, PARTNERS)
    found = numbers == other
    if not bits(found):  # It replaces the rarest.
        found = lanes.lane_numbers(PARTNERS) == lanes.lowest_bit(bits(counts == lanes.least(counts)))
        counts = lanes.where(found, 0, counts)
        store(partners, at, lanes.where(found, other, numbers))
    store(partners, at + PARTNERS, lanes.where(found, counts + 1, counts))


@inline
def count_pair(som: Map, winner: int, second: int) -> None:
    """Note that these were a row's two nearest units, and so should be adjacent."""
    if second < len(som.partners):
        _count_partner(som.partners, winner, second)
        _count_partner(som.partners, second, winner)


@inline
def _strongest(som: Map, unit: int, counts: Vector) -> int:
    """The partner with the highest of these counts, the lowest on a tie, or -1 if they are all zero."""
    most, numbers = -lanes.least(0 - counts), load(som.partners, 2 * unit * PARTNERS, PARTNERS)
    return lanes.least(lanes.where(counts == most, numbers, len(som.partners))) if most else -1


@inline
def strongest_partner(som: Map, unit: int) -> int:
    return _strongest(som, unit, load(som.partners, (2 * unit + 1) * PARTNERS, PARTNERS))


@inline
def forget_partners(som: Map, unit: int) -> None:
    partners = som.partners
    for slot in range(2 * unit * PARTNERS, (2 * unit + 1) * PARTNERS):
        lanes.as_written()
        at = 2 * item(partners, slot) * PARTNERS
        counts = load(partners, at + PARTNERS, PARTNERS)
        store(partners, at + PARTNERS, lanes.where(load(partners, at, PARTNERS) == unit, 0, counts))
        put(partners, slot + PARTNERS, 0)


@inline
def _exchange(places: Places, a: int, b: int) -> None:
    """Of the units at two places."""
    first, second = item(places.unit_at, a), item(places.unit_at, b)
    put(places.unit_at, a, second)
    put(places.unit_at, b, first)
    put(places.of_unit, first, b)
    put(places.of_unit, second, a)


@inline
def _squared_gap(grid: Grid, a: int, b: int) -> float:
    squared = 0.0
    for axis in range(len(grid.positions)):
        at = axis * grid.positions.shape[1]
        apart = abs(item(grid.positions, at + a) - item(grid.positions, at + b))
        squared += min(apart, item(grid.periods, axis) - apart) ** 2
    return squared


@inline
def move_beside(places: Places, grid: Grid, unit: int, other: int) -> None:
    """Walk a unit up to another. Each unit on the way moves back one place, and so keeps most neighbors."""
    goal, width = item(places.of_unit, other), places.adjacent.shape[1]
    while True:
        here, step, least = item(places.of_unit, unit), goal, np.inf
        for neighbor in range(here * width, (here + 1) * width):
            lanes.as_written()
            place = item(places.adjacent, neighbor)
            gap = _squared_gap(grid, place, goal) if place < grid.units else np.inf
            if gap < least - _ROUNDING:
                step, least = place, gap
        if goal in (here, step):
            return
        _exchange(places, here, step)


@inline
def _score_at(som: Map, places: Places, unit: int, place: int) -> int:
    """For how many rows the unit would lie beside its partner, if it were at this place."""
    width, at = places.adjacent.shape[1], 2 * unit * PARTNERS
    numbers, counts = load(som.partners, at, PARTNERS), load(som.partners, at + PARTNERS, PARTNERS)
    found = lanes.splat(0, np.int32, PARTNERS)
    for neighbor in range(place * width, (place + 1) * width):
        lanes.as_written()
        other = item(places.unit_at, item(places.adjacent, neighbor))
        # If the two places touch, the unit that is now at `place` will be where this one is.
        other = item(places.unit_at, place) if other == unit else other
        found = lanes.where(numbers == other, counts, found)
    return lanes.total(found)  # type: ignore[no-any-return]


@inline
def improve_order(som: Map, places: Places, least_gain: float) -> None:
    """Try each unit around its strongest partner that is not adjacent, and make the best exchange.

    It must make the two nearest units adjacent for over `least_gain` more rows.
    """
    units, width = places.adjacent.shape
    for unit in range(units):
        here, at = item(places.of_unit, unit), 2 * unit * PARTNERS
        numbers, apart = load(som.partners, at, PARTNERS), load(som.partners, at + PARTNERS, PARTNERS)
        for neighbor in range(here * width, (here + 1) * width):
            lanes.as_written()
            apart = lanes.where(numbers == item(places.unit_at, item(places.adjacent, neighbor)), 0, apart)
        partner = _strongest(som, unit, apart)
        if partner < 0 or lanes.total(apart) <= max(least_gain / 2, 1):
            continue
        own, goal = _score_at(som, places, unit, here), item(places.of_unit, partner)
        best, best_gain = here, least_gain
        for neighbor in range(goal * width, (goal + 1) * width):
            lanes.as_written()
            place = item(places.adjacent, neighbor)
            if place < units:
                other = item(places.unit_at, place)
                gain = _score_at(som, places, unit, place) - own
                if gain > 0:  # Otherwise it is for the other unit to ask for this exchange.
                    gain += _score_at(som, places, other, here) - _score_at(som, places, other, place)
                if gain > best_gain:
                    best, best_gain = place, gain
        _exchange(places, here, best)


@inline
def _swap_values(array: Array, a: int, b: int, count: int, spacing: int) -> None:
    for at in range(0, count * spacing, spacing):
        lanes.as_written()
        value = item(array, a + at)
        put(array, a + at, item(array, b + at))
        put(array, b + at, value)


@inline
def _swap_rows(array: Array, a: int, b: int) -> None:
    size = 2 * array.shape[2]
    for at in range(0, size, STRIDE):
        lanes.as_written()
        values = load(array, a * size + at, STRIDE)
        store(array, a * size + at, load(array, b * size + at, STRIDE))
        store(array, b * size + at, values)


@inline
def take_places(som: Map, places: Places) -> None:
    """Move every unit's data to its place, which is its number from then on."""
    partners, tiles, units = som.partners, som.tiles, len(som.partners)
    for unit in range(units):
        for slot in range(2 * unit * PARTNERS, (2 * unit + 1) * PARTNERS):
            lanes.as_written()
            put(partners, slot, item(places.of_unit, item(partners, slot)))
    for unit in range(units):
        while item(places.of_unit, unit) != unit:
            place = item(places.of_unit, unit)
            _swap_values(tiles, place_of(tiles, unit), place_of(tiles, place), tiles.shape[1], TILE)
            _swap_values(som.cells, unit, place, len(som.cells), som.cells.shape[1])
            _swap_rows(som.sums, unit, place)
            _swap_rows(partners, unit, place)
            _swap_values(places.of_unit, unit, place, 1, 1)
        put(places.unit_at, unit, unit)

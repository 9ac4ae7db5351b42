"""Moving the least useful units to where they save more distance.

A pool holds a sample of a batch's rows, drawn by squared distance, so that a rare state is there too. What a
unit on one of them would save is estimated from the others. A glitch comes alone, and so gains nothing.
"""

import numpy as np

from somstream.kernels.jit import Array, inline
from somstream.kernels.neighborhood import Grid
from somstream.kernels.som.cells import (
    CREDIT,
    DISTANCE,
    FAR_RUN,
    MASS,
    POOLED,
    SQUARES,
    STANDING,
    UTILITY,
    WEIGHT,
    WINNER,
    Map,
    Nearest,
    add_to,
    clear,
)
from somstream.kernels.som.order import Places, forget_partners, move_beside, strongest_partner
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.lanes import WIDTH, Vector, item, load, put, store
from somstream.kernels.vectors.tiles import TILE, place_of

_CHANCE = 0.75  # of the largest saving on one other row, which is put down to chance
_OWN_SHARE = 0.3  # of a row's own distance, since its like may never come again
_LONG_RUN = 16  # rows in a row beyond the glitch limit, which are then no glitches


@inline
def set_aside(som: Map, row: Array, nearest: Nearest, limit: float, spacing: float) -> bool:
    """Perhaps put a row in the pool, which takes one for each `spacing` of squared distance."""
    totals, size = som.totals, som.pooled.shape[1]
    share = min(min(nearest.squared, limit * limit) / spacing, 1.0)
    totals[CREDIT] += share
    if totals[CREDIT] < 1:
        return False
    totals[CREDIT] -= 1
    slot = int(totals[POOLED])
    if slot >= size:
        return False
    totals[POOLED] += 1
    put(som.pooled, DISTANCE * size + slot, np.sqrt(nearest.squared))
    put(som.pooled, WEIGHT * size + slot, 1 / max(share, 1e-6))
    put(som.pooled, WINNER * size + slot, nearest.winner)
    target, source = place_of(som.pool, slot), place_of(som.tiles, nearest.winner)
    for feature in range(som.pool.shape[1]):  # What it lacks is taken from its winner.
        lanes.as_written()
        value, at = item(row, feature), feature * TILE
        put(som.pool, target + at, value if value == value else item(som.tiles, source + at))
    return True


@inline
def _distances_from(pool: Array, slot: int, first: int) -> Vector:
    """Between one row of the pool and the WIDTH rows from `first`."""
    here, there, squared = place_of(pool, slot), place_of(pool, first), lanes.splat(0, np.float32, WIDTH)
    for at in range(0, pool.shape[1] * TILE, TILE):
        lanes.as_written()
        apart = item(pool, here + at) - load(pool, there + at, WIDTH)
        squared = lanes.fma(apart, apart, squared)
    return lanes.square_root(squared)


@inline
def _gain_at(som: Map, slot: int, limit: float) -> float:
    """The distance that a unit on this row of the pool would save. No row's counts beyond `limit`."""
    totals, size, own = som.totals, som.pooled.shape[1], item(som.pooled, slot)
    has_moved_away = totals[FAR_RUN] >= _LONG_RUN
    saved = largest = lanes.splat(0, np.float32, WIDTH)
    for first in range(0, int(totals[POOLED]), WIDTH):
        lanes.as_written()
        before, after = load(som.pooled, first, WIDTH), _distances_from(som.pool, slot, first)
        capped = lanes.minimum(before, limit)
        savings = capped - (after * (capped / before) if has_moved_away else after)
        savings = lanes.maximum(savings * load(som.pooled, WEIGHT * size + first, WIDTH), 0)
        savings = lanes.where(lanes.lane_numbers(WIDTH) + first == slot, 0, savings)
        saved, largest = saved + savings, lanes.maximum(savings, largest)
    gain: float = lanes.total(saved) + _CHANCE * lanes.least(0 - largest)
    return gain + (_OWN_SHARE * own if own < limit else 0.0)


@inline
def _place_of_least(values: Array, at: int, count: int) -> int:
    """Among the `count` values from `at`, the first on a tie."""
    least, numbers = lanes.splat(np.inf, np.float32, WIDTH), lanes.lane_numbers(WIDTH)
    places = lanes.splat(0, np.int32, WIDTH)
    for first in range(0, count, WIDTH):
        lanes.as_written()
        some = lanes.where(numbers + first < count, load(values, at + first, WIDTH), np.inf)
        places, least = lanes.where(some < least, numbers + first, places), lanes.minimum(some, least)
    return lanes.least(lanes.where(least == lanes.least(least), places, count))  # type: ignore[no-any-return]


@inline
def _retire(som: Map, unit: int, gain: float) -> None:
    """Empty a unit for a jump. Neither it nor its strongest partner, which gets its rows, may go next."""
    cells, size, utility = som.cells, 2 * som.sums.shape[2], lanes.splat(0, np.float32, WIDTH)
    for first in range(0, cells.shape[1], WIDTH):
        lanes.as_written()
        utility = utility + load(cells, UTILITY * cells.shape[1] + first, WIDTH)
    heir, mean = strongest_partner(som, unit), lanes.total(utility) / len(som.sums)
    if heir >= 0:
        add_to(cells, UTILITY, heir, cells[UTILITY, unit] + mean)
    forget_partners(som, unit)
    clear(som.sums, unit * size, (unit + 1) * size)
    cells[MASS, unit], cells[SQUARES, unit], cells[UTILITY, unit] = 0, 0, max(gain, mean)


@inline
def _put_on(som: Map, unit: int, slot: int) -> float:
    """Put a unit on a row of the pool. Return for how many rows those stand that it now wins."""
    pooled, size, won = som.pooled, som.pooled.shape[1], lanes.splat(0, np.float32, WIDTH)
    for at in range(0, som.pool.shape[1] * TILE, TILE):
        lanes.as_written()
        put(som.tiles, place_of(som.tiles, unit) + at, item(som.pool, place_of(som.pool, slot) + at))
    for first in range(0, int(som.totals[POOLED]), WIDTH):
        lanes.as_written()
        old, new = load(pooled, first, WIDTH), _distances_from(som.pool, slot, first)
        winners = load(pooled, WINNER * size + first, WIDTH)
        won = won + lanes.where(new < old, load(pooled, WEIGHT * size + first, WIDTH), 0)
        store(pooled, first, lanes.minimum(new, old))
        store(pooled, WINNER * size + first, lanes.where(new < old, unit, winners))
    return lanes.total(won)  # type: ignore[no-any-return]


@inline
def jump(som: Map, places: Places, grid: Grid, costs: Array, limit: float, margin: float) -> int:
    """While the best gain is over `margin` times the least utility, that unit jumps. Return how many did.

    It takes a place on the lattice beside the unit that it relieves. `costs` is room for minus the gains.
    """
    count = unmeasured = int(som.totals[POOLED])
    jumps = 0
    while count:
        # Gains hardly ever rise as units jump, so one is measured again only when it seems the best.
        slot = unmeasured - 1 if unmeasured else _place_of_least(costs, 0, count)
        seemed, gain = item(costs, slot), np.float32(_gain_at(som, slot, limit))
        put(costs, slot, -gain)
        if unmeasured or -gain > seemed:
            unmeasured = max(unmeasured - 1, 0)
            continue
        idle = _place_of_least(som.cells, UTILITY * som.cells.shape[1], grid.units)
        if not gain > margin * som.cells[UTILITY, idle]:
            break
        _retire(som, idle, float(gain))
        move_beside(places, grid, idle, int(som.pooled[WINNER, slot]))
        som.cells[STANDING, idle] = _put_on(som, idle, slot)
        jumps += 1
    return jumps

"""One step of the SOM's `auto` rule: Kohonen's step with a fading pull, then perhaps a jump.

Fading pull. A unit's step is multiplied by (the winner's distance / its own)^2, so that none is
stranded between clusters. The winner's distance is capped, so a glitch moves nothing.

Jump. The least useful unit jumps onto the sample if the winner carries far more than its share of the
error and relieving it is worth the loss, or if the sample is a stray, far from every unit, and
other strays lie beside it or have come in a long run. A glitch comes alone; a rare state comes back.
A unit that has jumped learns fast at first.
"""

from typing import NamedTuple

import numpy as np

from somstream.kernels.jit import Array, inline
from somstream.kernels.neighborhood import Grid, band_of, gaps_from, influence, reach_of
from somstream.kernels.vectors.lanes import WIDTH, bits, item, load, minimum, put, where
from somstream.kernels.vectors.tiles import TILE, index_of, least_of, measure_tiles, place_of, pull_lanes

STRAYS = TILE
NO_JUMP = -1
"""The identity of a row that takes the plain step only, and so leaves next to no mark."""
_CUTOFF = 4.5  # a neighbor that would move a hundredth as far as the winner stays
_CHANCE = 6.0  # typical distances of error beyond its share, which a unit may have by chance
_CURABLE = 2.5  # times a unit's use
_RELIEF = 0.2  # share of a crowded unit's error that a second unit is expected to save
_MEMORY = 32  # of the tallies, in steps for each unit
_STRAY = 4.0  # times the typical distance
_BESIDE = 1 / 3  # of a stray's distance from its winner
_WITNESSES = 2
_LONG_RUN = 16
_JUMPER_RATE, _HOST_RATE = 0.5, 0.1

WEIGHT, ERROR, STEPS, JUMPS, NEXT_STRAY, FAR_RUN = range(6)
"""The places in `Map.totals`. Tallies fade by counting each new step with a growing weight."""


class Map(NamedTuple):
    tiles: Array
    error: Array
    """[unit]: the distance that it is blamed for."""
    use: Array
    """[unit]: the distance that would be added without it."""
    heat: Array
    """[unit]: the least rate at which it learns when it wins."""
    strays: Array
    """One tile of the latest strays."""
    stray_ids: Array
    stray_weights: Array
    totals: Array
    crowded: float
    """How many times the mean error a unit may carry."""


@inline
def _fade(chart: Map, units: int) -> float:
    """Age the tallies by one step, and return its weight."""
    totals = chart.totals
    totals[WEIGHT] *= 1 + 1 / (_MEMORY * units)
    if totals[WEIGHT] > 2:
        for unit in range(units):
            chart.error[unit] /= 2
            chart.use[unit] /= 2
        for stray in range(STRAYS):
            chart.stray_weights[stray] /= 2
        for place in (WEIGHT, ERROR, STEPS):
            totals[place] /= 2
    return totals[WEIGHT]  # type: ignore[no-any-return]


@inline
def _set_unit(tiles: Array, unit: int, row: Array, fallback: Array, other: int) -> None:
    """Put a unit on `row`, taking what that lacks from the unit `other` of `fallback`."""
    target, source = place_of(tiles, unit), place_of(fallback, other)
    for feature in range(tiles.shape[1]):
        value = item(row, feature)
        put(
            tiles,
            target + feature * TILE,
            value if value == value else item(fallback, source + feature * TILE),
        )


@inline
def _support(chart: Map, row: Array, identity: int, winner: int, radius: float, squared: Array) -> float:
    """Remember a stray. Return the weight of the others within `radius` of it, if there are enough."""
    measure_tiles(chart.strays, row, 0, squared)
    slot, witnesses, weight = int(chart.totals[NEXT_STRAY]) & (STRAYS - 1), 0, 0.0
    for stray in range(STRAYS):
        if chart.stray_ids[stray] == identity:  # a replayed row is no witness for itself
            slot = stray
        elif chart.stray_weights[stray] > 0 and squared[stray] < radius * radius:
            witnesses, weight = witnesses + 1, weight + chart.stray_weights[stray]
    chart.totals[NEXT_STRAY] = (chart.totals[NEXT_STRAY] + (chart.stray_ids[slot] != identity)) % STRAYS
    chart.stray_ids[slot], chart.stray_weights[slot] = identity, chart.totals[WEIGHT]
    _set_unit(chart.strays, slot, row, chart.tiles, winner)
    return weight if witnesses >= _WITNESSES else 0.0


@inline
def _jump(chart: Map, units: int, row: Array, winner: int, worth: float) -> None:
    """Move the least useful unit onto `row`, unless its use is above `worth`."""
    least = least_of(chart.use, len(chart.use))
    idle = index_of(chart.use, 0, len(chart.use), least)
    if least >= worth:
        return
    _set_unit(chart.tiles, idle, row, chart.tiles, winner)
    chart.totals[ERROR] -= chart.error[idle]
    chart.totals[JUMPS] += 1
    chart.totals[FAR_RUN] = 0
    chart.error[idle] = 0
    chart.error[idle] = chart.error[winner] = chart.error[winner] / 2
    chart.heat[idle], chart.heat[winner] = _JUMPER_RATE, max(chart.heat[winner], _HOST_RATE)
    use = 0.0
    for unit in range(units):
        use += item(chart.use, unit)
    chart.use[idle] = chart.use[winner] = max(chart.use[winner], use / units)


@inline
def pull(
    chart: Map,
    grid: Grid,
    row: Array,
    winner: int,
    near: float,
    rates: tuple[float, float],
    sigma: float,
    squared: Array,
) -> None:
    """Move the winner, at the first of `rates`, and its neighbors, at the second, with a fading pull."""
    reach = reach_of(grid, sigma, _CUTOFF)
    start, stop = band_of(grid, winner, reach)
    for first in range(start, stop, WIDTH):
        gaps = gaps_from(grid, winner, first)
        if bits(gaps <= reach):
            shares = influence(grid, gaps, sigma, reach) * minimum(
                near * near / load(squared, first, WIDTH), 1
            )
            pull_lanes(chart.tiles, first, row, 0, where(gaps == 0, shares * rates[0], shares * rates[1]))


@inline
def step(
    chart: Map, grid: Grid, row: Array, identity: int, rate: float, sigma: float, cap: float, squared: Array
) -> float:
    """Learn a row in the frame, and return its distance from just before. `identity` tells rows apart."""
    nearest = measure_tiles(chart.tiles, row, 0, squared)
    winner = index_of(squared, 0, len(squared), nearest)
    distance = np.sqrt(nearest)
    near, heat = min(distance, cap), item(chart.heat, winner) * (identity != NO_JUMP)
    pull(chart, grid, row, winner, near, (max(rate, heat), rate), sigma, squared)
    if identity == NO_JUMP:
        return distance  # type: ignore[no-any-return]

    weight, totals, units = _fade(chart, grid.units), chart.totals, grid.units
    if distance < cap:
        put(squared, winner, np.inf)
        runner_up = min(np.sqrt(least_of(squared, len(squared))), cap)
        put(chart.use, winner, item(chart.use, winner) + weight * (runner_up - distance))
        put(chart.error, winner, item(chart.error, winner) + weight * distance)
        put(chart.heat, winner, heat / (1 + heat))
        totals[ERROR] += weight * distance
        totals[STEPS] += weight
        totals[FAR_RUN] = 0
        fair = totals[ERROR] * (chart.crowded / units + _CHANCE * weight / totals[STEPS])
        # In many dimensions a second unit would do little for an error, and so does this one: its use is low.
        curable = min(item(chart.error, winner), _CURABLE * item(chart.use, winner))
        worth = _RELIEF * curable if curable > fair else 0.0
    else:
        totals[FAR_RUN] += 1
        worth = np.inf if totals[FAR_RUN] >= _LONG_RUN else 0.0
    if not worth and (distance >= cap or distance * totals[STEPS] > _STRAY * totals[ERROR]):
        worth = near * _support(chart, row, identity, winner, min(_BESIDE * distance, cap), squared)
    if worth:
        _jump(chart, units, row, winner, worth)
    return distance  # type: ignore[no-any-return]

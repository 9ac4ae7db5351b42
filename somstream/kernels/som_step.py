"""One step of the SOM's `auto` rule: Kohonen's step with a fading pull, then perhaps a jump.

Fading pull. A unit's step is multiplied by (the winner's distance / its own)^2, so that none is
stranded between clusters. The winner's distance is capped, so a glitch moves nothing.

Jump. The least useful unit jumps onto the sample if the winner carries far more than its share of the
error, or if the sample is a stray, far from every unit, and other strays lie beside it. A glitch comes
alone; a rare state comes back.
"""

from typing import NamedTuple

import numpy as np

from somstream.kernels.jit import Array, inline
from somstream.kernels.lanes import WIDTH, bits, item, load, minimum, put
from somstream.kernels.neighborhood import Grid, band_of, gaps_from, influence, reach_of
from somstream.kernels.tiles import TILE, index_of, least_of, measure_tiles, place_of, pull_lanes

STRAYS = TILE
NO_JUMP = -1
_CUTOFF = 6.0
_CROWDED = 4.0  # times the mean error
_STRAY = 3.0  # times the typical distance
_BESIDE = 1 / 3  # of a stray's distance from its winner
_WITNESSES = 2
_MEMORY = 32  # of the tallies, in steps for each unit

WEIGHT, ERROR, STEPS, NEXT_STRAY = range(4)
"""The places in `Map.totals`. Tallies fade by counting each new step with a growing weight."""


class Map(NamedTuple):
    tiles: Array
    error: Array
    """[unit]: the distance that it is blamed for."""
    use: Array
    """[unit]: the distance that would be added without it."""
    strays: Array
    """One tile of the latest strays."""
    stray_ids: Array
    stray_weights: Array
    totals: Array


@inline
def _fade(chart: Map, units: int, pace: float) -> float:
    """Age the tallies by `pace` steps, and return the weight of the next."""
    totals = chart.totals
    totals[WEIGHT] *= 1 + pace / (_MEMORY * units)
    if totals[WEIGHT] > 2:
        for unit in range(units):
            chart.error[unit] /= 2
            chart.use[unit] /= 2
        for stray in range(STRAYS):
            chart.stray_weights[stray] /= 2
        totals[WEIGHT], totals[ERROR], totals[STEPS] = (
            totals[WEIGHT] / 2,
            totals[ERROR] / 2,
            totals[STEPS] / 2,
        )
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
def _support(chart: Map, row: Array, identity: int, winner: int, distance: float, squared: Array) -> float:
    """Remember a stray. Return the weight of the others that lie beside it, if there are enough of them."""
    measure_tiles(chart.strays, row, 0, squared)
    slot, witnesses, weight = int(chart.totals[NEXT_STRAY]) % STRAYS, 0, 0.0
    for stray in range(STRAYS):
        if chart.stray_ids[stray] == identity:  # a replayed row is no witness for itself
            slot = stray
        elif chart.stray_weights[stray] > 0 and squared[stray] < (_BESIDE * distance) ** 2:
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
    if idle != winner and least < worth:
        _set_unit(chart.tiles, idle, row, chart.tiles, winner)
        chart.totals[ERROR] -= chart.error[idle]
        chart.error[idle] = chart.error[winner] = chart.error[winner] / 2
        use = 0.0
        for unit in range(units):
            use += item(chart.use, unit)
        chart.use[idle] = chart.use[winner] = max(chart.use[winner], use / units)


@inline
def step(
    chart: Map,
    grid: Grid,
    row: Array,
    identity: int,
    rate: float,
    sigma: float,
    cap: float,
    pace: float,
    squared: Array,
) -> float:
    """Learn one row in the frame, and return its distance from just before.

    `identity` tells rows apart, or is NO_JUMP. `pace` is how much the step counts towards a unit's use.
    """
    nearest = measure_tiles(chart.tiles, row, 0, squared)
    winner = index_of(squared, 0, len(squared), nearest)
    distance = np.sqrt(nearest)
    near = min(distance, cap)
    reach = reach_of(grid, sigma, _CUTOFF)
    start, stop = band_of(grid, winner, reach)
    for first in range(start, stop, WIDTH):
        gaps = gaps_from(grid, winner, first)
        if bits(gaps <= reach):
            fading = minimum(near * near / load(squared, first, WIDTH), 1)
            pull_lanes(chart.tiles, first, row, 0, influence(grid, gaps, sigma, reach) * (fading * rate))

    put(squared, winner, np.inf)
    runner_up = np.sqrt(least_of(squared, len(squared)))
    weight, totals, units = _fade(chart, grid.units, pace) * pace, chart.totals, grid.units
    chart.error[winner] += weight * near
    chart.use[winner] += weight * (min(runner_up, cap) - near)
    totals[ERROR] += weight * near
    totals[STEPS] += weight
    if identity != NO_JUMP:
        worth = 0.0
        if distance < cap and chart.error[winner] * units > min(_CROWDED, (units + 1) / 2) * totals[ERROR]:
            worth = np.inf
        elif distance * totals[STEPS] > _STRAY * totals[ERROR] or distance >= cap:
            worth = near * _support(chart, row, identity, winner, distance, squared)
        if worth:
            _jump(chart, units, row, winner, worth)
    return distance  # type: ignore[no-any-return]

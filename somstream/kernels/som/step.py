"""One step of the SOM's `auto` rule: Kohonen's step with a fading pull, then perhaps a jump.

Fading pull. A unit's step is multiplied by (the winner's distance / its own)^2, so that none is left
between clusters. The winner's distance counts only up to the glitch limit, so a glitch moves next to nothing.

Jump. The unit with the least utility jumps onto the sample if more is to be gained there. That may be
because the winner has far more than its share of the error. Or the sample is an outlier, far from every
unit, and earlier outliers lie beside it or have come in a long run: a glitch comes alone, but a rare state
comes back. A unit that has jumped learns fast at first.
"""

from typing import NamedTuple

import numpy as np

from somstream.kernels.jit import Array, inline
from somstream.kernels.neighborhood import Grid, band_of, influence, reach_of, squared_distances_from
from somstream.kernels.vectors.lanes import WIDTH, bits, item, load, minimum, put, where
from somstream.kernels.vectors.tiles import TILE, index_of, least_of, measure_tiles, place_of, pull_units

HELD_OUT = -1
"""The identity of a sample that will judge the map. It takes the plain step, and counts in no sum."""
_CUTOFF = 4.5  # a neighbor that would move a hundredth as far as the winner stays
_CHANCE_ERROR = 6.0  # mean distances by which a unit's error may pass its limit by chance
_REDUCIBLE = 2.5  # times a unit's utility: the most of its error that more units could remove
_JUMP_GAIN = 0.2  # the share of that which one more unit is expected to remove
_WINDOW = 32  # steps for each unit, over which the sums fade
_OUTLIER = 4.0  # times the mean distance
_BESIDE = 1 / 3  # of an outlier's distance from its winner: how near another must be to count
_MIN_BESIDE = 2  # earlier outliers
_LONG_RUN = 16  # samples in a row beyond the glitch limit, which are then no glitches
_JUMPER_RATE, _WINNER_RATE = 0.5, 0.1  # their `min_rate` after a jump

WEIGHT, ERROR, STEPS, JUMPS, NEXT_OUTLIER, FAR_RUN = range(6)
"""The places in `Map.totals`: the weight of a new step, the weighted sums of all errors and of steps, jumps
in this round, the place for the next outlier, and samples in a row beyond the glitch limit."""


class Workspace(NamedTuple):
    """What either rule's step needs besides the units."""

    grid: Grid
    frame: Array
    row: Array
    """The current sample, in the frame."""
    squared: Array
    """[unit]: its squared distances."""
    glitch_limit: float
    """The distance in the frame beyond which a sample may be a glitch."""


class Map(NamedTuple):
    tiles: Array
    error: Array
    """[unit]: the summed distance of the samples that it won."""
    utility: Array
    """[unit]: how much greater that sum would be without it."""
    min_rate: Array
    """[unit]: the least rate at which it learns when it wins."""
    outliers: Array
    """One tile of the latest outliers."""
    outlier_ids: Array
    outlier_weights: Array
    totals: Array
    error_limit: float
    """How many times the mean error a unit may have."""


@inline
def _fade(som: Map, units: int) -> float:
    """Return the next step's weight. It grows, which costs less than making all the sums shrink."""
    totals = som.totals
    totals[WEIGHT] *= 1 + 1 / (_WINDOW * units)
    if totals[WEIGHT] > 2:
        for unit in range(units):
            som.error[unit] /= 2
            som.utility[unit] /= 2
        for outlier in range(TILE):
            som.outlier_weights[outlier] /= 2
        for place in (WEIGHT, ERROR, STEPS):
            totals[place] /= 2
    return totals[WEIGHT]  # type: ignore[no-any-return]


@inline
def _set_unit(tiles: Array, unit: int, row: Array, som: Map, winner: int) -> None:
    """Put a unit of `tiles` on `row`, taking the missing values from the map's winner."""
    target, source = place_of(tiles, unit), place_of(som.tiles, winner)
    for feature in range(tiles.shape[1]):
        value, at = item(row, feature), feature * TILE
        put(tiles, target + at, value if value == value else item(som.tiles, source + at))


@inline
def _note_outlier(som: Map, work: Workspace, identity: int, winner: int, radius: float) -> float:
    """Remember the sample. Return the weight of other outliers within `radius` of it, if there are enough."""
    measure_tiles(som.outliers, work.row, 0, work.squared)
    slot, beside, weight = int(som.totals[NEXT_OUTLIER]) & (TILE - 1), 0, 0.0
    for outlier in range(TILE):
        if som.outlier_ids[outlier] == identity:  # a row that is replayed has not come back
            slot = outlier
        elif som.outlier_weights[outlier] > 0 and work.squared[outlier] < radius * radius:
            beside, weight = beside + 1, weight + som.outlier_weights[outlier]
    som.totals[NEXT_OUTLIER] = (som.totals[NEXT_OUTLIER] + (som.outlier_ids[slot] != identity)) % TILE
    som.outlier_ids[slot], som.outlier_weights[slot] = identity, som.totals[WEIGHT]
    _set_unit(som.outliers, slot, work.row, som, winner)
    return weight if beside >= _MIN_BESIDE else 0.0


@inline
def _jump(som: Map, units: int, row: Array, winner: int, gain: float) -> None:
    """Move the unit with the least utility onto `row`, if that is under `gain`, to share with the winner."""
    least = least_of(som.utility, len(som.utility))
    idle = index_of(som.utility, 0, len(som.utility), least)
    if least >= gain:
        return
    _set_unit(som.tiles, idle, row, som, winner)
    som.totals[ERROR] -= som.error[idle]
    som.totals[JUMPS] += 1
    som.totals[FAR_RUN] = 0
    som.error[idle] = 0  # which matters if the winner itself jumps
    som.error[idle] = som.error[winner] = som.error[winner] / 2
    som.min_rate[idle], som.min_rate[winner] = _JUMPER_RATE, max(som.min_rate[winner], _WINNER_RATE)
    utility = 0.0
    for unit in range(units):
        utility += item(som.utility, unit)
    som.utility[idle] = som.utility[winner] = max(som.utility[winner], utility / units)


@inline
def pull(
    som: Map, work: Workspace, center: int, distance: float, center_rate: float, rate: float, sigma: float
) -> None:
    """Move a unit and its neighbors towards the sample just measured, which is `distance` from its winner."""
    grid, near = work.grid, min(distance, work.glitch_limit)
    reach = reach_of(grid, sigma, _CUTOFF)
    start, stop = band_of(grid, center, reach)
    for first in range(start, stop, WIDTH):
        gaps = squared_distances_from(grid, center, first)
        if bits(gaps <= reach):
            fading = minimum(near * near / load(work.squared, first, WIDTH), 1)
            shares = influence(grid, gaps, sigma, reach) * fading
            pull_units(som.tiles, first, work.row, where(gaps == 0, shares * center_rate, shares * rate))


@inline
def step(som: Map, work: Workspace, identity: int, rate: float, sigma: float) -> float:
    """Learn the current sample, and return its distance from just before. `identity` tells samples apart."""
    squared, limit = work.squared, work.glitch_limit
    nearest = measure_tiles(som.tiles, work.row, 0, squared)
    winner = index_of(squared, 0, len(squared), nearest)
    distance, min_rate = np.sqrt(nearest), item(som.min_rate, winner) * (identity != HELD_OUT)
    pull(som, work, winner, distance, max(rate, min_rate), rate, sigma)
    if identity == HELD_OUT:
        return distance  # type: ignore[no-any-return]

    weight, totals, units = _fade(som, work.grid.units), som.totals, work.grid.units
    if distance < limit:
        put(squared, winner, np.inf)
        runner_up = min(np.sqrt(least_of(squared, len(squared))), limit)
        put(som.utility, winner, item(som.utility, winner) + weight * (runner_up - distance))
        put(som.error, winner, item(som.error, winner) + weight * distance)
        put(som.min_rate, winner, min_rate / (1 + min_rate))
        totals[ERROR] += weight * distance
        totals[STEPS] += weight
        totals[FAR_RUN] = 0
        allowed = totals[ERROR] * (som.error_limit / units + _CHANCE_ERROR * weight / totals[STEPS])
        # In many dimensions one more unit does little for an error. The winner's own low utility shows that.
        reducible = min(item(som.error, winner), _REDUCIBLE * item(som.utility, winner))
        gain = _JUMP_GAIN * reducible if reducible > allowed else 0.0
    else:
        totals[FAR_RUN] += 1
        gain = np.inf if totals[FAR_RUN] >= _LONG_RUN else 0.0
    if not gain and (distance >= limit or distance * totals[STEPS] > _OUTLIER * totals[ERROR]):
        radius = min(_BESIDE * distance, limit)
        gain = min(distance, limit) * _note_outlier(som, work, identity, winner, radius)
    if gain:
        _jump(som, units, work.row, winner, gain)
    return distance  # type: ignore[no-any-return]

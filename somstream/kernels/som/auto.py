"""The SOM's `auto` rule: filling a batch, from the stream or from remembered rows, and learning from it."""

from typing import NamedTuple

import numpy as np

from somstream.kernels.draws import FOR_MEMORY, is_held, uniform
from somstream.kernels.jit import Array, inline, kernel
from somstream.kernels.neighborhood import Grid
from somstream.kernels.reservoir import Rows, offer
from somstream.kernels.search.block import BLOCK
from somstream.kernels.som import rough
from somstream.kernels.som.cells import (
    ERROR,
    FAR_RUN,
    JUMPS,
    POOLED,
    ROWS,
    STANDING,
    SURPRISES,
    USUAL,
    UTILITY,
    Map,
    Nearest,
    add_to,
    add_to_cell,
    clear,
    move_units,
    two_nearest,
)
from somstream.kernels.som.jumps import jump, set_aside
from somstream.kernels.som.order import Places, count_pair, improve_order, take_places
from somstream.kernels.som.rough import Rough
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.integer_dots import HAS_AVX2
from somstream.kernels.vectors.lanes import WIDTH, item, load, prefetch, put, store
from somstream.kernels.vectors.rows import into_frame
from somstream.kernels.vectors.tiles import TILE, place_of

_MOST_SAMPLES, _MOST_SURPRISES = 512, 5  # in a batch from the stream
_SPACING = 6.0  # usual squared distances for each sample that is set aside
_SURPRISING = 64.0  # usual squared distances
_ROUGH_RADIUS = 1.5  # glitch limits
_FEWEST_STEPS = 40  # in a usual distance, for rounding to whole steps to do no harm


class Step(NamedTuple):
    """How a batch is learned."""

    sigma: float
    fading: float
    overshoot: float = 1.0
    """These three are as in `move_units`."""
    margin: float = 0.0
    """As in `jump`."""
    least_gain: float = np.inf
    """As in `improve_order`. Infinite for no change of places."""
    memory: float = 1.0
    """The rows over which each unit's standing and utility fade."""


class Scratch(NamedTuple):
    row: Array
    pulls: Array
    costs: Array
    places: Places


@inline
def _take(som: Map, row: Array, nearest: Nearest, limit: float, spacing: float) -> None:
    """Add a row to the batch. With an infinite `spacing`, nothing is counted for jumps or for the order."""
    som.totals[ROWS] += 1
    som.totals[FAR_RUN] = som.totals[FAR_RUN] + 1 if nearest.squared > limit * limit else 0
    som.totals[ERROR] += nearest.squared if nearest.squared <= limit * limit else 0
    if spacing < np.inf:
        saved = min(np.sqrt(nearest.second_squared), limit) - min(np.sqrt(nearest.squared), limit)
        add_to(som.cells, UTILITY, nearest.winner, saved)
        if set_aside(som, row, nearest, limit, spacing):
            return  # It goes to a cell after the jumps, or it would drag its winner away.
        count_pair(som, nearest.winner, nearest.second)
    add_to_cell(som, row, nearest, limit)


@kernel
def take_samples(
    som: Map,
    frame: Array,
    row: Array,
    reservoir: Rows,
    limit: float,
    seed: int,
    usual: float,
    seen: int,
    x: Array,
    distances: Array,
) -> tuple[int, bool]:
    """Add rows of x to the batch and the reservoir, and note each one's distance in the frame.

    It stops when the batch or its pool is full, or a few squared distances were far over the `usual`, so that
    a new state gets a unit at once. Return how many rows it took, and whether it stopped.
    """
    totals, surprising = som.totals, _SURPRISING * usual if usual else np.inf
    spacing = _SPACING * min(usual, totals[USUAL] if totals[USUAL] else np.inf) + 1e-300
    for sample in range(len(x)):
        into_frame(frame, x, sample, row)
        nearest = two_nearest(som.tiles, row)
        put(distances, sample, np.sqrt(nearest.squared))
        if not is_held(seed, seen + sample):
            _take(som, row, nearest, limit, spacing)
            offer(reservoir, x, sample, -1, uniform(seed, seen + sample, FOR_MEMORY))
            totals[SURPRISES] += nearest.squared > surprising
            is_full = totals[POOLED] >= som.pooled.shape[1] or totals[ROWS] >= _MOST_SAMPLES
            if is_full or totals[SURPRISES] >= _MOST_SURPRISES:
                return sample + 1, True
    return len(x), False


@kernel
def take_remembered(
    som: Map,
    frame: Array,
    scratch: Rough,
    rows: Array,
    slots: tuple[int, int, int],
    limit: float,
    spacing: float,
) -> None:
    """Add rows to the batch. `slots` has the first, the step from one to the next, and how many."""
    (slot, step, count), units, radius = slots, len(som.sums), _ROUGH_RADIUS * limit
    is_rough = HAS_AVX2 and som.totals[USUAL] > (_FEWEST_STEPS * radius / rough.RADIUS) ** 2
    if is_rough:
        rough.round_units(scratch, som.tiles, units, frame, radius)
    for first in range(0, count, BLOCK):
        size, usable = min(BLOCK, count - first), 0
        for row in range(size):
            into_frame(frame, rows, slot, scratch.rows[row])
            slot += step - len(rows) * (slot + step >= len(rows))
            prefetch(rows, slot * rows.shape[1])
            usable += is_rough and rough.round_row(scratch, row, radius)
        if 2 * usable > BLOCK:
            rough.score_block(scratch, units)
        for row in range(size):
            nearest, is_sure = rough.roughly_nearest(scratch, row, radius)
            if not (is_sure and 2 * usable > BLOCK):
                nearest = two_nearest(som.tiles, scratch.rows[row])
            _take(som, scratch.rows[row], nearest, limit, spacing)


@kernel
def learn_batch(som: Map, grid: Grid, scratch: Scratch, limit: float, step: Step) -> None:
    """Let units jump, change places and move. The next batch is then empty."""
    totals, row, places = som.totals, scratch.row, scratch.places
    jumps = jump(som, places, grid, scratch.costs, limit, step.margin)
    if step.least_gain < np.inf:
        improve_order(som, places, step.least_gain)
    if jumps or step.least_gain < np.inf:
        take_places(som, places)
    for slot in range(int(totals[POOLED])):
        for feature in range(som.pool.shape[1]):
            put(row, feature, item(som.pool, place_of(som.pool, slot) + feature * TILE))
        nearest = two_nearest(som.tiles, row)
        count_pair(som, nearest.winner, nearest.second)
        add_to_cell(som, row, nearest, limit)
    move_units(som, grid, step.sigma, step.fading, step.overshoot, row, scratch.pulls)
    for at in range(STANDING * som.cells.shape[1], (UTILITY + 1) * som.cells.shape[1], WIDTH):
        lanes.as_written()
        store(som.cells, at, load(som.cells, at, WIDTH) * max(1 - totals[ROWS] / step.memory, 0))
    clear(som.pooled, 0, som.pooled.size)
    totals[JUMPS] += jumps
    totals[USUAL] = totals[ERROR] / max(totals[ROWS], 1)
    totals[ROWS] = totals[SURPRISES] = totals[ERROR] = totals[POOLED] = 0

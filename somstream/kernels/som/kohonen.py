"""Kohonen's rule: w += rate * h(unit, winner) * (x - w), one sample after another."""

from typing import NamedTuple

import numpy as np

from somstream.kernels.draws import FOR_MEMORY, uniform
from somstream.kernels.jit import Array, kernel
from somstream.kernels.neighborhood import Grid, band_of, influence, reach_of, squared_distances_from
from somstream.kernels.reservoir import Rows, offer
from somstream.kernels.schedule import Schedule, decayed
from somstream.kernels.vectors.lanes import WIDTH, bits, put
from somstream.kernels.vectors.rows import into_frame
from somstream.kernels.vectors.tiles import index_of, measure_nearest, pull_units

_CUTOFF = 13.8  # a neighbor that would move under a millionth as far as the winner stays


class Workspace(NamedTuple):
    """What a step needs besides the units."""

    grid: Grid
    frame: Array
    row: Array
    """The current sample, in the frame."""
    squared: Array
    """[unit]: its squared distances."""
    glitch_limit: float


@kernel
def learn_kohonen(
    tiles: Array,
    work: Workspace,
    reservoir: Rows,
    schedule: Schedule,
    step: int,
    seed: int,
    x: Array,
    distances: Array,
) -> None:
    """Learn the rows of x, and note each one's distance in the frame. A glitch's pull fades with distance."""
    grid, frame, row, squared, limit = work
    for sample in range(len(x)):
        rate = decayed(schedule.rate_start, schedule.rate, step + sample, schedule.steps)
        sigma = decayed(schedule.sigma_start, schedule.sigma, step + sample, schedule.steps)
        offer(reservoir, x, sample, -1, uniform(seed, step + sample, FOR_MEMORY))
        into_frame(frame, x, sample, row)
        nearest = measure_nearest(tiles, row, 0, squared, True)
        winner = index_of(squared, 0, len(squared), nearest)
        put(distances, sample, np.sqrt(nearest))
        if nearest > limit * limit:
            rate *= limit * limit / nearest
        reach = reach_of(grid, sigma, _CUTOFF)
        start, stop = band_of(grid, winner, reach)
        for first in range(start, stop, WIDTH):
            gaps = squared_distances_from(grid, winner, first)
            if bits(gaps <= reach):
                pull_units(tiles, first, row, influence(grid, gaps, sigma, reach) * rate)

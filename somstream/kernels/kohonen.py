"""Kohonen's rule: w += rate * h(unit, winner) * (x - w), one sample after another."""

from typing import NamedTuple

import numpy as np

from somstream.kernels.chance import FOR_MEMORY, uniform
from somstream.kernels.jit import Array, inline, kernel
from somstream.kernels.lanes import WIDTH, bits, put
from somstream.kernels.neighborhood import Grid, band_of, gaps_from, influence, reach_of
from somstream.kernels.pool import Rows, offer
from somstream.kernels.rows import into_frame
from somstream.kernels.tiles import index_of, measure_tiles, pull_lanes

_CUTOFF = 13.8  # a neighbor that would move under a millionth as far as the winner stays


class Schedule(NamedTuple):
    """Rate and width fall exponentially from their start to their final value over `steps`, then stay."""

    rate_start: float
    rate: float
    sigma_start: float
    sigma: float
    steps: int


@inline
def decayed(start: float, end: float, step: int, steps: int) -> float:
    """The value at `step`. No exponential reaches zero, so the way to it aims at a thousandth instead."""
    if step >= steps:
        return end
    return start * ((end or start / 1000) / start) ** (step / steps) if start else 0.0


@kernel
def learn_kohonen(
    tiles: Array,
    grid: Grid,
    frame: Array,
    pool: Rows,
    schedule: Schedule,
    cap: float,
    step: int,
    seed: int,
    x: Array,
    row: Array,
    squared: Array,
    distances: Array,
) -> None:
    """Learn the rows of x, and note each one's distance in the frame just before. Pulls fade beyond `cap`."""
    for sample in range(len(x)):
        rate = decayed(schedule.rate_start, schedule.rate, step + sample, schedule.steps)
        sigma = decayed(schedule.sigma_start, schedule.sigma, step + sample, schedule.steps)
        offer(pool, x, sample, -1, uniform(seed, step + sample, FOR_MEMORY))
        into_frame(frame, x, sample, row)
        nearest = measure_tiles(tiles, row, 0, squared)
        winner = index_of(squared, 0, len(squared), nearest)
        put(distances, sample, np.sqrt(nearest))
        if nearest > cap * cap:
            rate *= cap * cap / nearest
        reach = reach_of(grid, sigma, _CUTOFF)
        start, stop = band_of(grid, winner, reach)
        for first in range(start, stop, WIDTH):
            gaps = gaps_from(grid, winner, first)
            if bits(gaps <= reach):
                pull_lanes(tiles, first, row, 0, influence(grid, gaps, sigma, reach) * rate)

"""The steps by which dense clumps of points are found. `apart` is [point, point], and symmetric."""

import numpy as np

from somstream.kernels.jit import Array, kernel
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.lanes import item, load, put, store

LEAST_POINTS = 16
"""They fill one vector."""


@kernel
def find_least(apart: Array, least: Array) -> None:
    """Sort each column's least values into `least`, which is [rank, point] and comes in as infinity."""
    count = len(apart)
    for row in range(count):
        for start in range(0, count, LEAST_POINTS):
            at = min(start, count - LEAST_POINTS)
            # The last vector overlaps the one before, whose values must not be taken twice.
            is_new = lanes.lane_numbers(LEAST_POINTS) > np.int32(start - at - 1)
            values = lanes.where(is_new, load(apart, row * count + at, LEAST_POINTS), np.float32(np.inf))
            for place in range(at, least.size, count):
                old = load(least, place, LEAST_POINTS)
                store(least, place, lanes.minimum(old, values))
                values = lanes.maximum(old, values)


@kernel
def walk_nearest(apart: Array, order: Array, steps: Array) -> None:
    """Prim's method: from point 0, always take the point that is nearest to any already taken.

    `order` comes in as 0, 1, 2... and `steps` as infinity. They are left with the points as they were taken,
    and how far each then was.
    """
    count = len(order)
    for taken in range(1, count):
        row, nearest, least = item(order, taken - 1) * count, taken, np.float32(np.inf)
        for at in range(taken, count):
            step, old = item(apart, row + item(order, at)), item(steps, at)
            step = lanes.choose(step < old, step, old)
            put(steps, at, step)
            if step < least:
                nearest, least = at, step
        point = item(order, nearest)
        put(order, nearest, item(order, taken))
        put(steps, nearest, item(steps, taken))
        put(order, taken, point)
        put(steps, taken, least)


@kernel
def join_runs(cuts: Array, lengths: Array, sums: Array, least: int, runs: Array, ends: Array) -> None:
    """Join the points of a walk into ever longer runs, by taking away the `cuts` between them in order.

    If two runs of `least` points meet, and each is a clump or holds some, those are kept. A run is a clump
    if the step to the other is longer than its mean allowance, of which `sums` is the running sum. `ends`
    comes in as 0, and gets each clump's end at its start. `runs` is [3, point + 1], and comes in as the start
    of the run that ends at each place, the end of the one that starts there, and 0.
    """
    stops, holds = runs.shape[1], 2 * runs.shape[1]
    for turn in range(len(cuts)):
        cut = item(cuts, turn)
        start, stop = item(runs, cut), item(runs, stops + cut)
        put(runs, stop, start)
        put(runs, stops + start, stop)
        left, right, length = item(runs, holds + start), item(runs, holds + cut), item(lengths, cut)
        if (
            min(cut - start, stop - cut) >= least
            and (left or length * (cut - start) > item(sums, cut) - item(sums, start))
            and (right or length * (stop - cut) > item(sums, stop) - item(sums, cut))
        ):
            if not left:
                put(ends, start, cut)
            if not right:
                put(ends, cut, stop)
            left = 1
        put(runs, holds + start, left | right)

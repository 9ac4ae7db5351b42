"""The rough pass over one row in float32, which suits any case, and the measuring of its candidates."""

import math

import numpy as np

from somstream.kernels.jit import Array, inline
from somstream.kernels.search.exact import Match, nearer, squared_distance
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.lanes import EPSILON, load, put, store
from somstream.kernels.vectors.rows import STRIDE, in_frame
from somstream.kernels.vectors.tiles import FARTHEST, TILE, index_of, least_of, measure_nearest


@inline
def score_row(frame: Array, tiles: Array, block: Array, row: int, excluded: int, rough: Array) -> float:
    """Put the row's squared distances, in steps, into `rough`, and the row after them. Return the slack."""
    size, padded, norm = block.shape[1], len(tiles) * TILE, lanes.splat(0, np.float32, STRIDE)
    for at in range(0, size, STRIDE):
        lanes.as_written()
        steps = lanes.clamp(in_frame(frame, load(block, row * size + at, STRIDE), at), FARTHEST)
        store(rough, padded + at, steps)
        norm = norm + lanes.maximum(steps * steps, 0)
    measure_nearest(tiles, rough, padded, rough, excluded < 0)
    if excluded >= 0:
        put(rough, excluded, np.inf)
    return 8 * EPSILON * math.sqrt(lanes.total(norm) + 1)  # Errors grow with the sample's size.


@inline
def measure_candidates(
    weights: Array,
    frame: Array,
    block: Array,
    row: int,
    rough: Array,
    at: int,
    step: float,
    slack: float,
    excluded: int,
    most: int,
) -> tuple[Match, int]:
    """The nearest unit, and how many were candidates. With more than `most` of those, it gives up.

    From `at`, `rough` has squared distances, for whole tiles of units, in steps of scaled length `step`.
    """
    padded = (len(weights) + TILE - 1) & -TILE
    likeliest = index_of(rough, at, padded, least_of(rough, padded, at))
    match, limit, count = (-1, np.nan), np.inf, 0
    if likeliest < len(weights) and likeliest != excluded:
        match = likeliest, squared_distance(weights, frame, block, row, likeliest)
        limit = (math.sqrt(match[1]) / step * (1 + (block.shape[1] + 8) * EPSILON) + slack) ** 2
    for first in range(0, padded, TILE):
        lanes.as_written()
        candidates = lanes.bits(load(rough, at + first, TILE) <= limit)
        count += lanes.count_bits(candidates)
        while candidates and count <= most:
            unit, candidates = first + lanes.lowest_bit(candidates), candidates & (candidates - 1)
            if unit < len(weights) and unit != likeliest and unit != excluded:
                match = nearer(match, unit, squared_distance(weights, frame, block, row, unit))
    return match, count

"""The search of one row, in float32, which settles any case."""

import math

import numpy as np

from somstream.kernels.jit import Array, inline
from somstream.kernels.search.exact import Match, nearer, squared_distance
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.lanes import EPSILON, load, put, store
from somstream.kernels.vectors.rows import STRIDE, in_frame
from somstream.kernels.vectors.tiles import FARTHEST, TILE, index_of, least_of, measure_nearest


@inline
def search_row(
    weights: Array,
    frame: Array,
    tiles: Array,
    step: float,
    block: Array,
    row: int,
    excluded: int,
    rough: Array,
) -> Match:
    """The nearest unit, but for the one `excluded`.

    `rough` has room for a squared distance to each unit of the tiles, and then for the row.
    """
    size, padded, norm = block.shape[1], len(tiles) * TILE, lanes.splat(0, np.float32, STRIDE)
    for at in range(0, size, STRIDE):
        lanes.as_written()
        steps = lanes.clamp(in_frame(frame, load(block, row * size + at, STRIDE), at), FARTHEST)
        store(rough, padded + at, steps)
        norm = norm + lanes.maximum(steps * steps, 0)
    lowest = measure_nearest(tiles, rough, padded, rough, excluded < 0)
    if excluded >= 0:
        put(rough, excluded, np.inf)
        lowest = least_of(rough, padded)
    likeliest = index_of(rough, 0, padded, lowest)
    match, limit = (-1, np.nan), np.inf
    if likeliest < len(weights) and likeliest != excluded:
        match = likeliest, squared_distance(weights, frame, block, row, likeliest)
        # The errors of float32 grow with the distance, and with the sample's own size.
        slack = 8 * EPSILON * math.sqrt(lanes.total(norm) + 1)
        limit = (math.sqrt(match[1]) / step * (1 + (size + 8) * EPSILON) + slack) ** 2
    for first in range(0, padded, TILE):
        lanes.as_written()
        candidates = lanes.bits(load(rough, first, TILE) <= limit)
        while candidates:
            unit, candidates = first + lanes.lowest_bit(candidates), candidates & (candidates - 1)
            if unit < len(weights) and unit != likeliest and unit != excluded:
                match = nearer(match, unit, squared_distance(weights, frame, block, row, unit))
    return match

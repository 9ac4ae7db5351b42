"""The one way in which a winner's distance is measured: in float64, by direct differences."""

import numpy as np

from somstream.kernels.jit import Array, inline
from somstream.kernels.search.index import GAIN
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.lanes import load
from somstream.kernels.vectors.rows import STRIDE

Match = tuple[int, float]
"""A unit and its squared distance, or -1 and NaN."""


@inline
def nearer(match: Match, unit: int, squared: float) -> Match:
    """The better of the two, and the lower unit on a tie."""
    winner, best = match
    if winner < 0 or squared < best or (squared == best and unit < winner):
        return unit, squared
    return match


@inline
def squared_distance(weights: Array, frame: Array, block: Array, row: int, unit: int) -> float:
    """|(block[row] - weights[unit]) / scale|^2, over the features present."""
    size, sums, at = block.shape[1], lanes.splat(0, np.float64, STRIDE), 0
    while True:
        lanes.as_written()
        apart = load(block, row * size + at, STRIDE) - load(weights, unit * size + at, STRIDE)
        apart = lanes.where(apart == apart, apart, 0) * load(frame, GAIN * size + at, STRIDE)
        sums = lanes.fma(apart, apart, sums)
        at += STRIDE
        if at == size:
            return lanes.total(sums)  # type: ignore[no-any-return]

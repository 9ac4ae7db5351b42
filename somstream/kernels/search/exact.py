"""The one way in which a winner's distance is measured: in float64, by direct differences."""

import numpy as np

from somstream.kernels.jit import Array, inline
from somstream.kernels.search.index import GAIN
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.lanes import load
from somstream.kernels.vectors.rows import STRIDE


@inline
def squared_distance(weights: Array, frame: Array, block: Array, row: int, unit: int) -> float:
    """|(block[row] - weights[unit]) / scale|^2, over the features present."""
    size, sums, at = block.shape[1], lanes.splat(0, np.float64, STRIDE), 0
    while True:
        apart = load(block, row * size + at, STRIDE) - load(weights, unit * size + at, STRIDE)
        apart = lanes.where(apart == apart, apart, 0) * load(frame, GAIN * size + at, STRIDE)
        sums = lanes.fma(apart, apart, sums)
        at += STRIDE
        if at == size:
            return lanes.total(sums)  # type: ignore[no-any-return]

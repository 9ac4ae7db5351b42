"""Cosines between samples and units, for what the search cannot take: gaps, and vectors of zeros."""

import math

import numpy as np

from somstream.kernels.jit import Array, kernel, run
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.lanes import put
from somstream.kernels.vectors.rows import STRIDE, stride_of


@kernel
def _fill_cosines(x: Array, units: Array, table: Array) -> None:
    for row in range(len(x)):
        for unit in range(len(units)):
            dots = squares = lanes.splat(0, np.float64, STRIDE)
            for at in range(0, x.shape[1], STRIDE):
                lanes.as_written()
                values = stride_of(x, row, at)
                weights = lanes.where(values == values, stride_of(units, unit, at), 0)
                dots = lanes.fma(lanes.where(values == values, values, 0), weights, dots)
                squares = lanes.fma(weights, weights, squares)
            length = math.sqrt(lanes.total(squares))
            put(table, row * len(units) + unit, lanes.total(dots) / length if length else 0.0)


def cosines(x: Array, units: Array) -> Array:
    """[row, unit], with each unit's length taken over the features that the row has, and 0 if that is 0.

    Both are from `directions`. A matrix product would round a row differently alone and among others.
    """
    table = np.empty((len(x), len(units)))
    run(_fill_cosines, x, units, table)
    return table

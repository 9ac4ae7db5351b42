"""The one way in which a winner's distance is measured: in float64, by direct differences."""

from typing import NamedTuple

import numpy as np

from somstream.kernels.jit import Array, inline
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.lanes import aligned, load, round_up
from somstream.kernels.vectors.rows import STRIDE, stride_of

_PREFETCH = 192  # how many weights are fetched ahead of those being read


class ExactCodebook(NamedTuple):
    weights: Array
    """[unit, feature]: in the user's units, padded with zeros to whole strides."""
    gain: Array
    """[feature]: one over the scale."""
    thresholds: Array
    """[features missing]: the distance at which novelty is 1."""


def to_exact(weights: Array, scale: Array, thresholds: Array | None) -> ExactCodebook:
    units, dim = weights.shape
    padded = aligned((units + 1, round_up(dim, STRIDE)), np.float64)
    padded[:units, :dim], padded[units, :dim] = weights, 1 / scale
    limits = np.full(dim + 1, np.nan) if thresholds is None else np.append(thresholds, np.nan)
    return ExactCodebook(padded[:units], padded[units], limits)


def greatest_length(rows: Array) -> float:
    return float(np.sqrt(np.einsum("ud,ud->u", rows, rows).max(initial=0)))


@inline
def squared_distance(exact: ExactCodebook, x: Array, sample: int, unit: int) -> float:
    """|(x[sample] - weights[unit]) * gain|^2, over the features present."""
    padded = len(exact.gain)
    sums = lanes.splat(0, np.float64, STRIDE)
    for ahead in range(0, _PREFETCH if padded > _PREFETCH else 0, STRIDE):
        lanes.prefetch(exact.weights, unit * padded + ahead)
    at = 0
    while True:
        lanes.prefetch(exact.weights, unit * padded + at + _PREFETCH)
        weights = load(exact.weights, unit * padded + at, STRIDE)
        apart = lanes.convert(stride_of(x, sample, at), np.float64) - weights
        apart = lanes.where(apart == apart, apart, 0) * load(exact.gain, at, STRIDE)
        sums = lanes.fma(apart, apart, sums)
        at += STRIDE
        if at == padded:
            return lanes.total(sums)  # type: ignore[no-any-return]

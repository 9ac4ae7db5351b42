"""Distances under a projection in float64, for answers that must be exact."""

from typing import NamedTuple

import numpy as np

from somstream.kernels.jit import Array, inline, kernel
from somstream.kernels.lvq.metric import (
    CLAMP,
    NARROW,
    Prototypes,
    Query,
    lanes_in_use,
    measure,
    set_sample,
    store_four,
)
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.lanes import item, load, put, store
from somstream.kernels.vectors.tiles import TILE, index_of, least_of

_AXES = lanes.WIDTH  # that are summed at a time: two registers of float64


class ExactMetric(NamedTuple):
    matrix: Array
    """[feature, axis]: the projection over the scale, transposed."""
    slack: Array
    """[lane]: the farthest that float32 can have moved each prototype's image."""
    rounding: float
    """The same for a sample, for each unit of its length in the frame."""
    zoom: float
    """Distances in the frame, over the true ones."""


@inline
def _project_offset(matrix: Array, x: Array, sample: int, origins: Array, origin: int, image: Array) -> None:
    """The image of x[sample] - origins[origin], over the features present."""
    dim, columns = matrix.shape
    for first in range(0, columns, NARROW):
        sums = lanes.splat(0, np.float64, NARROW)
        for feature in range(dim):
            value = item(x, sample * x.shape[1] + feature)
            offset = value - item(origins, origin * origins.shape[1] + feature)
            if offset == offset:
                sums = lanes.fma(offset, load(matrix, feature * columns + first, NARROW), sums)
        store(image, first, sums)


@kernel
def project_rows(matrix: Array, frame: Array, x: Array, four: Array, images: Array) -> None:
    """Fill `images` with those of the rows of x, which have no gaps, taken from the frame's origin.

    Four rows are taken at a time, so that a large matrix is read once for them. `four` is room for theirs.
    """
    (dim, columns), rank, last = matrix.shape, images.shape[1], len(x) - 1
    for sample in range(0, len(x), 4):
        second, third, fourth = min(sample + 1, last), min(sample + 2, last), min(sample + 3, last)
        for first in range(0, columns, _AXES):
            a = b = c = d = lanes.splat(0, np.float64, _AXES)
            for feature in range(dim):
                weights, origin = load(matrix, feature * columns + first, _AXES), item(frame, feature)
                a = lanes.fma(item(x, sample * dim + feature) - origin, weights, a)
                b = lanes.fma(item(x, second * dim + feature) - origin, weights, b)
                c = lanes.fma(item(x, third * dim + feature) - origin, weights, c)
                d = lanes.fma(item(x, fourth * dim + feature) - origin, weights, d)
            store_four(four, 0, first, (a, b, c, d))
        for row in range(min(4, len(x) - sample)):
            for axis in range(rank):
                put(images, (sample + row) * rank + axis, item(four, row * columns + axis))


@inline
def _distance(exact: ExactMetric, prototypes: Prototypes, query: Query, unit: int, image: Array) -> float:
    _project_offset(exact.matrix, query.sample, 0, prototypes.weights, unit, image)
    sums = lanes.splat(0, np.float64, NARROW)
    for first in range(0, len(image), NARROW):
        sums = lanes.fma(load(image, first, NARROW), load(image, first, NARROW), sums)
    return np.sqrt(lanes.total(sums))  # type: ignore[no-any-return]


@kernel
def match_incomplete(
    exact: ExactMetric,
    prototypes: Prototypes,
    query: Query,
    x: Array,
    excluded: Array,
    image: Array,
    codes: Array,
    distances: Array,
) -> None:
    """Find the nearest prototype of rows with missing values, leaving out each row's `excluded` one.

    All are measured in float32. Those that could be nearest, given its rounding, are measured in float64.
    """
    size = len(prototypes.weights)
    used = lanes_in_use(size)
    for sample in range(len(x)):
        set_sample(query, x, sample)
        measure(prototypes, query, size)
        length = 0.0
        for feature in range(x.shape[1]):
            length += np.float64(item(query.row, feature)) ** 2
        if excluded[sample] >= 0:
            put(query.squared, excluded[sample], np.inf)
        likeliest = min(index_of(query.squared, 0, used, least_of(query.squared, used)), size - 1)
        known = _distance(exact, prototypes, query, likeliest, image)
        reach = known * exact.zoom + np.sqrt(length) * exact.rounding if length < CLAMP**2 / 2 else np.inf
        best, winner = np.inf, -1
        for first in range(0, used, TILE):
            rough = lanes.square_root(load(query.squared, first, TILE))
            mask = lanes.bits(rough <= load(exact.slack, first, TILE) + reach)
            while mask:
                unit, mask = first + lanes.lowest_bit(mask), mask & (mask - 1)
                if unit < size and unit != excluded[sample]:
                    own = known if unit == likeliest else _distance(exact, prototypes, query, unit, image)
                    if own < best:
                        best, winner = own, unit
        codes[sample], distances[sample] = winner, best if winner >= 0 else np.nan

"""Distances from a sample to labelled prototypes, under a metric that may be learned.

The prototypes are float64 in the user's units. Their images under the metric lie in float32 tiles,
which depend on nothing else, so they can always be laid out again to the bit.
"""

from typing import NamedTuple

import numpy as np

from somstream.kernels.jit import Array, inline, kernel
from somstream.kernels.vectors.lanes import (
    aligned,
    bits,
    convert,
    fma,
    item,
    load,
    lowest_bit,
    maximum,
    minimum,
    put,
    round_up,
    splat,
    square_root,
    store,
    where,
)
from somstream.kernels.vectors.rows import STRIDE, stride_of
from somstream.kernels.vectors.tiles import PADDING, TILE, least_of, measure_tiles, place_of

NARROW = 16
"""The lanes of a projection of low rank. Any other has a whole number of tiles."""
LIMIT = 1e12
"""Values in the frame are clamped to this, so that no projection of them overflows."""
NOBODY = 1e35
"""Only the lanes past the last prototype have a squared distance above this."""


class Layout(NamedTuple):
    weights: Array
    """[unit, feature], perhaps with columns of zeros after the last."""
    labels: Array
    """[lane]: each prototype's class, and -1 past the last."""
    credit: Array
    """[lane]: each prototype's weight in a vote."""
    tiles: Array
    frame: Array
    """The origin and the gain of each feature."""
    matrix: Array
    """[feature, lane]: the projection, transposed. It has no rows if there is none."""
    cosine: bool


class Probe(NamedTuple):
    """The sample in hand, and room to work on it."""

    sample: Array
    """One row in the user's units."""
    absent: Array
    """The features that it lacks, and in the last place how many they are."""
    present: Array
    point: Array
    """Its image under the metric."""
    squared: Array
    row: Array
    image: Array
    gathered: Array
    votes: Array


def lanes_for(rank: int) -> int:
    return NARROW if rank <= NARROW else round_up(rank, TILE)


def new_probe(layout: Layout, dim: int, classes: int) -> Probe:
    padded, lanes = layout.frame.shape[1], len(layout.labels)
    size = round_up(max(padded, layout.matrix.shape[1]), NARROW)
    floats = aligned(3 * size + lanes, np.float32)
    return Probe(
        sample=np.zeros((1, padded)),
        absent=np.zeros(dim + 1, np.int64),
        present=np.empty(dim, np.int64),
        point=floats[:size],
        squared=floats[3 * size :],
        row=floats[size : 2 * size],
        image=floats[2 * size : 3 * size],
        gathered=np.empty(len(layout.matrix) * TILE, np.float32),
        votes=np.zeros(classes),
    )


@inline
def take(probe: Probe, x: Array, sample: int) -> None:
    """Take x[sample] in hand."""
    count = 0
    for at in range(0, x.shape[1], STRIDE):
        values = stride_of(x, sample, at)
        store(probe.sample, at, values)
        mask = bits(values != values)
        while mask:
            put(probe.absent, count, at + lowest_bit(mask))
            count, mask = count + 1, mask & (mask - 1)
    put(probe.absent, len(probe.absent) - 1, count)


@inline
def gaps_in(probe: Probe) -> int:
    return item(probe.absent, len(probe.absent) - 1)  # type: ignore[no-any-return]


@inline
def project(matrix: Array, row: Array, image: Array) -> None:
    dim, lanes = matrix.shape
    if lanes == NARROW:
        narrow = splat(0, np.float32, NARROW)
        for feature in range(dim):
            narrow = fma(item(row, feature), load(matrix, feature * NARROW, NARROW), narrow)
        store(image, 0, narrow)
        return
    for first in range(0, lanes, TILE):
        wide = splat(0, np.float32, TILE)
        for feature in range(dim):
            wide = fma(item(row, feature), load(matrix, feature * lanes + first, TILE), wide)
        store(image, first, wide)


@inline
def add_outer(matrix: Array, row: Array, image: Array, factor: float) -> None:
    """matrix += factor * outer(row, image)"""
    dim, lanes = matrix.shape
    for feature in range(dim):
        weight = item(row, feature) * np.float32(factor)
        for first in range(0, lanes, NARROW):
            at = feature * lanes + first
            store(matrix, at, fma(weight, load(image, first, NARROW), load(matrix, at, NARROW)))


@inline
def image_of(frame: Array, matrix: Array, rows: Array, index: int, row: Array, image: Array) -> None:
    """Frame rows[index] in `row`, with zeros for its gaps, and project it. With no projection, gaps stay."""
    padded = frame.shape[1]
    for at in range(0, padded, STRIDE):
        framed = (stride_of(rows, index, at) - load(frame, at, STRIDE)) * load(frame, padded + at, STRIDE)
        clamped = minimum(LIMIT, maximum(-LIMIT, convert(framed, np.float32)))
        store(row, at, where(clamped == clamped, clamped, 0))
        if not len(matrix):
            store(image, at, clamped)
    if len(matrix):
        project(matrix, row, image)


@inline
def place(layout: Layout, probe: Probe, unit: int) -> None:
    """Bring a prototype's image up to date."""
    image_of(layout.frame, layout.matrix, layout.weights, unit, probe.row, probe.image)
    start = place_of(layout.tiles, unit)
    for axis in range(layout.tiles.shape[1]):
        put(layout.tiles, start + axis * TILE, item(probe.image, axis))


@inline
def vacate(layout: Layout, lane: int) -> None:
    start = place_of(layout.tiles, lane)
    for axis in range(layout.tiles.shape[1]):
        put(layout.tiles, start + axis * TILE, PADDING)
    put(layout.labels, lane, -1)
    put(layout.credit, lane, np.inf)


@kernel
def lay_out(layout: Layout, probe: Probe, size: int) -> None:
    """Fill the tiles with the first `size` prototypes, and empty the other lanes."""
    for unit in range(size):
        place(layout, probe, unit)
    for lane in range(size, len(layout.labels)):
        vacate(layout, lane)


@inline
def lanes_in_use(size: int) -> int:
    return (size + TILE - 1) & -TILE


@inline
def _gather(layout: Layout, probe: Probe, first: int, size: int, feature: int, at: int) -> None:
    """Put one feature of the TILE prototypes from `first`, in the frame, at offset `at` of `gathered`."""
    weights, frame, gathered = layout.weights, layout.frame, probe.gathered
    origin, gain = item(frame, feature), item(frame, frame.shape[1] + feature)
    for lane in range(min(TILE, size - first)):
        put(gathered, at + lane, (item(weights, (first + lane) * weights.shape[1] + feature) - origin) * gain)
    store(gathered, at, minimum(LIMIT, maximum(-LIMIT, load(gathered, at, TILE))))


@inline
def _measure_projected_gaps(layout: Layout, probe: Probe, size: int) -> None:
    """Take the sample's gaps out of each prototype's image or, if they are most, build it from the rest."""
    matrix, rank, features, count = layout.matrix, layout.tiles.shape[1], probe.absent, gaps_in(probe)
    rebuilds = 2 * count > len(matrix)
    if rebuilds:
        features, count = probe.present, 0
        for feature in range(len(matrix)):
            put(features, count, feature)
            count += item(probe.sample, feature) == item(probe.sample, feature)
    sign = np.float32(-1 if rebuilds else 1)
    for first in range(0, size, TILE):
        for entry in range(count):
            _gather(layout, probe, first, size, item(features, entry), entry * TILE)
        sums = splat(0, np.float32, TILE)
        for axis in range(rank):
            apart = splat(item(probe.point, axis), np.float32, TILE)
            if not rebuilds:
                apart = apart - load(layout.tiles, first * rank + axis * TILE, TILE)
            for entry in range(count):
                weight = sign * item(matrix, item(features, entry) * matrix.shape[1] + axis)
                apart = fma(weight, load(probe.gathered, entry * TILE, TILE), apart)
            sums = fma(apart, apart, sums)
        store(probe.squared, first, where(load(layout.labels, first, TILE) < 0, np.inf, sums))


@inline
def _measure_cosine_gaps(layout: Layout, probe: Probe, size: int) -> None:
    """2 (1 - cos), where the prototypes' lengths over the features present are not 1."""
    dim = layout.tiles.shape[1]
    for first in range(0, size, TILE):
        dots = lengths = splat(0, np.float32, TILE)
        for feature in range(dim):
            value = item(probe.point, feature)
            if value == value:
                weights = load(layout.tiles, first * dim + feature * TILE, TILE)
                dots, lengths = fma(value, weights, dots), fma(weights, weights, lengths)
        squared = maximum(2 - 2 * dots / square_root(maximum(lengths, 1e-30)), 0)
        store(probe.squared, first, where(load(layout.labels, first, TILE) < 0, np.inf, squared))


@inline
def measure(layout: Layout, probe: Probe, size: int) -> float:
    """Fill in the squared distances of the sample in hand, over the features present. Return the least."""
    image_of(layout.frame, layout.matrix, probe.sample, 0, probe.row, probe.point)
    if gaps_in(probe) and len(layout.matrix):
        _measure_projected_gaps(layout, probe, size)
    elif gaps_in(probe) and layout.cosine:
        _measure_cosine_gaps(layout, probe, size)
    else:
        return measure_tiles(layout.tiles[: lanes_in_use(size) // TILE], probe.point, 0, probe.squared)
    return least_of(probe.squared, lanes_in_use(size))

"""Distances from a sample to labelled prototypes, under a metric that may be learned.

The prototypes are float64 in the user's units. Their images under the metric lie in float32 tiles,
which depend on nothing else, so they can always be laid out again to the bit.
"""

from typing import NamedTuple

import numpy as np

from somstream.kernels.jit import Array, inline, kernel
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.lanes import WIDTH, Vector, aligned, item, load, put, round_up, store
from somstream.kernels.vectors.rows import STRIDE, in_frame, stride_of
from somstream.kernels.vectors.tiles import PADDING, TILE, least_of, measure_tiles, place_of

NARROW = 16
"""The columns of `matrix` for a projection of low rank. Any other has a whole number of tiles."""
SPAN = (4 if WIDTH == 16 else 2) * WIDTH
"""Lanes of which four sums fill half of the CPU's registers."""
CLAMP = 1e12
"""Values in the frame are clamped to this, so that no projection of them overflows."""
EMPTY_LANE = 1e35
"""Only the lanes past the last prototype have a squared distance above this."""


class Prototypes(NamedTuple):
    weights: Array
    """[unit, feature], perhaps with columns of zeros after the last."""
    labels: Array
    """[lane]: each prototype's class, and -1 past the last."""
    credit: Array
    """[lane]: each prototype's weight in a vote."""
    tiles: Array
    """Their images: (weights - origin) * gain @ matrix."""
    frame: Array
    """The origin and the gain of each feature."""
    matrix: Array
    """[feature, axis]: the projection, transposed. It has no rows if there is none."""
    cosine: bool


class Query(NamedTuple):
    """The current sample, and scratch space to measure it in."""

    sample: Array
    """One row in the user's units."""
    missing: Array
    """The features that it lacks, and in the last place how many they are."""
    present: Array
    """Those that it has, listed only if they are the fewer."""
    image: Array
    """The sample under the metric."""
    squared: Array
    """[lane]: its squared distance from each prototype."""
    row: Array
    """The sample in the frame, if it is projected."""
    others: Array
    """[4, feature]: prototypes or offsets in the frame, which are projected together."""
    other_images: Array
    """[4, axis]. With no projection, it is `others`."""
    steps: Array
    step_images: Array
    """The metric's steps that wait for `add_outers`. A query that is not for learning has no room for any."""
    gathered: Array
    """[feature, TILE]: some features of a tile of prototypes."""
    weights: Array
    """Of one register of prototypes in the vote."""
    votes: Array


def new_prototypes(weights: Array, dim: int, rank: int | None, cosine: bool) -> Prototypes:
    """Room for the images of some weights, under a projection of `rank` or none. `lay_out` fills it."""
    lane_count = round_up(len(weights), TILE)
    columns = round_up(rank, TILE) if rank and rank > NARROW else NARROW
    return Prototypes(
        weights,
        labels=np.zeros(lane_count, np.int32),
        credit=np.ones(lane_count, np.float32),
        tiles=aligned((lane_count // TILE, rank or dim, TILE), np.float32),
        frame=np.zeros((2, round_up(dim, STRIDE))),
        matrix=aligned((dim if rank else 0, columns), np.float32),
        cosine=cosine,
    )


def new_query(prototypes: Prototypes, dim: int, classes: int, steps: int = 0) -> Query:
    padded, lane_count = prototypes.frame.shape[1], len(prototypes.labels)
    size = round_up(max(padded, prototypes.matrix.shape[1]), NARROW)
    floats = aligned(10 * size + lane_count, np.float32)
    others, other_images = floats[2 * size : 10 * size].reshape(2, 4, size)
    return Query(
        sample=np.zeros((1, padded)),
        missing=np.zeros(dim + 1, np.int64),
        present=np.empty(dim, np.int64),
        image=floats[:size],
        squared=floats[10 * size :],
        row=floats[size : 2 * size],
        others=others,
        other_images=other_images if len(prototypes.matrix) else others,
        steps=aligned((steps, padded), np.float32),
        step_images=aligned((steps, prototypes.matrix.shape[1]), np.float32),
        gathered=np.empty(len(prototypes.matrix) * TILE, np.float32),
        weights=aligned(WIDTH, np.float32),
        votes=np.zeros(classes, np.float32),
    )


@inline
def set_sample(query: Query, x: Array, sample: int) -> None:
    """Make x[sample] the current sample."""
    count = 0
    for at in range(0, x.shape[1], STRIDE):
        values = stride_of(x, sample, at)
        store(query.sample, at, values)
        mask = lanes.bits(values != values)
        while mask:
            put(query.missing, count, at + lanes.lowest_bit(mask))
            count, mask = count + 1, mask & (mask - 1)
    put(query.missing, len(query.missing) - 1, count)


@inline
def count_missing(query: Query) -> int:
    return item(query.missing, len(query.missing) - 1)  # type: ignore[no-any-return]


@inline
def project(matrix: Array, row: Array, image: Array) -> None:
    """image = row @ matrix"""
    dim, columns = matrix.shape
    if columns == NARROW:
        narrow = lanes.splat(0, np.float32, NARROW)
        for feature in range(dim):
            narrow = lanes.fma(item(row, feature), load(matrix, feature * NARROW, NARROW), narrow)
        store(image, 0, narrow)
        return
    for first in range(0, columns, TILE):
        wide = lanes.splat(0, np.float32, TILE)
        for feature in range(dim):
            wide = lanes.fma(item(row, feature), load(matrix, feature * columns + first, TILE), wide)
        store(image, first, wide)


@inline
def store_four(array: Array, row: int, column: int, four: tuple[Vector, Vector, Vector, Vector]) -> None:
    """In four rows from `row`."""
    at, width = row * array.shape[1] + column, array.shape[1]
    store(array, at, four[0])
    store(array, at + width, four[1])
    store(array, at + 2 * width, four[2])
    store(array, at + 3 * width, four[3])


@inline
def project_four(matrix: Array, rows: Array, images: Array) -> None:
    """`project` for four rows. A large matrix takes longer to read than to multiply, and is read once."""
    (dim, columns), width = matrix.shape, rows.shape[1]
    if columns == NARROW:
        for index in range(4 if dim else 0):
            project(matrix, rows[index], images[index])
        return
    for first in range(0, columns, SPAN):
        a = b = c = d = lanes.splat(0, np.float32, SPAN)
        for feature in range(dim):
            weights = load(matrix, feature * columns + first, SPAN)
            a = lanes.fma(item(rows, feature), weights, a)
            b = lanes.fma(item(rows, width + feature), weights, b)
            c = lanes.fma(item(rows, 2 * width + feature), weights, c)
            d = lanes.fma(item(rows, 3 * width + feature), weights, d)
        store_four(images, 0, first, (a, b, c, d))


@inline
def add_outers(matrix: Array, rows: Array, images: Array, count: int) -> None:
    """matrix += outer(rows[index], images[index]), for the first `count` in turn. No rank is over TILE."""
    (dim, columns), width, spacing = matrix.shape, rows.shape[1], images.shape[1]
    for feature in range(dim if count else 0):
        if columns == NARROW:
            narrow = load(matrix, feature * NARROW, NARROW)
            for index in range(count):
                weight = item(rows, index * width + feature)
                narrow = lanes.fma(weight, load(images, index * spacing, NARROW), narrow)
            store(matrix, feature * NARROW, narrow)
        else:
            wide = load(matrix, feature * TILE, TILE)
            for index in range(count):
                wide = lanes.fma(
                    item(rows, index * width + feature), load(images, index * spacing, TILE), wide
                )
            store(matrix, feature * TILE, wide)


@inline
def scale_row(source: Array, row: int, factor: float, target: Array, place: int) -> None:
    """target[place] = factor * source[row], as far as the target is wide."""
    for at in range(0, target.shape[1], STRIDE):
        store(target, place * target.shape[1] + at, load(source, row * source.shape[1] + at, STRIDE) * factor)


@inline
def frame_row(frame: Array, rows: Array, index: int, framed: Array, start: int, gap: float) -> None:
    """Put rows[index] into the frame, at offset `start` of `framed`, with `gap` for each missing value."""
    for at in range(0, frame.shape[1], STRIDE):
        clamped = lanes.clamp(in_frame(frame, stride_of(rows, index, at), at), CLAMP)
        store(framed, start + at, lanes.where(clamped == clamped, clamped, gap))


@inline
def frame_prototype(prototypes: Prototypes, query: Query, unit: int, index: int) -> None:
    """As `others[index]`."""
    frame_row(prototypes.frame, prototypes.weights, unit, query.others, index * query.others.shape[1], 0.0)


@inline
def set_image(prototypes: Prototypes, query: Query, unit: int, index: int) -> None:
    """To `other_images[index]`."""
    start, source = place_of(prototypes.tiles, unit), index * query.other_images.shape[1]
    for axis in range(prototypes.tiles.shape[1]):
        put(prototypes.tiles, start + axis * TILE, item(query.other_images, source + axis))


@inline
def update_images(prototypes: Prototypes, query: Query, start: int, stop: int) -> None:
    for first in range(start, stop, 4):
        for index in range(min(4, stop - first)):
            frame_prototype(prototypes, query, first + index, index)
        project_four(prototypes.matrix, query.others, query.other_images)
        for index in range(min(4, stop - first)):
            set_image(prototypes, query, first + index, index)


@inline
def clear_lane(prototypes: Prototypes, lane: int) -> None:
    start = place_of(prototypes.tiles, lane)
    for axis in range(prototypes.tiles.shape[1]):
        put(prototypes.tiles, start + axis * TILE, PADDING)
    put(prototypes.labels, lane, -1)
    put(prototypes.credit, lane, np.inf)


@kernel
def lay_out(prototypes: Prototypes, query: Query, size: int) -> None:
    """Fill the tiles with the first `size` prototypes, and empty the other lanes."""
    update_images(prototypes, query, 0, size)
    for lane in range(size, len(prototypes.labels)):
        clear_lane(prototypes, lane)


@inline
def lanes_in_use(size: int) -> int:
    return (size + TILE - 1) & -TILE


@inline
def _gather(prototypes: Prototypes, query: Query, first: int, size: int, feature: int, at: int) -> None:
    """Put one feature of the TILE prototypes from `first`, in the frame, at offset `at` of `gathered`."""
    weights, frame, gathered = prototypes.weights, prototypes.frame, query.gathered
    origin, gain = item(frame, feature), item(frame, frame.shape[1] + feature)
    for lane in range(min(TILE, size - first)):
        put(gathered, at + lane, (item(weights, (first + lane) * weights.shape[1] + feature) - origin) * gain)
    store(gathered, at, lanes.clamp(load(gathered, at, TILE), CLAMP))


@inline
def _measure_incomplete_projected(prototypes: Prototypes, query: Query, size: int) -> None:
    """Take the missing features out of each image or, if they are most, build it from the rest."""
    matrix, rank = prototypes.matrix, prototypes.tiles.shape[1]
    features, count = query.missing, count_missing(query)
    rebuilds = 2 * count > len(matrix)
    if rebuilds:
        features, count = query.present, 0
        for feature in range(len(matrix)):
            put(features, count, feature)
            count += item(query.sample, feature) == item(query.sample, feature)
    sign = np.float32(-1 if rebuilds else 1)
    for first in range(0, size, TILE):
        for entry in range(count):
            _gather(prototypes, query, first, size, item(features, entry), entry * TILE)
        sums = lanes.splat(0, np.float32, TILE)
        for axis in range(rank):
            apart = lanes.splat(item(query.image, axis), np.float32, TILE)
            if not rebuilds:
                apart = apart - load(prototypes.tiles, first * rank + axis * TILE, TILE)
            for entry in range(count):
                weight = sign * item(matrix, item(features, entry) * matrix.shape[1] + axis)
                apart = lanes.fma(weight, load(query.gathered, entry * TILE, TILE), apart)
            sums = lanes.fma(apart, apart, sums)
        store(query.squared, first, lanes.where(load(prototypes.labels, first, TILE) < 0, np.inf, sums))


@inline
def _measure_incomplete_cosine(prototypes: Prototypes, query: Query, size: int) -> None:
    """2 (1 - cos), where the prototypes' lengths over the features present are not 1."""
    dim = prototypes.tiles.shape[1]
    for first in range(0, size, TILE):
        dots = lengths = lanes.splat(0, np.float32, TILE)
        for feature in range(dim):
            value = item(query.image, feature)
            if value == value:
                weights = load(prototypes.tiles, first * dim + feature * TILE, TILE)
                dots, lengths = lanes.fma(value, weights, dots), lanes.fma(weights, weights, lengths)
        squared = lanes.maximum(2 - 2 * dots / lanes.square_root(lanes.maximum(lengths, 1e-30)), 0)
        store(query.squared, first, lanes.where(load(prototypes.labels, first, TILE) < 0, np.inf, squared))


@inline
def measure(prototypes: Prototypes, query: Query, size: int) -> float:
    """Fill in the squared distances of the current sample, over the features present. Return the least."""
    if len(prototypes.matrix):
        frame_row(prototypes.frame, query.sample, 0, query.row, 0, 0.0)
        project(prototypes.matrix, query.row, query.image)
    else:
        frame_row(prototypes.frame, query.sample, 0, query.image, 0, np.nan)
    if count_missing(query) and len(prototypes.matrix):
        _measure_incomplete_projected(prototypes, query, size)
    elif count_missing(query) and prototypes.cosine:
        _measure_incomplete_cosine(prototypes, query, size)
    else:
        return measure_tiles(prototypes.tiles[: lanes_in_use(size) // TILE], query.image, 0, query.squared)
    return least_of(query.squared, lanes_in_use(size))

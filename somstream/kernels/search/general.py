"""The search for any codebook, sample and CPU.

A block of samples goes through four passes, each with few branches that depend on the data:

1. Score every unit in bytes, and work out the limit: the highest score of a candidate.
2. Mark the units within the limit. Where bytes are of no use or leave too many, score in float32 instead.
3. List the marked units.
4. Measure those in float64, and keep each sample's nearest.

A sample's place in its block is called its row, and its squared length in steps is called its norm.
"""

from typing import NamedTuple

import numpy as np

from somstream.kernels.jit import Array, inline, kernel
from somstream.kernels.search import byte_scores
from somstream.kernels.search.byte_scores import BIAS, LEVELS, ROWS, ByteCodebook
from somstream.kernels.search.exact import ExactCodebook, greatest_length, squared_distance
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.integer_dots import HAS_AVX2
from somstream.kernels.vectors.lanes import EPSILON, ROUNDER, aligned, item, load, put, store
from somstream.kernels.vectors.rows import STRIDE, in_frame, stride_of
from somstream.kernels.vectors.tiles import TILE, index_of, least_of, measure_tiles, to_tiles

_BLOCK = 32  # the most samples in a block
_MAX_STEPS = 1e12  # from the center; all units tie in float32 long before
_MAX_BYTE_FEATURES = 16_384  # up to which the sums of bytes are exact
_MANY_FEATURES = 32  # from which measuring a candidate costs more than a mispredicted branch

# `Scratch.per_row` has a run of _BLOCK values for each of these. The lowest scores must come first.
_LOWEST, _NORM, _SLACK, _MISSING, _LIMIT = range(0, 5 * _BLOCK, _BLOCK)
# The unit with the lowest score, its true squared distance, and that of the winner.
_LIKELIEST, _MEASURED, _BEST = range(5 * _BLOCK, 8 * _BLOCK, _BLOCK)


class Index(NamedTuple):
    exact: ExactCodebook
    tiles: Array
    """The weights in steps from the center."""
    rounded: ByteCodebook
    """It has no units where bytes are of no use."""
    step: float
    """The scaled distance of one step."""
    slack: float
    """The farthest that rounding to bytes moved a unit, in steps."""
    largest: float
    """The greatest magnitude that is in range."""


class Scratch(NamedTuple):
    rounded: Array
    scores: Array
    floats: Array
    """One sample's squared distances, and then the sample in steps."""
    per_row: Array
    marks: Array
    """[row, tile]: a bit for each candidate."""
    candidates: Array
    missing: Array
    """The features that one sample lacks."""


def new_index(exact: ExactCodebook, steps: Array, step: float, largest: float) -> Index:
    """From the weights in steps of length `step`, which should lie within LEVELS."""
    units, dim = steps.shape
    in_bytes = HAS_AVX2 and 2 < dim <= _MAX_BYTE_FEATURES and units * dim > 256
    rounded = np.zeros((units if in_bytes else 0, len(exact.gain)), np.int8)
    rounded[:, :dim] = np.clip(np.rint(steps[: len(rounded)]), -LEVELS, LEVELS)
    slack = greatest_length(steps[: len(rounded)] - rounded[:, :dim]) + 0.01
    return Index(exact, to_tiles(steps), byte_scores.to_bytes(rounded), step, slack, largest)


def new_scratch(index: Index) -> Scratch:
    """It also suits any other index of as many units and features."""
    units, dim = len(index.tiles) * TILE, len(index.exact.gain)
    rows = ROWS * min(_BLOCK // ROWS, 1 + 2048 // max(units, 4 * dim))  # what the first-level cache holds
    return Scratch(
        rounded=byte_scores.new_samples(rows, dim),
        scores=aligned((rows, len(index.rounded.starts)), index.rounded.starts.dtype, index.rounded.ceiling),
        floats=aligned(units + dim, np.float32),
        per_row=aligned(8 * _BLOCK, np.float64),
        marks=aligned((rows + 32 // (units // TILE) + 1, units // TILE), np.int64),
        candidates=np.empty(rows * units, np.int32),
        missing=np.zeros(dim, np.int64),
    )


@inline
def _round_sample(
    index: Index, frame: Array, scratch: Scratch, x: Array, sample: int, first: int, row: int
) -> bool:
    """Round a sample to bytes, and note the squares of its length and of how far it moved. Is it in range?"""
    norm = slack = lanes.splat(0, np.float32, STRIDE)
    peak = lanes.splat(0, x.dtype, STRIDE)
    missing = at = 0
    while True:
        values = stride_of(x, sample, at)
        lanes.prefetch(x, (sample + len(scratch.scores)) * x.shape[1] + at)
        peak = lanes.maximum(lanes.absolute(values), peak)
        steps = in_frame(frame, values, at)
        present = steps == steps
        missing += STRIDE - lanes.count_bits(lanes.bits(present))
        steps = lanes.where(present, steps, 0)
        biased = lanes.minimum(lanes.maximum(steps, -LEVELS), LEVELS) + (ROUNDER + BIAS)
        low_bytes = lanes.convert(lanes.reinterpret(biased, np.int32), np.int8)
        byte_scores.put_stride(index.rounded, scratch.rounded, first, row, at, low_bytes)
        whole = biased - (ROUNDER + BIAS)
        norm, slack = lanes.fma(whole, whole, norm), lanes.fma(steps - whole, steps - whole, slack)
        at += STRIDE
        if at == len(index.exact.gain):
            break
    put(scratch.per_row, _NORM + row, lanes.total(lanes.convert(norm, np.int32)))
    put(scratch.per_row, _SLACK + row, lanes.total(slack))
    put(scratch.per_row, _MISSING + row, missing)
    return not lanes.bits(peak > index.largest)


@inline
def _correct_scores(index: Index, scratch: Scratch, x: Array, sample: int, row: int, excluded: int) -> None:
    """Take a sample's missing features, and the unit that may not win, out of its scores."""
    count = 0
    for at in range(0, x.shape[1], STRIDE):
        values = stride_of(x, sample, at)
        mask = lanes.bits(values != values)
        while mask:
            put(scratch.missing, count, at + lanes.lowest_bit(mask))
            count, mask = count + 1, mask & (mask - 1)
    lowest = byte_scores.leave_out(index.rounded, scratch.missing, count, scratch.scores, row)
    if excluded >= 0:
        put(scratch.scores, row * scratch.scores.shape[1] + excluded, index.rounded.ceiling)
        lowest = byte_scores.leave_out(index.rounded, scratch.missing, 0, scratch.scores, row)
    put(scratch.per_row, _LOWEST + row, lowest)


@inline
def _set_limits(index: Index, per_row: Array, rows: int) -> None:
    """Turn each lowest score into a distance, add twice the slack, and turn that radius back into a score.

    A rounded squared distance lies between norm + 2 score - missing and norm + 2 score + 1.
    """
    for row in range(0, rows, 4):
        norm = load(per_row, _NORM + row, 4)
        slack = lanes.square_root(load(per_row, _SLACK + row, 4)) * 1.001 + index.slack
        nearest = lanes.square_root(lanes.maximum(norm + 2 * load(per_row, _LOWEST + row, 4) + 1, 0))
        radius = nearest + 2 * slack
        limit = (radius * radius + load(per_row, _MISSING + row, 4) - norm) * 0.5 + 1
        store(per_row, _LIMIT + row, lanes.minimum(limit, index.rounded.ceiling - 1))
        store(per_row, _SLACK + row, slack)


@inline
def _mark(scores: Array, at: int, limit: float, marks: Array, row: int) -> int:
    """Mark a row's units that score below `limit`, a bit for each. Return how many there are."""
    tiles = marks.shape[1]
    found = tile = 0
    while True:
        mask = lanes.bits(load(scores, at + tile * TILE, TILE) < limit)
        put(marks, row * tiles + tile, mask)
        found += lanes.count_bits(mask)
        tile += 1
        if tile == tiles:
            return found  # type: ignore[no-any-return]


@inline
def _mark_by_floats(
    index: Index, frame: Array, scratch: Scratch, x: Array, sample: int, row: int, excluded: int
) -> bool:
    """Score a sample in float32, and mark its candidates. Is it in range?"""
    units, dim = len(index.tiles) * TILE, x.shape[1]
    size, missing = lanes.splat(0, np.float32, STRIDE), 0
    for at in range(0, dim, STRIDE):
        values = stride_of(x, sample, at)
        if lanes.bits(lanes.absolute(values) > index.largest):
            return False
        steps = lanes.clamp(in_frame(frame, values, at), _MAX_STEPS)
        store(scratch.floats, units + at, steps)
        missing += lanes.count_bits(lanes.bits(steps != steps))
        size = size + lanes.maximum(steps * steps, 0)
    lowest = measure_tiles(index.tiles, scratch.floats, units, scratch.floats)
    if excluded >= 0:
        put(scratch.floats, excluded, np.inf)
        lowest = least_of(scratch.floats, units)
    # The errors of float32 grow with the distance, and with the sample's own size.
    radius = np.sqrt(lowest) * (1 + (dim + 8) * EPSILON) + 8 * EPSILON * np.sqrt(lanes.total(size) + 1)
    limit = min(radius * radius, 1e35) if missing < dim else -1.0
    put(scratch.per_row, _MISSING + row, missing)
    _mark(scratch.floats, 0, limit, scratch.marks, row)
    return True


@inline
def _list_candidates(scratch: Scratch, rows: int) -> int:
    """List the marked units in order, each as row * units + unit. Return how many there are.

    `pending` has a bit for each cell of marks that is yet to be read. Nested loops would be mispredicted.
    """
    marks, count, cells = scratch.marks, 0, rows * scratch.marks.shape[1]
    for first in range(0, cells, 32):
        pending = lanes.bits(load(marks, first, 32) != 0) & ((1 << min(cells - first, 32)) - 1)
        mask = cell = 0
        while pending | mask:
            following = first + lanes.lowest_bit(pending | 1 << 31)
            is_done = mask == 0
            cell = lanes.choose(is_done, following, cell)
            mask = lanes.choose(is_done, item(marks, following), mask)
            pending = lanes.choose(is_done, pending & (pending - 1), pending)
            put(scratch.candidates, count, cell * TILE + lanes.lowest_bit(mask))
            count, mask = count + 1, mask & (mask - 1)
    return count


@inline
def _measure_all(index: Index, scratch: Scratch, x: Array, start: int, count: int, codes: Array) -> None:
    """Keep each sample's nearest candidate."""
    units = len(index.tiles) * TILE
    per_unit = (1 << 40) // units + 1
    previous, best, winner = -1, 0, 0
    for candidate in range(count):
        place = item(scratch.candidates, candidate)
        row = place * per_unit >> 40  # a division, without its cost
        unit = place - row * units
        if x.shape[1] >= _MANY_FEATURES and unit == item(scratch.per_row, _LIKELIEST + row):
            squared = lanes.reinterpret(item(scratch.per_row, _MEASURED + row), np.int64)
        else:
            squared = lanes.reinterpret(squared_distance(index.exact, x, start + row, unit), np.int64)
        # Distances keep their order as integers, which can be chosen between without a branch.
        wins = (row != previous) | (squared < best)
        previous, best, winner = row, lanes.choose(wins, squared, best), lanes.choose(wins, unit, winner)
        put(codes, start + row, winner)
        put(scratch.per_row, _BEST + row, lanes.reinterpret(best, np.float64))


@inline
def _measure_likeliest(index: Index, scratch: Scratch, x: Array, sample: int, row: int) -> None:
    """Measure the unit with the lowest score. The winner is no farther, so one slack beyond it is enough."""
    per_row, units = scratch.per_row, scratch.scores.shape[1]
    unit = index_of(scratch.scores, row * units, units, item(per_row, _LOWEST + row))
    squared = squared_distance(index.exact, x, sample, unit)
    radius = np.sqrt(squared) / index.step + item(per_row, _SLACK + row)
    limit = (radius * radius + item(per_row, _MISSING + row) - item(per_row, _NORM + row)) * 0.5 + 1
    put(per_row, _LIMIT + row, min(limit, item(per_row, _LIMIT + row)))
    put(per_row, _LIKELIEST + row, unit)
    put(per_row, _MEASURED + row, squared)


@inline
def _score_block(
    index: Index, frame: Array, scratch: Scratch, x: Array, start: int, rows: int, excluded: Array
) -> bool:
    """Score a block of samples in bytes and set their limits. Are they in range?"""
    in_range = True
    for first in range(0, rows, ROWS):
        for row in range(first, min(first + ROWS, rows)):
            in_range &= _round_sample(index, frame, scratch, x, start + row, first, row)
    for first in range(0, rows, ROWS):
        byte_scores.score_rows(index.rounded, scratch.rounded, first, scratch.scores, scratch.per_row)
    for row in range(rows):
        if item(scratch.per_row, _MISSING + row) or len(excluded):
            _correct_scores(index, scratch, x, start + row, row, _excluded_unit(excluded, start + row))
    _set_limits(index, scratch.per_row, rows)
    return in_range


@inline
def _excluded_unit(excluded: Array, sample: int) -> int:
    return item(excluded, sample) if len(excluded) else -1


@kernel
def search_all(
    index: Index,
    frame: Array,
    scratch: Scratch,
    x: Array,
    excluded: Array,
    codes: Array,
    distances: Array,
    novelty: Array,
) -> bool:
    """Fill in the answers, or return False on meeting a value out of range. `frame` gives steps."""
    (block, units), per_row, dim = scratch.scores.shape, scratch.per_row, x.shape[1]
    most_candidates = 8 + units // 16  # with more, scoring again in float32 is cheaper
    for start in range(0, len(x), block):
        rows = min(block, len(x) - start)
        if HAS_AVX2 and units and not _score_block(index, frame, scratch, x, start, rows, excluded):
            return False
        for row in range(rows):
            sample = start + row
            put(per_row, _BEST + row, np.nan)
            put(per_row, _LIKELIEST + row, -1)
            put(codes, sample, -1)
            scores_fit = units > 0 and item(per_row, _NORM + row) <= index.rounded.max_norm
            if scores_fit and item(per_row, _MISSING + row) < dim:
                if dim >= _MANY_FEATURES:
                    _measure_likeliest(index, scratch, x, sample, row)
                limit = item(per_row, _LIMIT + row) + 1
                if _mark(scratch.scores, row * units, limit, scratch.marks, row) <= most_candidates:
                    continue
            if not _mark_by_floats(index, frame, scratch, x, sample, row, _excluded_unit(excluded, sample)):
                return False
        _measure_all(index, scratch, x, start, _list_candidates(scratch, rows), codes)
        for row in range(rows):
            distance, missing = np.sqrt(item(per_row, _BEST + row)), np.int64(item(per_row, _MISSING + row))
            put(distances, start + row, distance)
            put(novelty, start + row, distance / item(index.exact.thresholds, missing))
    return True

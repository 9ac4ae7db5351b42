"""The general search for the exact nearest unit.

A quick pass scores every unit, in bytes where the CPU can and otherwise in float32. It is wrong by no
more than a known slack, so by the triangle inequality only the units within twice that of the best
can win. Those few are measured in float64, by direct differences from the original weights.

Each stage runs over a block of samples, with few branches that depend on the data.
"""

from typing import NamedTuple

import numpy as np

from somstream.kernels.jit import Array, inline, kernel
from somstream.kernels.search.exact import Exact, in_steps, longest, squared_distance
from somstream.kernels.search.rounded import (
    BIAS,
    LEVELS,
    ROWS,
    ByteCodebook,
    leave_out,
    new_samples,
    put_stride,
    score_rows,
    to_bytes,
)
from somstream.kernels.vectors.lanes import (
    HAS_BYTE_DOT,
    absolute,
    aligned,
    bits,
    choose,
    convert,
    count_bits,
    fma,
    item,
    load,
    lowest_bit,
    maximum,
    minimum,
    prefetch,
    put,
    reinterpret,
    splat,
    square_root,
    store,
    total,
    where,
)
from somstream.kernels.vectors.rows import STRIDE, stride_of
from somstream.kernels.vectors.tiles import TILE, index_of, least_of, measure_tiles, to_tiles

_BLOCK = 32  # the most samples in a block
_ROUNDING = 2.0**-23  # of float32, relative
_WHOLE = 1.5 * 2**23 + BIAS  # adding this to a float32 rounds it, and leaves it biased in the low byte
_FARTHEST = 1e12  # steps; all units tie in float32 long before
_WIDEST = 16_384  # features, up to which the sums of bytes are exact
_COSTLY = 32  # features, from which measuring a candidate costs more than a mispredicted branch

# Where each row of `Scratch.facts` starts.
_LOWEST, _NORM, _SLACK, _MISSING, _LIMIT, _LIKELIEST, _MEASURED, _BEST = range(0, 8 * _BLOCK, _BLOCK)


class Index(NamedTuple):
    exact: Exact
    frame: Array
    """The center, and steps per unit of each feature, in the samples' own type."""
    tiles: Array
    """The weights in steps from the center."""
    rounded: ByteCodebook
    step: float
    """The scaled distance of one step."""
    slack: float
    """The farthest that rounding to bytes moved a unit, in steps."""
    largest: float


class Scratch(NamedTuple):
    rounded: Array
    scores: Array
    floats: Array
    """One sample's squared distances, and then the sample in steps."""
    facts: Array
    marks: Array
    """[row, tile]: a bit for each unit that could still win."""
    candidates: Array
    absent: Array


def new_index(exact: Exact, steps: Array, step: float, largest: float) -> Index:
    """From the weights in steps of length `step`, which should lie within LEVELS. It has no frame yet."""
    units, dim = steps.shape
    in_bytes = HAS_BYTE_DOT and 2 < dim <= _WIDEST and units * dim > 256
    rounded = np.zeros((units if in_bytes else 0, len(exact.gain)), np.int8)
    rounded[:, :dim] = np.clip(np.rint(steps[: len(rounded)]), -LEVELS, LEVELS)
    slack = longest(steps[: len(rounded)] - rounded[:, :dim]) + 0.01
    return Index(exact, np.empty((2, 0)), to_tiles(steps), to_bytes(rounded), step, slack, largest)


def new_scratch(index: Index) -> Scratch:
    """It also suits any other index of as many units and features."""
    units, dim = len(index.tiles) * TILE, len(index.exact.gain)
    rows = ROWS * min(_BLOCK // ROWS, 1 + 2048 // max(units, 4 * dim))  # what the first cache holds
    return Scratch(
        rounded=new_samples(rows, dim),
        scores=aligned((rows, len(index.rounded.starts)), index.rounded.starts.dtype, index.rounded.never),
        floats=aligned(units + dim, np.float32),
        facts=aligned(8 * _BLOCK, np.float64),
        marks=aligned((rows + 32 // (units // TILE) + 1, units // TILE), np.int64),
        candidates=np.empty(rows * units, np.int32),
        absent=np.zeros(dim, np.int64),
    )


@inline
def _round_sample(index: Index, scratch: Scratch, x: Array, sample: int, first: int, row: int) -> bool:
    """Round a sample to bytes, and note its length, its slack and what it lacks. Is it in range?"""
    norm = slack = splat(0, np.float32, STRIDE)
    peak = splat(0, x.dtype, STRIDE)
    missing = at = 0
    while True:
        values = stride_of(x, sample, at)
        prefetch(x, (sample + len(scratch.scores)) * x.shape[1] + at)
        peak = maximum(absolute(values), peak)
        steps = in_steps(index.frame, values, at)
        present = steps == steps
        missing += STRIDE - count_bits(bits(present))
        steps = where(present, steps, 0)
        biased = minimum(maximum(steps, -LEVELS), LEVELS) + _WHOLE
        put_stride(
            index.rounded, scratch.rounded, first, row, at, convert(reinterpret(biased, np.int32), np.int8)
        )
        whole = biased - _WHOLE
        norm, slack = fma(whole, whole, norm), fma(steps - whole, steps - whole, slack)
        at += STRIDE
        if at == len(index.exact.gain):
            break
    put(scratch.facts, _NORM + row, total(convert(norm, np.int32)))
    put(scratch.facts, _SLACK + row, total(slack))
    put(scratch.facts, _MISSING + row, missing)
    return not bits(peak > index.largest)


@inline
def _correct_scores(index: Index, scratch: Scratch, x: Array, sample: int, row: int, excluded: int) -> None:
    """Take a sample's missing features, and the unit that may not win, out of its scores."""
    count = 0
    for at in range(0, x.shape[1], STRIDE):
        values = stride_of(x, sample, at)
        mask = bits(values != values)
        while mask:
            put(scratch.absent, count, at + lowest_bit(mask))
            count, mask = count + 1, mask & (mask - 1)
    lowest = leave_out(index.rounded, scratch.absent, count, scratch.scores, row)
    if excluded >= 0:
        put(scratch.scores, row * scratch.scores.shape[1] + excluded, index.rounded.never)
        lowest = leave_out(index.rounded, scratch.absent, 0, scratch.scores, row)
    put(scratch.facts, _LOWEST + row, lowest)


@inline
def _set_limits(index: Index, facts: Array, rows: int) -> None:
    """Work out each sample's highest score with which a unit could still win."""
    for row in range(0, rows, 4):
        norm = load(facts, _NORM + row, 4)
        slack = square_root(load(facts, _SLACK + row, 4)) * 1.001 + index.slack
        radius = square_root(maximum(norm + 2 * load(facts, _LOWEST + row, 4) + 1, 0)) + 2 * slack
        limit = (radius * radius + load(facts, _MISSING + row, 4) - norm) * 0.5 + 1
        store(facts, _LIMIT + row, minimum(limit, index.rounded.never - 1))
        store(facts, _SLACK + row, slack)


@inline
def _mark(scores: Array, at: int, limit: float, marks: Array, row: int) -> int:
    """Mark a row's units that score below `limit`, a bit for each. Return how many there are."""
    tiles = marks.shape[1]
    found = tile = 0
    while True:
        mask = bits(load(scores, at + tile * TILE, TILE) < limit)
        put(marks, row * tiles + tile, mask)
        found += count_bits(mask)
        tile += 1
        if tile == tiles:
            return found  # type: ignore[no-any-return]


@inline
def _mark_by_floats(index: Index, scratch: Scratch, x: Array, sample: int, row: int, excluded: int) -> bool:
    """Score a sample in float32, and mark its candidates. Is it in range?"""
    units, dim = len(index.tiles) * TILE, x.shape[1]
    size, missing = splat(0, np.float32, STRIDE), 0
    for at in range(0, dim, STRIDE):
        values = stride_of(x, sample, at)
        if bits(absolute(values) > index.largest):
            return False
        steps = minimum(_FARTHEST, maximum(-_FARTHEST, in_steps(index.frame, values, at)))
        store(scratch.floats, units + at, steps)
        missing += count_bits(bits(steps != steps))
        size = size + maximum(steps * steps, 0)
    lowest = measure_tiles(index.tiles, scratch.floats, units, scratch.floats)
    if excluded >= 0:
        put(scratch.floats, excluded, np.inf)
        lowest = least_of(scratch.floats, units)
    # The errors of float32 grow with the distance, and with the sample's own size.
    radius = np.sqrt(lowest) * (1 + (dim + 8) * _ROUNDING) + 8 * _ROUNDING * np.sqrt(total(size) + 1)
    limit = min(radius * radius, 1e35) if missing < dim else -1.0
    put(scratch.facts, _MISSING + row, missing)
    _mark(scratch.floats, 0, limit, scratch.marks, row)
    return True


@inline
def _list_candidates(scratch: Scratch, rows: int) -> int:
    """List the marked units in order, each as its place among the marks. Return how many there are."""
    marks, count, cells = scratch.marks, 0, rows * scratch.marks.shape[1]
    for first in range(0, cells, 32):
        pending = bits(load(marks, first, 32) != 0) & ((1 << min(cells - first, 32)) - 1)
        mask = cell = 0
        while pending | mask:
            following = first + lowest_bit(pending | 1 << 31)
            fresh = mask == 0
            cell, mask = choose(fresh, following, cell), choose(fresh, item(marks, following), mask)
            pending = choose(fresh, pending & (pending - 1), pending)
            put(scratch.candidates, count, cell * TILE + lowest_bit(mask))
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
        if x.shape[1] >= _COSTLY and unit == item(scratch.facts, _LIKELIEST + row):
            squared = reinterpret(item(scratch.facts, _MEASURED + row), np.int64)
        else:
            squared = reinterpret(squared_distance(index.exact, x, start + row, unit), np.int64)
        # Distances keep their order as integers, which can be chosen between without a branch.
        wins = (row != previous) | (squared < best)
        previous, best, winner = row, choose(wins, squared, best), choose(wins, unit, winner)
        put(codes, start + row, winner)
        put(scratch.facts, _BEST + row, reinterpret(best, np.float64))


@inline
def _measure_likeliest(index: Index, scratch: Scratch, x: Array, sample: int, row: int) -> None:
    """Measure the unit with the lowest score. Its true distance halves the slack that the others get."""
    facts, units = scratch.facts, scratch.scores.shape[1]
    unit = index_of(scratch.scores, row * units, units, item(facts, _LOWEST + row))
    squared = squared_distance(index.exact, x, sample, unit)
    radius = np.sqrt(squared) / index.step + item(facts, _SLACK + row)
    limit = (radius * radius + item(facts, _MISSING + row) - item(facts, _NORM + row)) * 0.5 + 1
    put(facts, _LIMIT + row, min(limit, item(facts, _LIMIT + row)))
    put(facts, _LIKELIEST + row, unit)
    put(facts, _MEASURED + row, squared)


@inline
def _score_block(index: Index, scratch: Scratch, x: Array, start: int, rows: int, excluded: Array) -> bool:
    """Score a block of samples in bytes and set their limits. Are they in range?"""
    in_range = True
    for first in range(0, rows, ROWS):
        for row in range(first, min(first + ROWS, rows)):
            in_range &= _round_sample(index, scratch, x, start + row, first, row)
    for first in range(0, rows, ROWS):
        score_rows(index.rounded, scratch.rounded, first, scratch.scores, scratch.facts)
    for row in range(rows):
        if item(scratch.facts, _MISSING + row) or len(excluded):
            _correct_scores(index, scratch, x, start + row, row, _excluded_unit(excluded, start + row))
    _set_limits(index, scratch.facts, rows)
    return in_range


@inline
def _excluded_unit(excluded: Array, sample: int) -> int:
    return item(excluded, sample) if len(excluded) else -1


@kernel
def search_all(
    index: Index,
    scratch: Scratch,
    x: Array,
    excluded: Array,
    codes: Array,
    distances: Array,
    novelty: Array,
) -> bool:
    """Fill in the answers, or return False on meeting a value out of range."""
    block, units = scratch.scores.shape
    facts = scratch.facts
    crowd = 8 + units // 16  # with more candidates than this, scoring again in float32 is cheaper
    for start in range(0, len(x), block):
        rows = min(block, len(x) - start)
        if HAS_BYTE_DOT and units and not _score_block(index, scratch, x, start, rows, excluded):
            return False
        for row in range(rows):
            sample = start + row
            put(facts, _BEST + row, np.nan)
            put(facts, _LIKELIEST + row, -1)
            put(codes, sample, -1)
            if (
                units
                and item(facts, _NORM + row) <= index.rounded.longest
                and item(facts, _MISSING + row) < x.shape[1]
            ):
                if x.shape[1] >= _COSTLY:
                    _measure_likeliest(index, scratch, x, sample, row)
                if (
                    _mark(scratch.scores, row * units, item(facts, _LIMIT + row) + 1, scratch.marks, row)
                    <= crowd
                ):
                    continue
            if not _mark_by_floats(index, scratch, x, sample, row, _excluded_unit(excluded, sample)):
                return False
        _measure_all(index, scratch, x, start, _list_candidates(scratch, rows), codes)
        for row in range(rows):
            distance = np.sqrt(item(facts, _BEST + row))
            put(distances, start + row, distance)
            put(
                novelty,
                start + row,
                distance / item(index.exact.thresholds, np.int64(item(facts, _MISSING + row))),
            )
    return True

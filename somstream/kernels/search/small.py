"""A quicker search for small codebooks, which settles only the samples that have a single candidate.

With few features, the work around a search outweighs the search. So here one lane is one sample, and
nothing is summed or compared across lanes. A score is |w|^2 / 2 - w . x, as in `byte_scores`, but of 16-bit
values. These are multiples of 4, so the lowest 4 bits of a score are free to hold the unit's place in its
chunk of 16. Keeping the two lowest scores then tells both the best unit and whether any other is a candidate.
"""

from typing import NamedTuple

import numpy as np

from somstream.kernels.jit import Array, inline, kernel
from somstream.kernels.search.exact import ExactCodebook, greatest_length, squared_distance
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.integer_dots import HAS_AVX2, add_pair_dots
from somstream.kernels.vectors.lanes import ROUNDER, WIDTH, Vector, aligned, item, load, put, round_up, store
from somstream.kernels.vectors.rows import STRIDE, in_frame, stride_of

BLOCK = 2 * WIDTH
"""Samples that are scored at once."""
RANGE = 32_000.0
"""The length, in steps, within which samples and units must lie for scores to fit."""
_MULTIPLE = 4
_CLAMP = 32_736.0  # beyond RANGE, and a multiple of _MULTIPLE
_CHUNK = _MULTIPLE**2  # units
_PAIRS = STRIDE // 2
_TRANSPOSED = WIDTH * _PAIRS
_SCORE_ERROR = 2048.0  # what the places in the scores, and float32 after them, can add to a squared distance
_CEILING = 2**31 - 1  # a score above any real one


class PairCodebook(NamedTuple):
    table: Array
    """[unit, 1 + pair]: int32. Its starting score, then minus its weights, two to an entry."""
    slack: float
    """The farthest that rounding can move a sample, plus the farthest that it moved a unit."""


def suits(units: int, dim: int) -> bool:
    return HAS_AVX2 and units <= 1024 and dim <= 2 * STRIDE and units * dim <= 8192


def to_pairs(steps: Array) -> PairCodebook:
    """Lay out [unit, feature] weights, in steps from the center."""
    units, dim = steps.shape
    rounded = np.zeros((round_up(units, _CHUNK), round_up(dim, 4)), np.int16)
    rounded[:units, :dim] = np.rint(steps / _MULTIPLE) * _MULTIPLE
    starts = np.full(len(rounded), _CEILING, np.int32)
    halves = np.square(rounded[:units], dtype=np.int64).sum(1) // 2
    starts[:units] = halves // _CHUNK * _CHUNK + np.arange(units) % _CHUNK
    table = np.column_stack([starts, (-rounded).view(np.int32)])
    slack = greatest_length(steps - rounded[:units, :dim]) + _MULTIPLE * 0.51 * np.sqrt(dim)
    return PairCodebook(table, slack)


def new_scratch() -> Array:
    """Room for a block of samples, twice: as they come, and then with one lane for each."""
    return aligned(4 * _PAIRS * BLOCK, np.int32)


@inline
def _round_block(frame: Array, x: Array, start: int, scratch: Array) -> Vector:
    """Put a block of samples into lanes, and return their squared lengths. A NaN makes one exceed RANGE."""
    rounder = np.float32(ROUNDER * _MULTIPLE)
    norms = lanes.splat(0, np.float32, BLOCK)
    for at in range(0, x.shape[1], STRIDE):
        for row in range(BLOCK):
            steps = in_frame(frame, stride_of(x, start + row, at), at)
            rounded = (lanes.minimum(lanes.maximum(steps, -_CLAMP), _CLAMP) + rounder) - rounder
            shorts = lanes.convert(lanes.convert(rounded, np.int32), np.int16)
            store(scratch, (2 * BLOCK + row) * _PAIRS, shorts)
        for first in range(0, BLOCK, WIDTH):
            rows = load(scratch, (2 * BLOCK + first) * _PAIRS, _TRANSPOSED)
            place = at // 2 * BLOCK + first
            store(scratch, place, lanes.every(rows, _PAIRS, 0))
            store(scratch, place + BLOCK, lanes.every(rows, _PAIRS, 1))
            store(scratch, place + 2 * BLOCK, lanes.every(rows, _PAIRS, 2))
            store(scratch, place + 3 * BLOCK, lanes.every(rows, _PAIRS, 3))
    for pair in range((x.shape[1] + 1) // 2):
        pairs = load(scratch, pair * BLOCK, BLOCK)
        squares = add_pair_dots(lanes.splat(0, np.int32, BLOCK), pairs, pairs)
        norms = norms + lanes.convert(squares, np.float32)
    return norms


@inline
def _scan(table: Array, scratch: Array, pairs: int) -> Vector:
    lowest = second = lanes.splat(_CEILING, np.int32, BLOCK)
    chunks = lanes.splat(0, np.int32, BLOCK)
    for first in range(0, len(table), _CHUNK):
        before = lowest
        for place in range(_CHUNK):
            at = (first + place) * (pairs + 1)
            scores = lanes.splat(item(table, at), np.int32, BLOCK)
            for pair in range(pairs):
                weights = lanes.splat(item(table, at + 1 + pair), np.int32, BLOCK)
                scores = add_pair_dots(scores, load(scratch, pair * BLOCK, BLOCK), weights)
            second = lanes.minimum(lanes.maximum(scores, lowest), second)
            lowest = lanes.minimum(scores, lowest)
        chunks = lanes.where(lowest == before, chunks, first)
    return chunks + (lowest & (_CHUNK - 1)), lowest, second


@inline
def _two_lowest(table: Array, scratch: Array) -> Vector:
    """Each sample's winner, and its two lowest scores. A constant size keeps samples in registers."""
    pairs = table.shape[1] - 1
    if pairs == 2:
        return _scan(table, scratch, 2)
    if pairs == 4:
        return _scan(table, scratch, 4)
    return _scan(table, scratch, 6) if pairs == 6 else _scan(table, scratch, 8)


@kernel
def search_clear_cases(
    book: PairCodebook,
    exact: ExactCodebook,
    frame: Array,
    scratch: Array,
    x: Array,
    codes: Array,
    distances: Array,
    novelty: Array,
    unsettled: Array,
) -> int:
    """Answer for at least BLOCK samples. List those that need the general search, and return how many."""
    count = 0
    for block in range(0, len(x), BLOCK):
        start = min(block, len(x) - BLOCK)  # the last block may overlap the one before
        norms = _round_block(frame, x, start, scratch)
        winners, lowest, second = _two_lowest(book.table, scratch)
        squared = lanes.maximum(norms + 2 * lanes.convert(lowest, np.float32), 0)
        radius = lanes.square_root(squared + _SCORE_ERROR) + 2 * book.slack
        is_clear = norms + 2 * lanes.convert(second, np.float32) - _SCORE_ERROR > radius * radius
        clear = lanes.bits(is_clear) & lanes.bits(norms < RANGE * RANGE)
        store(codes, start, lanes.convert(lanes.minimum(winners, len(exact.weights) - 1), np.int64))
        for sample in range(start, start + BLOCK):
            put(distances, sample, squared_distance(exact, x, sample, item(codes, sample)))
        measured = lanes.square_root(load(distances, start, BLOCK))
        store(distances, start, measured)
        store(novelty, start, measured / item(exact.thresholds, 0))
        unclear = (~clear & (1 << BLOCK) - 1) >> block - start
        while unclear:
            put(unsettled, count, block + lanes.lowest_bit(unclear))
            count, unclear = count + 1, unclear & (unclear - 1)
    return count

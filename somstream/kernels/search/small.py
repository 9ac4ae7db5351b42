"""A quicker search for small codebooks, which settles only the samples that have a clear winner.

With few features, the work around a search outweighs the search. So here one lane is one sample, and
nothing is summed or compared across lanes. Values are rounded to 16 bits, in multiples of a grain that
leaves the low bits of each score free for the unit's place in its chunk: keeping the two lowest scores
then finds both the winner and its lead. A lead that rounding cannot explain is final.
"""

from typing import NamedTuple

import numpy as np

from somstream.kernels.jit import Array, inline, kernel
from somstream.kernels.search.exact import Exact, in_steps, longest, squared_distance
from somstream.kernels.vectors.lanes import (
    HAS_BYTE_DOT,
    WIDTH,
    Vector,
    add_pair_dots,
    aligned,
    bits,
    convert,
    every,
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

BLOCK = 2 * WIDTH
"""Samples that are scored at once."""
RANGE = 32_000.0
"""The length, in steps, within which samples and units must lie for scores to fit."""
_CLAMP = 32_736.0  # beyond RANGE, and a multiple of the grain
_GRAIN = 4
_CHUNK = _GRAIN**2  # units, whose places fit below any product
_PAIRS = STRIDE // 2
_TRANSPOSED = WIDTH * _PAIRS
_BLUR = 2048.0  # what the places in the scores, and float32 after them, can add to a squared distance
_NEVER = 2**31 - 1


class PairCodebook(NamedTuple):
    table: Array
    """[unit, 1 + pair]: int32. Its starting score, then minus its weights, two to an entry."""
    slack: float
    """The farthest that rounding can move a sample, plus the farthest that it moved a unit."""


def suits(units: int, dim: int) -> bool:
    return HAS_BYTE_DOT and units <= 1024 and dim <= 2 * STRIDE and units * dim <= 8192


def to_pairs(steps: Array) -> PairCodebook:
    """Lay out [unit, feature] weights, in steps from the center."""
    units, dim = steps.shape
    rounded = np.zeros((round_up(units, _CHUNK), round_up(dim, 4)), np.int16)
    rounded[:units, :dim] = np.rint(steps / _GRAIN) * _GRAIN
    starts = np.full(len(rounded), _NEVER, np.int32)
    halves = np.square(rounded[:units], dtype=np.int64).sum(1) // 2
    starts[:units] = halves // _CHUNK * _CHUNK + np.arange(units) % _CHUNK
    table = np.column_stack([starts, (-rounded).view(np.int32)])
    slack = longest(steps - rounded[:units, :dim]) + _GRAIN * 0.51 * np.sqrt(dim)
    return PairCodebook(table, slack)


def new_scratch() -> Array:
    """Room for a block of samples, twice: as they come, and then with one lane for each."""
    return aligned(4 * _PAIRS * BLOCK, np.int32)


@inline
def _round_block(frame: Array, x: Array, start: int, scratch: Array) -> Vector:
    """Put a block of samples into lanes, and return their squared lengths. A gap makes one too long."""
    whole = np.float32(1.5 * 2**23 * _GRAIN)
    norms = splat(0, np.float32, BLOCK)
    for at in range(0, x.shape[1], STRIDE):
        for row in range(BLOCK):
            steps = in_steps(frame, stride_of(x, start + row, at), at)
            rounded = (minimum(maximum(steps, -_CLAMP), _CLAMP) + whole) - whole
            store(scratch, (2 * BLOCK + row) * _PAIRS, convert(convert(rounded, np.int32), np.int16))
        for first in range(0, BLOCK, WIDTH):
            rows = load(scratch, (2 * BLOCK + first) * _PAIRS, _TRANSPOSED)
            place = at // 2 * BLOCK + first
            store(scratch, place, every(rows, _PAIRS, 0))
            store(scratch, place + BLOCK, every(rows, _PAIRS, 1))
            store(scratch, place + 2 * BLOCK, every(rows, _PAIRS, 2))
            store(scratch, place + 3 * BLOCK, every(rows, _PAIRS, 3))
    for pair in range((x.shape[1] + 1) // 2):
        pairs = load(scratch, pair * BLOCK, BLOCK)
        norms = norms + convert(add_pair_dots(splat(0, np.int32, BLOCK), pairs, pairs), np.float32)
    return norms


@inline
def _scan(table: Array, scratch: Array, pairs: int) -> Vector:
    lowest = second = splat(_NEVER, np.int32, BLOCK)
    chunks = splat(0, np.int32, BLOCK)
    for first in range(0, len(table), _CHUNK):
        before = lowest
        for place in range(_CHUNK):
            at = (first + place) * (pairs + 1)
            scores = splat(item(table, at), np.int32, BLOCK)
            for pair in range(pairs):
                weights = splat(item(table, at + 1 + pair), np.int32, BLOCK)
                scores = add_pair_dots(scores, load(scratch, pair * BLOCK, BLOCK), weights)
            lowest, second = minimum(scores, lowest), minimum(maximum(scores, lowest), second)
        chunks = where(lowest == before, chunks, first)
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
    exact: Exact,
    frame: Array,
    scratch: Array,
    x: Array,
    codes: Array,
    distances: Array,
    novelty: Array,
    unsettled: Array,
) -> int:
    """Answer for at least BLOCK samples. Those whose answers are not to be trusted are listed and counted."""
    count = 0
    for block in range(0, len(x), BLOCK):
        start = min(block, len(x) - BLOCK)  # the last block may overlap the one before
        norms = _round_block(frame, x, start, scratch)
        winners, lowest, second = _two_lowest(book.table, scratch)
        radius = square_root(maximum(norms + 2 * convert(lowest, np.float32), 0) + _BLUR) + 2 * book.slack
        is_clear = norms + 2 * convert(second, np.float32) - _BLUR > radius * radius
        clear = bits(is_clear) & bits(norms < RANGE * RANGE)
        store(codes, start, convert(minimum(winners, len(exact.weights) - 1), np.int64))
        for sample in range(start, start + BLOCK):
            put(distances, sample, squared_distance(exact, x, sample, item(codes, sample)))
        measured = square_root(load(distances, start, BLOCK))
        store(distances, start, measured)
        store(novelty, start, measured / item(exact.thresholds, 0))
        doubtful = (~clear & (1 << BLOCK) - 1) >> block - start
        while doubtful:
            put(unsettled, count, block + lowest_bit(doubtful))
            count, doubtful = count + 1, doubtful & (doubtful - 1)
    return count

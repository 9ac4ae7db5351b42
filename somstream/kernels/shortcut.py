"""A quicker search for small codebooks, which settles only the samples that have a clear winner.

With few features, the work around a search outweighs the search. So here one lane is one sample, and
nothing is summed or compared across lanes. Values are rounded to 16 bits, in multiples of a grain that
leaves the low bits of each score free for the unit's number: keeping the two lowest scores then finds
both the winner and its lead. A lead that rounding cannot explain is final.
"""

from typing import NamedTuple

import numpy as np

from somstream.kernels.exact import Exact, in_steps, longest, squared_distance
from somstream.kernels.jit import Array, inline, kernel
from somstream.kernels.lanes import (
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
)
from somstream.kernels.rows import STRIDE, stride_of

BLOCK = 2 * WIDTH
"""Samples that are scored at once."""
RANGE = 32_000.0
"""The length, in steps, within which samples and units must lie for scores to fit."""
_CLAMP = 32_736.0  # beyond RANGE, and a multiple of any grain
_UNITS = 4  # scored at once
_PAIRS = STRIDE // 2
_TRANSPOSED = WIDTH * _PAIRS
_NEVER = 2**31 - 1


class PairCodebook(NamedTuple):
    table: Array
    """[group, 1 + pair, unit]: int32. Each unit's starting score, then minus its weights, two to an entry."""
    grain: float
    slack: float
    """The farthest that rounding can move a sample, plus the farthest that it moved a unit."""


def suits(units: int, dim: int) -> bool:
    return HAS_BYTE_DOT and units <= 1024 and dim <= 2 * STRIDE and units * dim <= 8192


def to_pairs(steps: Array) -> PairCodebook:
    """Lay out [unit, feature] weights, in steps from the center."""
    units, dim = steps.shape
    grain = 16 if units <= 256 else 32
    rounded = np.zeros((round_up(units, _UNITS), round_up(dim, 2)), np.int16)
    rounded[:units, :dim] = np.rint(steps / grain) * grain
    starts = np.full(len(rounded), _NEVER, np.int32)
    halves = np.square(rounded[:units], dtype=np.int64).sum(1) // 2
    starts[:units] = halves // grain**2 * grain**2 + np.arange(units)
    table = np.column_stack([starts, (-rounded).view(np.int32)])
    slack = longest(steps - rounded[:units, :dim]) + grain * 0.51 * np.sqrt(dim)
    return PairCodebook(table.reshape(-1, _UNITS, table.shape[1]).transpose(0, 2, 1).copy(), grain, slack)


def new_scratch() -> Array:
    """Room for a block of samples, twice: as they come, and then with one lane for each."""
    return aligned(4 * _PAIRS * BLOCK, np.int32)


@inline
def _round_block(frame: Array, grain: float, x: Array, start: int, scratch: Array) -> Vector:
    """Put a block of samples into lanes, and return their squared lengths. A gap makes one too long."""
    whole = np.float32(1.5 * 2**23 * grain)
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
def _score(sums: Vector, pairs: Vector, table: Array, at: int) -> Vector:
    return add_pair_dots(sums, pairs, splat(item(table, at), np.int32, BLOCK))


@inline
def _keep_two(scores: Vector, best: Vector) -> Vector:
    return minimum(scores, best[0]), minimum(maximum(scores, best[0]), best[1])


@inline
def _two_lowest(table: Array, scratch: Array) -> Vector:
    best = splat(_NEVER, np.int32, BLOCK), splat(_NEVER, np.int32, BLOCK)
    at, stop = 0, (table.shape[1] - 1) * BLOCK
    while at < table.size:
        sums0, sums1 = splat(item(table, at), np.int32, BLOCK), splat(item(table, at + 1), np.int32, BLOCK)
        sums2, sums3 = (
            splat(item(table, at + 2), np.int32, BLOCK),
            splat(item(table, at + 3), np.int32, BLOCK),
        )
        place = 0
        while True:
            at += _UNITS
            pairs = load(scratch, place, BLOCK)
            sums0, sums1 = _score(sums0, pairs, table, at), _score(sums1, pairs, table, at + 1)
            sums2, sums3 = _score(sums2, pairs, table, at + 2), _score(sums3, pairs, table, at + 3)
            place += BLOCK
            if place == stop:
                break
        at += _UNITS
        best = _keep_two(sums3, _keep_two(sums2, _keep_two(sums1, _keep_two(sums0, best))))
    return best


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
    count, numbers = 0, int(book.grain**2)
    # What the numbers in the scores, and float32 below, can add to a squared distance.
    blur = 4.0 * numbers + 2048
    for block in range(0, len(x), BLOCK):
        start = min(block, len(x) - BLOCK)  # the last block may overlap the one before
        norms = _round_block(frame, book.grain, x, start, scratch)
        lowest, second = _two_lowest(book.table, scratch)
        radius = square_root(maximum(norms + 2 * convert(lowest, np.float32), 0) + blur) + 2 * book.slack
        is_clear = norms + 2 * convert(second, np.float32) - blur > radius * radius
        clear = bits(is_clear) & bits(norms < RANGE * RANGE)
        store(codes, start, convert(minimum(lowest & (numbers - 1), len(exact.weights) - 1), np.int64))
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

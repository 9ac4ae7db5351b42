"""The rough pass over a whole block, in 16-bit integers.

One lane is one sample, so nothing is summed or compared across lanes. With x and w in whole steps,
|x - w|^2 = |x|^2 + 2 score, where score = |w|^2 / 2 - w . x is an integer sum. Where a feature is missing,
x is 0, and a second sum takes that feature's part out of |w|^2 / 2. Any rounding there lowers the score.

Keeping every score would not fit the first-level cache, and keeping the two lowest with their units would
cost more than the sums. So the units are taken as lines of LINE columns, and only the lowest score of each
line and of each column is kept. Every candidate lies where a low line crosses a low column.
"""

import math

import numpy as np

from somstream.kernels.jit import Array, inline
from somstream.kernels.search.block import BLOCK
from somstream.kernels.search.exact import Match, nearer, squared_distance
from somstream.kernels.search.index import CEILING, GAP_FACTOR, GROUP, LINE, LONGEST_SAMPLE
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.integer_dots import add_pair_dots
from somstream.kernels.vectors.lanes import ROUNDER, Vector, aligned, item, load, put, round_up, store
from somstream.kernels.vectors.rows import STRIDE, in_frame

_PAIRS = STRIDE // 2
_STRIDE_SIZE = BLOCK * _PAIRS
_MISSING = -32_768  # outside the box
_MAX_CROSSINGS_SHARE = 1 / 8  # of the units; measuring more takes longer than a pass in float32


def new_rounded(dim: int) -> Array:
    """Room for a block as [pair of features, row], then for its gaps, and then for `list_entries`."""
    return aligned(round_up(dim, STRIDE) * (BLOCK + 1), np.int32)


def new_lowest(units: int) -> Array:
    """Room for each row's lowest scores: those of the columns, and then those of the lines."""
    return aligned((LINE + round_up(units, 2 * LINE) // LINE, BLOCK), np.int32)


@inline
def round_block(frame: Array, box: float, block: Array, rows: int, rounded: Array) -> None:
    size = block.shape[1]
    for at in range(0, size, STRIDE):
        first = at * (BLOCK // 2)
        for row in range(rows):
            lanes.as_written()
            steps = lanes.clamp(in_frame(frame, load(block, row * size + at, STRIDE), at), box)
            whole = lanes.reinterpret(lanes.maximum(steps, _MISSING) + ROUNDER, np.int32)
            store(rounded, first + row * _PAIRS, lanes.convert(whole, np.int16))
        by_row = load(rounded, first, _STRIDE_SIZE)
        store(rounded, first, lanes.every(by_row, _PAIRS, 0))
        store(rounded, first + BLOCK, lanes.every(by_row, _PAIRS, 1))
        store(rounded, first + 2 * BLOCK, lanes.every(by_row, _PAIRS, 2))
        store(rounded, first + 3 * BLOCK, lanes.every(by_row, _PAIRS, 3))


@inline
def list_entries(rounded: Array, entries: int, has_gaps: bool) -> int:
    """List the units' entries that the block needs, and return how many: one for each pair of features.

    A pair that has gaps needs a second. Its missing values become 0, and where they were is written after
    the last pair.
    """
    count, listing = entries, 2 * entries * BLOCK
    for pair in range(entries):
        lanes.as_written()
        put(rounded, listing + pair, 1 + pair)
    for pair in range(entries if has_gaps else 0):
        lanes.as_written()
        values = lanes.reinterpret(load(rounded, pair * BLOCK, BLOCK), np.int16)
        gaps = lanes.where(values == _MISSING, -GAP_FACTOR, values * 0)
        store(rounded, pair * BLOCK, lanes.where(values == _MISSING, 0, values))
        store(rounded, count * BLOCK, gaps)
        put(rounded, listing + count, 1 + entries + pair)
        count += lanes.bits(load(rounded, count * BLOCK, BLOCK) != 0) != 0
    return count


@inline
def squared_lengths(rounded: Array, entries: int) -> Vector:
    """Of each row, or minus infinity if it is too long for its scores to be of use."""
    sums = lanes.splat(0, np.float64, BLOCK)
    for at in range(0, entries * BLOCK, BLOCK):
        lanes.as_written()
        values = load(rounded, at, BLOCK)
        sums = sums + lanes.convert(add_pair_dots(values * 0, values, values), np.float64)
    return lanes.where(sums < LONGEST_SAMPLE**2, sums, -np.inf)


@inline
def _entry(pairs: Array, at: int) -> Vector:
    return lanes.splat(item(pairs, at), np.int32, BLOCK)


@inline
def clear_columns(lowest: Array) -> None:
    for column in range(LINE):
        lanes.as_written()
        store(lowest, column * BLOCK, lanes.splat(CEILING, np.int32, BLOCK))


@inline
def score_two_lines(
    pairs: Array, line: int, listed: int, rounded: Array, excluded: Array, excludes: bool, lowest: Array
) -> None:
    """Bring `lowest` up to date from the entries that are `listed`. Each row may have a unit left out."""
    upper = lower = ceiling = lanes.splat(CEILING, np.int32, BLOCK)
    listing = (pairs.shape[1] - 1) * BLOCK
    for column in range(0, LINE, 2):
        first, done = (line * LINE + 2 * column) * pairs.shape[1], 0
        a, b = _entry(pairs, first), _entry(pairs, first + 1)
        c, d = _entry(pairs, first + 2), _entry(pairs, first + 3)
        while True:
            lanes.as_written()
            samples, at = load(rounded, done * BLOCK, BLOCK), first + GROUP * item(rounded, listing + done)
            a = add_pair_dots(a, samples, _entry(pairs, at))
            b = add_pair_dots(b, samples, _entry(pairs, at + 1))
            c = add_pair_dots(c, samples, _entry(pairs, at + 2))
            d = add_pair_dots(d, samples, _entry(pairs, at + 3))
            done += 1
            if done == listed:
                break
        if excludes:
            lanes.as_written()
            others = load(excluded, 0, BLOCK) - (line * LINE + column)
            a, b = lanes.where(others == 0, ceiling, a), lanes.where(others == 1, ceiling, b)
            c, d = lanes.where(others == LINE, ceiling, c), lanes.where(others == LINE + 1, ceiling, d)
        place = column * BLOCK
        for scores in (lanes.minimum(a, c), lanes.minimum(b, d)):
            store(lowest, place, lanes.minimum(load(lowest, place, BLOCK), scores))
            place += BLOCK
        upper, lower = lanes.minimum(lanes.minimum(a, b), upper), lanes.minimum(lanes.minimum(c, d), lower)
    store(lowest, (LINE + line) * BLOCK, upper)
    store(lowest, (LINE + line + 1) * BLOCK, lower)


@inline
def _two_lowest(lowest: Array, first: int, count: int) -> tuple[Vector, Vector]:
    """Which of the `count` lines or columns from `first` is lowest, and the lowest score of any other."""
    least = second = lanes.splat(CEILING, np.int32, BLOCK)
    best = lanes.splat(0, np.int32, BLOCK)
    for number in range(count):
        lanes.as_written()
        scores = load(lowest, (first + number) * BLOCK, BLOCK)
        best, second = (
            lanes.where(scores < least, number, best),
            lanes.minimum(lanes.maximum(scores, least), second),
        )
        least = lanes.minimum(scores, least)
    return best, second


@inline
def likeliest_units(lowest: Array) -> tuple[Vector, Vector]:
    """Where each row's lowest line and column cross, and the lowest score of a unit anywhere else."""
    # LLVM would unroll a count that it knows, and run out of registers.
    column, other_columns = _two_lowest(lowest, 0, min(LINE, len(lowest)))
    line, other_lines = _two_lowest(lowest, LINE, len(lowest) - LINE)
    return line * LINE + column, lanes.minimum(other_columns, other_lines)


@inline
def search_crossings(
    weights: Array,
    frame: Array,
    block: Array,
    row: int,
    lowest: Array,
    limit: float,
    excluded: int,
    match: Match,
) -> Match:
    """The best of `match` and the units that may score up to `limit`; or unit -1 if they are too many."""
    highest, likeliest, columns, lines = int(min(limit, CEILING)), match[0], 0, 0
    for column in range(LINE):
        lanes.as_written()
        columns |= (item(lowest, column * BLOCK + row) <= highest) << column
    # The low lines are listed over the row's scores, which have served, so that no branch is mispredicted.
    for line in range(len(lowest) - LINE):
        lanes.as_written()
        put(lowest, lines * BLOCK + row, line)
        lines += item(lowest, (LINE + line) * BLOCK + row) <= highest
    if lines * lanes.count_bits(columns) > _MAX_CROSSINGS_SHARE * len(weights):
        return -1, math.nan
    for listed in range(lines):
        first, pending = item(lowest, listed * BLOCK + row) * LINE, columns
        while pending:
            unit, pending = first + lanes.lowest_bit(pending), pending & (pending - 1)
            if unit < len(weights) and unit != excluded and unit != likeliest:
                match = nearer(match, unit, squared_distance(weights, frame, block, row, unit))
    return match

"""The rough pass over a whole block, in 16-bit integers. It finds each row's two nearest units.

One lane is one sample, so nothing is summed or compared across lanes. With x and w in whole steps,
|x - w|^2 = |x|^2 + 2 score, where score = |w|^2 / 2 - w . x is an integer sum. Where a feature is missing,
x is 0, and a second sum takes that feature's part out of |w|^2 / 2. What is rounded there is rounded down.
"""

import numpy as np

from somstream.kernels.jit import Array, inline
from somstream.kernels.search.block import BLOCK
from somstream.kernels.search.index import CEILING, GAP_FACTOR, GROUP, LINE, LONGEST_SAMPLE
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.integer_dots import add_pair_dots
from somstream.kernels.vectors.lanes import ROUNDER, WIDTH, Vector, aligned, item, load, round_up, store
from somstream.kernels.vectors.rows import STRIDE, in_frame

_PAIRS = STRIDE // 2
_TRANSPOSED = WIDTH * _PAIRS
_MISSING = -32_768  # outside the box
# The scratch space has a lane for each row. First come the lowest scores of LINE columns, then the samples.
_SAMPLES = LINE * BLOCK


def new_scratch(dim: int) -> Array:
    return aligned(_SAMPLES + round_up(dim, STRIDE) * BLOCK, np.int32)


@inline
def _round_block(frame: Array, box: float, block: Array, rows: int, scratch: Array) -> None:
    """Round the rows to whole steps, and lay them out as [pair of features, row]."""
    size = block.shape[1]
    for row in range(rows):
        at = 0
        while True:
            steps = lanes.clamp(in_frame(frame, load(block, row * size + at, STRIDE), at), box)
            whole = lanes.reinterpret(lanes.maximum(steps, _MISSING) + ROUNDER, np.int32)
            store(scratch, _SAMPLES + at * WIDTH + row * _PAIRS, lanes.convert(whole, np.int16))
            at += STRIDE
            if at == size:
                break
    for at in range(_SAMPLES, _SAMPLES + size * WIDTH, 2 * _TRANSPOSED):
        halves = load(scratch, at, _TRANSPOSED), load(scratch, at + _TRANSPOSED, _TRANSPOSED)
        for half in range(2):
            place = at + half * WIDTH
            store(scratch, place, lanes.every(halves[half], _PAIRS, 0))
            store(scratch, place + BLOCK, lanes.every(halves[half], _PAIRS, 1))
            store(scratch, place + 2 * BLOCK, lanes.every(halves[half], _PAIRS, 2))
            store(scratch, place + 3 * BLOCK, lanes.every(halves[half], _PAIRS, 3))


@inline
def _keep_two_lowest(kept: Vector, scores: Vector, number: int) -> Vector:
    """`kept` has the lowest score so far, the second lowest, and the `number` that came with the lowest."""
    lowest, second, best = kept
    second = lanes.minimum(lanes.maximum(scores, lowest), second)
    return lanes.minimum(scores, lowest), second, lanes.where(scores < lowest, number, best)


@inline
def _entry(pairs: Array, at: int) -> Vector:
    return lanes.splat(item(pairs, at), np.int32, BLOCK)


@inline
def _scan(pairs: Array, entries: int, scratch: Array, excluded: Vector, excludes: bool) -> Vector:
    """Each row's lowest score over the first `entries`, its second lowest, and the unit with the lowest.

    Keeping two lowest scores costs five operations, and keeping one costs one. So the units are taken as
    lines of LINE columns, and only the lowest of each line and of each column is kept. The winner is where
    the lowest line and column cross. Any other unit is in another line or in another column.
    """
    ceiling = lanes.splat(CEILING, np.int32, BLOCK)
    lines = columns = ceiling, ceiling, lanes.splat(0, np.int32, BLOCK)
    for column in range(LINE):
        store(scratch, column * BLOCK, ceiling)
    lowest = ceiling
    for unit in range(0, len(pairs) * GROUP, GROUP):
        at, place, column = unit * pairs.shape[1], _SAMPLES, (unit & (LINE - 1)) * BLOCK
        a, b, c, d = _entry(pairs, at), _entry(pairs, at + 1), _entry(pairs, at + 2), _entry(pairs, at + 3)
        while True:
            samples, at, place = load(scratch, place, BLOCK), at + GROUP, place + BLOCK
            a = add_pair_dots(a, samples, _entry(pairs, at))
            b = add_pair_dots(b, samples, _entry(pairs, at + 1))
            c = add_pair_dots(c, samples, _entry(pairs, at + 2))
            d = add_pair_dots(d, samples, _entry(pairs, at + 3))
            if place == _SAMPLES + entries * BLOCK:
                break
        if excludes:
            others = excluded - unit
            a, b = lanes.where(others == 0, ceiling, a), lanes.where(others == 1, ceiling, b)
            c, d = lanes.where(others == 2, ceiling, c), lanes.where(others == 3, ceiling, d)
        for scores in (a, b, c, d):
            store(scratch, column, lanes.minimum(load(scratch, column, BLOCK), scores))
            lowest, column = lanes.minimum(lowest, scores), column + BLOCK
        if column == LINE * BLOCK:
            lines, lowest = _keep_two_lowest(lines, lowest, unit & -LINE), ceiling
    for column in range(LINE):
        columns = _keep_two_lowest(columns, load(scratch, column * BLOCK, BLOCK), column)
    return lines[0], lanes.minimum(lines[1], columns[1]), lines[2] + columns[2]


@inline
def score_block(
    frame: Array,
    pairs: Array,
    box: float,
    block: Array,
    rows: int,
    has_gaps: bool,
    excludes: bool,
    units: Array,
    scratch: Array,
) -> Vector:
    """Put each row's roughly nearest unit into `units`, which holds those left out if it `excludes` any.

    Return the least rough squared distance, in steps, of any other unit; or 0 where that is not known.
    """
    _round_block(frame, box, block, rows, scratch)
    entries, norms = pairs.shape[1] >> 1, lanes.splat(0, np.float64, BLOCK)
    for at in range(_SAMPLES, _SAMPLES + entries * BLOCK, BLOCK):
        samples = load(scratch, at, BLOCK)
        if has_gaps:
            values = lanes.reinterpret(samples, np.int16)
            samples = lanes.reinterpret(lanes.where(values == _MISSING, 0, values), np.int32)
            store(scratch, at, samples)
            store(scratch, at + entries * BLOCK, lanes.where(values == _MISSING, -GAP_FACTOR, values * 0))
        squares = add_pair_dots(lanes.splat(0, np.int32, BLOCK), samples, samples)
        norms = norms + lanes.convert(squares, np.float64)
    lowest, second, best = _scan(pairs, entries << has_gaps, scratch, load(units, 0, BLOCK), excludes)
    store(units, 0, best)
    is_known = (lowest < second) & (norms < LONGEST_SAMPLE**2)
    return lanes.where(is_known, norms + 2 * lanes.convert(second, np.float64), 0)

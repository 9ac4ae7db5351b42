"""The exact nearest unit of a frozen codebook.

Samples go through in blocks. `quick` settles the rows that have a single candidate, which on real data is
all but a few in a hundred. `careful` takes the others, and the rows of a block that is nearly empty.
"""

import math
import threading
from typing import NamedTuple

import numpy as np

from somstream.kernels.jit import Array, kernel, run
from somstream.kernels.search import quick
from somstream.kernels.search.block import BLOCK, count_missing, read_block, to_directions
from somstream.kernels.search.careful import search_row
from somstream.kernels.search.exact import squared_distance
from somstream.kernels.search.index import Index, new_index
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.lanes import aligned, item, load, put, round_up, store
from somstream.kernels.vectors.rows import STRIDE, AnyFloats, any_floats
from somstream.kernels.vectors.tiles import TILE

_NO_UNITS = np.empty(0, np.int64)
_MIN_QUICK_ROWS = BLOCK // 4  # `quick` takes as long for one row as for a whole block
_MAX_SHARED_SIZES = 8
_shared = threading.local()

# `_Scratch.per_row` has a run of BLOCK values for each of these.
_SQUARED, _THRESHOLD, _DISTANCE, _NOVELTY = range(0, 4 * BLOCK, BLOCK)


class _Scratch(NamedTuple):
    block: Array
    per_row: Array
    units: Array
    """[row]: the unit that may not win, and then the winner."""
    for_quick: Array
    for_careful: Array


class NearestUnit:
    """Finds the unit that minimizes |(x - w) / scale| over the features present, the lowest on a tie.

    `thresholds` are the distances at which novelty is 1, by the number of features that are missing.
    With `cosine`, the units must have length 1. Each sample is then scaled to length 1, and a distance is
    1 - cos. A sample of zeros, or with a gap, counts as having no values. Any thread may search.
    """

    def __init__(
        self,
        weights: Array,
        scale: Array,
        thresholds: Array | None = None,
        largest: float = 1e38,
        cosine: bool = False,
    ) -> None:
        units, dim = weights.shape
        self._shape, self._size = (units, dim), f"{units}x{dim}"
        self.cost = units * max(dim, 16)
        """About how many multiply-adds a sample takes."""
        spread = 0.0 if thresholds is None else float(thresholds[0])
        index = new_index(weights, scale, thresholds, math.sqrt(2 * spread) if cosine else spread)
        self._fixed = index, float(largest), cosine

    def search(
        self, x: Array, codes: Array, distances: Array, novelty: Array, excluded: Array | None = None
    ) -> bool:
        """Fill in each row's answers: code -1 and NaN if it has no values.

        `x` is a contiguous float32 or float64 matrix. `excluded` names a unit for each row that may not
        win. Return False, with the answers unfinished, if a value's magnitude is over `largest`.
        """
        scratch = _shared.__dict__.get(self._size) or self._share_scratch()
        others = _NO_UNITS if excluded is None else excluded
        in_range: bool = run(_search, *self._fixed, scratch, any_floats(x), others, codes, distances, novelty)
        return in_range

    def _share_scratch(self) -> _Scratch:
        """A thread's codebooks of one size share it, which saves memory with thousands of models."""
        shared = _shared.__dict__
        if len(shared) >= _MAX_SHARED_SIZES:
            shared.clear()
        scratch = shared[self._size] = _new_scratch(*self._shape)
        return scratch


def _new_scratch(units: int, dim: int) -> _Scratch:
    size = round_up(dim, STRIDE)
    return _Scratch(
        aligned((BLOCK, size), np.float64),
        aligned(_NOVELTY + BLOCK, np.float64),
        aligned(BLOCK, np.int32),
        quick.new_scratch(dim),
        aligned(round_up(units, TILE) + size, np.float32),
    )


@kernel
def _search(
    index: Index,
    largest: float,
    cosine: bool,
    scratch: _Scratch,
    x: AnyFloats,
    excluded: Array,
    codes: Array,
    distances: Array,
    novelty: Array,
) -> bool:
    weights, frame, thresholds, tiles, pairs, step, box, slack = index
    block, per_row, units, for_quick, for_careful = scratch
    dim, excludes = tiles.shape[1], len(excluded) > 0
    for start in range(0, len(codes), BLOCK):
        rows = min(BLOCK, len(codes) - start)
        has_gaps = not read_block(x, start, rows, largest, block)
        blank = 0  # a bit for each row that has no values
        store(per_row, _THRESHOLD, lanes.splat(item(thresholds, 0), np.float64, BLOCK))
        for row in range(rows if has_gaps else 0):
            missing = count_missing(block, row, largest)
            if missing < 0:
                return False
            put(per_row, _THRESHOLD + row, item(thresholds, missing))
            blank |= (missing >= (1 if cosine else dim)) << row
        if cosine:
            to_directions(block, rows, per_row)
            blank |= lanes.bits(load(per_row, 0, BLOCK) == np.inf)

        unsettled = (1 << rows) - 1
        if rows >= _MIN_QUICK_ROWS:
            for row in range(rows if excludes else 0):
                put(units, row, item(excluded, start + row))
            others = quick.score_block(frame, pairs, box, block, rows, has_gaps, excludes, units, for_quick)
            for row in range(rows):
                unit = min(item(units, row), len(weights) - 1)
                put(codes, start + row, unit)
                put(per_row, _SQUARED + row, squared_distance(weights, frame, block, row, unit))
            reach = lanes.square_root(load(per_row, _SQUARED, BLOCK)) * (1 / step) + slack
            unsettled &= blank | ~lanes.bits(others > reach * reach)
        while unsettled:
            row, unsettled = lanes.lowest_bit(unsettled), unsettled & (unsettled - 1)
            unit, squared = -1, np.nan
            if not blank >> row & 1:
                left_out = item(excluded, start + row) if excludes else -1
                unit, squared = search_row(weights, frame, tiles, step, block, row, left_out, for_careful)
            put(codes, start + row, unit)
            put(per_row, _SQUARED + row, squared)

        for row in range(0, rows, STRIDE):
            squares = load(per_row, _SQUARED + row, STRIDE)
            # Between vectors of length 1, the squared distance is 2 (1 - cos).
            lengths = squares * 0.5 if cosine else lanes.square_root(squares)
            store(per_row, _DISTANCE + row, lengths)
            store(per_row, _NOVELTY + row, lengths / load(per_row, _THRESHOLD + row, STRIDE))
        for row in range(rows):
            put(distances, start + row, item(per_row, _DISTANCE + row))
            put(novelty, start + row, item(per_row, _NOVELTY + row))
    return True

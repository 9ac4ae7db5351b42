"""The search's kernel, which takes samples through the passes.

Samples go through in blocks. `quick` settles the rows that have few candidates, which on real data is nearly
all. `careful` takes the others, and the rows of a block that is nearly empty. A large codebook tries `coarse`
in place of `quick`, for as long as that leaves few candidates.
"""

from typing import NamedTuple

import numpy as np

from somstream.kernels.jit import Array, inline, kernel
from somstream.kernels.search import careful, coarse, quick
from somstream.kernels.search.block import BLOCK, count_missing, read_block, to_directions
from somstream.kernels.search.exact import squared_distance
from somstream.kernels.search.index import CEILING, LINE, Index
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.lanes import aligned, item, load, put, round_up, store
from somstream.kernels.vectors.rows import STRIDE, AnyFloats, fetch_ahead, store_some
from somstream.kernels.vectors.tiles import TILE

_MIN_QUICK_ROWS = BLOCK // 4  # `quick` takes as long for one row as for a whole block
# By the number of units: the most candidates that a row of `coarse` may have before `careful` is quicker, and
# the mean number above which `quick` would have been quicker.
_UNITS_FOR_MOST, _UNITS_FOR_USUAL = 8, 32
_VALUES_FOR_A_GAP = 8  # `coarse` pays for each gap, and with more of them `quick` is quicker

# `Scratch.per_row` has a run of BLOCK values for each of these.
_SQUARED, _LIMIT, _THRESHOLD = range(0, 3 * BLOCK, BLOCK)


class Scratch(NamedTuple):
    """One thread's room for a block."""

    block: Array
    per_row: Array
    winners: Array
    excluded: Array
    """[row]: the unit that may not win, or -1."""
    rounded: Array
    lowest: Array
    """Both are for `quick`. `coarse` borrows them for its rows, their gaps and their squared lengths."""
    rough: Array
    """Squared distances, from `coarse` or `careful`."""


def new_scratch(units: int, dim: int) -> Scratch:
    size = round_up(dim, STRIDE)
    return Scratch(
        aligned((BLOCK, size), np.float64),
        aligned(_THRESHOLD + BLOCK, np.float64),
        aligned(BLOCK, np.int64),
        aligned(BLOCK, np.int32),
        quick.new_rounded(dim),
        quick.new_lowest(units),
        aligned(round_up(units, TILE) * (coarse.ROWS if coarse.suits(units, dim) else 1) + size, np.float32),
    )


@inline
def _fetch_part(x: AnyFloats, at: int, count: int, part: int, parts: int) -> None:
    """Start fetching a part of the next block's values. To ask for all at once would stall the CPU."""
    share = count // parts + 1
    fetch_ahead(x, at + part * share, at + (part + 1) * share)


@inline
def _search_quickly(
    index: Index, scratch: Scratch, x: AnyFloats, start: int, rows: int, has_gaps: bool, excludes: bool
) -> int:
    """Measure each row's likeliest unit, and note the limit: the highest score of a unit that could beat it.

    Return a bit for each row in which no other unit is within the limit.
    """
    weights, frame, tiles, pairs, step, box, slack, _ = index
    block, per_row, winners, excluded, rounded, lowest, _ = scratch
    dim, entries, lines = tiles.shape[1], pairs.shape[1] >> 1, len(lowest) - LINE
    quick.round_block(frame, box, block, rows, rounded)
    listed = quick.list_entries(rounded, entries, has_gaps)
    quick.clear_columns(lowest)
    for line in range(0, lines, 2):
        _fetch_part(x, (start + BLOCK) * dim, BLOCK * dim, line // 2, lines // 2)
        quick.score_two_lines(pairs, line, listed, rounded, excluded, excludes, lowest)
    likeliest, others = quick.likeliest_units(lowest)
    likeliest = lanes.minimum(likeliest, len(weights) - 1)
    store(winners, 0, lanes.convert(likeliest, np.int64))
    for row in range(rows):
        put(per_row, _SQUARED + row, squared_distance(weights, frame, block, row, item(winners, row)))
    reach = lanes.square_root(load(per_row, _SQUARED, BLOCK)) * (1 / step) + slack
    limits = (reach * reach - quick.squared_lengths(rounded, entries)) * 0.5
    store(per_row, _LIMIT, limits)
    # After a tie, the lowest line and column may cross at any unit, even one that may not win.
    is_allowed = lanes.bits(likeliest != load(excluded, 0, BLOCK))
    return lanes.bits(lanes.convert(others, np.float64) > limits) & is_allowed  # type: ignore[no-any-return]


@inline
def _search_coarsely(
    index: Index,
    in_bytes: coarse.ByteIndex,
    scratch: Scratch,
    x: AnyFloats,
    start: int,
    rows: int,
    has_gaps: bool,
) -> tuple[int, int]:
    """Return the rows that it has settled, and the candidates of all."""
    weights, frame, tiles = index[:3]
    block, per_row, winners, _, rounded, norms, rough = scratch
    strips, dim, most = in_bytes.strips, tiles.shape[1], len(weights) // _UNITS_FOR_MOST
    for row in range(rows):
        norm, moved = coarse.round_row(frame, in_bytes.level, block, row, rounded)
        put(norms, row, norm)
        put(per_row, _LIMIT + row, (moved + in_bytes.slack) * 1.001 + 0.01)
    gaps = rounded[coarse.ROWS * block.shape[1] :]
    coarse.list_gaps(block, rows if has_gaps else 0, gaps)
    for strip in range(len(strips)):
        _fetch_part(x, (start + coarse.ROWS) * dim, coarse.ROWS * dim, strip, len(strips))
        coarse.score_strip(strips, strip, rounded, norms, has_gaps, rough)
        coarse.take_out_gaps(strips, strip, rows if has_gaps else 0, gaps, rough)
    settled, candidates, step = 0, 0, index.step * in_bytes.level
    for row in range(rows):
        at, slack = row * len(tiles) * TILE, item(per_row, _LIMIT + row)
        match, count = careful.measure_candidates(
            weights, frame, block, row, rough, at, step, slack, -1, most
        )
        put(winners, row, match[0])
        put(per_row, _SQUARED + row, match[1])
        settled, candidates = settled | (count <= most) << row, candidates + count
    return settled, candidates


@kernel
def search_all(
    index: Index,
    in_bytes: coarse.ByteIndex | None,
    thresholds: Array,
    largest: float,
    cosine: bool,
    scratch: Scratch,
    x: AnyFloats,
    excluded: Array,
    codes: Array,
    distances: Array,
    novelty: Array,
) -> bool:
    """Sets of rows are kept as integers, with a bit for each."""
    weights, frame, tiles = index[:3]
    block, per_row, winners = scratch[:3]
    store(scratch.excluded, 0, lanes.splat(-1, np.int32, BLOCK))
    start = excess = 0  # of candidates, over the usual
    has_many_gaps = False
    while start < len(codes):
        is_coarse = in_bytes is not None and not (has_many_gaps or len(excluded)) and excess < len(weights)
        rows, blank, gaps = min(coarse.ROWS if is_coarse else BLOCK, len(codes) - start), 0, 0
        has_gaps = not read_block(x, start, rows, largest, block)
        store(per_row, _THRESHOLD, lanes.splat(item(thresholds, 0), np.float64, BLOCK))
        for row in range(rows if has_gaps else 0):
            missing = count_missing(block, row, largest)
            if missing < 0:
                return False
            put(per_row, _THRESHOLD + row, item(thresholds, missing))
            blank |= (missing >= (1 if cosine else tiles.shape[1])) << row
            gaps += missing
        has_many_gaps = gaps * _VALUES_FOR_A_GAP > rows * tiles.shape[1]
        if is_coarse and has_many_gaps:  # Read a whole block for `quick`.
            continue
        if cosine:
            to_directions(block, rows, per_row)
            blank |= lanes.bits(load(per_row, 0, BLOCK) == np.inf)
        for row in range(rows if len(excluded) else 0):
            lanes.as_written()
            put(scratch.excluded, row, item(excluded, start + row))

        unsettled, is_scored = (2 << rows - 1) - 1, rows >= _MIN_QUICK_ROWS and not is_coarse
        if in_bytes is not None and is_coarse:  # Numba does not compile this branch for None.
            settled, candidates = _search_coarsely(index, in_bytes, scratch, x, start, rows, has_gaps)
            unsettled &= blank | ~settled
            excess = max(excess + candidates - rows * (1 + len(weights) // _UNITS_FOR_USUAL), 0)
        elif is_scored:
            unsettled &= blank | ~_search_quickly(index, scratch, x, start, rows, has_gaps, len(excluded) > 0)
        while unsettled:
            row, unsettled = lanes.lowest_bit(unsettled), unsettled & (unsettled - 1)
            match, left_out = (-1, np.nan), item(scratch.excluded, row)
            if not blank >> row & 1:
                if is_scored and item(winners, row) != left_out:
                    match = item(winners, row), item(per_row, _SQUARED + row)
                    limit = item(per_row, _LIMIT + row)
                    match = quick.search_crossings(
                        weights, frame, block, row, scratch.lowest, limit, left_out, match
                    )
                if match[0] < 0:
                    slack = careful.score_row(frame, tiles, block, row, left_out, scratch.rough)
                    match, _ = careful.measure_candidates(
                        weights, frame, block, row, scratch.rough, 0, index.step, slack, left_out, CEILING
                    )
            put(winners, row, match[0])
            put(per_row, _SQUARED + row, match[1])

        for row in range(0, rows, STRIDE):
            lanes.as_written()
            squares = load(per_row, _SQUARED + row, STRIDE)
            # Between vectors of length 1, the squared distance is 2 (1 - cos).
            lengths = squares * 0.5 if cosine else lanes.square_root(squares)
            count = len(codes) - start - row  # What spills past this block is written over by the next.
            store_some(codes, start + row, load(winners, row, STRIDE), count)
            store_some(distances, start + row, lengths, count)
            store_some(novelty, start + row, lengths / load(per_row, _THRESHOLD + row, STRIDE), count)
        start += rows
    return True

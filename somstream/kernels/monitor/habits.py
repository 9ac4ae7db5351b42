"""How each column behaves on its own: its spread, its steps, and how long it repeats itself or is silent."""

import numpy as np

from somstream.kernels.jit import Array, inline, kernel
from somstream.kernels.vectors.lanes import item, maximum, minimum, splat
from somstream.kernels.vectors.rows import STRIDE, store_some, stride_of

COUNT, MEAN, DEVIATION, LOW, HIGH, MOVE, CHANGES, STEP, GAPS, RUNS, RUN_VALUES, HABITS = (
    *(0, 1, 2, 3, 4, 5, 6, 7),
    *(8, 10, 13, 16),
)
"""A column's habits. `MOVE` is the root mean square of its changes from one reading to the next, `CHANGES`
how many are not zero, and `STEP` the least of those. `GAPS` are its two longest silences. `RUNS` are its
three longest runs of equal readings, no two at the same value."""

_SILENT_THROUGHOUT = 1024  # missing readings in a row, from which those left out between were missing too
_UNFINISHED_COUNTS_FROM = 100  # rows. A shorter run or gap at the very end may be a fault that is beginning.


@inline
def _note_run(own: Array, length: float, value: float) -> None:
    if length <= own[RUNS + 2]:
        return
    place = 2
    for other in range(2):
        if own[RUN_VALUES + other] == value:
            place = other
    if length <= own[RUNS + place]:
        return
    while place and length > own[RUNS + place - 1]:
        own[RUNS + place], own[RUN_VALUES + place] = own[RUNS + place - 1], own[RUN_VALUES + place - 1]
        place -= 1
    own[RUNS + place], own[RUN_VALUES + place] = length, value


@inline
def _note_gap(own: Array, length: float) -> None:
    own[GAPS + 1] = max(own[GAPS + 1], min(own[GAPS], length))
    own[GAPS] = max(own[GAPS], length)


@kernel
def survey(rows: Array, numbers: Array, bounds: Array, habits: Array) -> None:
    """Fill in `habits`, which is [column, HABITS] of zeros, from rows that have these `numbers`.

    Readings are clipped to `bounds`, which is [2, column]. A run that spans rows which are left out is
    taken to have gone on through them.
    """
    width = rows.shape[1]
    for column in range(width):
        own, least, most = habits[column], bounds[0, column], bounds[1, column]
        origin = last = np.nan
        low, high, step = np.inf, -np.inf, np.inf
        count = total = squares = moves = changes = run = gap = piece = longest_piece = skipped = 0.0
        for row in range(len(rows)):
            value = item(rows, row * width + column)
            passed = item(numbers, row) - item(numbers, max(row - 1, 0))
            if value != value:
                skipped += passed - 1 if gap and passed else 0
                gap, piece = gap + 1, piece + 1 if passed == 1 else 1
                longest_piece = max(longest_piece, piece)
                continue
            value = min(max(value, least), most)
            if not count:
                origin = value  # Sums from a reading keep their digits under a large offset.
            elif value == last:
                run += 1 if gap else passed
            else:
                if run:
                    _note_run(own, run, last)
                change = abs(value - last)
                step, changes, moves, run = min(step, change), changes + 1, moves + change * change, 0.0
            if gap and count:
                _note_gap(own, gap + skipped if gap >= _SILENT_THROUGHOUT else longest_piece)
            gap = piece = longest_piece = skipped = 0.0
            count, total, squares = count + 1, total + (value - origin), squares + (value - origin) ** 2
            low, high, last = min(low, value), max(high, value), value
        if run >= _UNFINISHED_COUNTS_FROM:
            _note_run(own, run, last)
        if gap >= _UNFINISHED_COUNTS_FROM:
            _note_gap(own, gap + skipped if gap >= _SILENT_THROUGHOUT else longest_piece)
        if count:
            own[COUNT], own[MEAN], own[LOW], own[HIGH] = count, origin + total / count, low, high
            own[DEVIATION] = np.sqrt(max(squares / count - (total / count) ** 2, 0.0))
            own[MOVE], own[CHANGES], own[STEP] = np.sqrt(moves / count), changes, step if changes else 0.0


@kernel
def find_extremes(rows: Array, extremes: Array) -> None:
    """`extremes` is [2, stretch, column]: the least and the greatest reading in each stretch of rows."""
    stretches, width = extremes.shape[1:]
    for stretch in range(stretches):
        for at in range(0, width, STRIDE):
            low, high = splat(np.inf, np.float64, STRIDE), splat(-np.inf, np.float64, STRIDE)
            for row in range(len(rows) * stretch // stretches, len(rows) * (stretch + 1) // stretches):
                values = stride_of(rows, row, at)
                low, high = minimum(values, low), maximum(values, high)
            store_some(extremes, stretch * width + at, low, width - at)
            store_some(extremes, (stretches + stretch) * width + at, high, width - at)

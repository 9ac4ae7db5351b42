"""Running averages of levels and relations, by which a small lasting offset shows as well as a large one."""

import numpy as np

from somstream.kernels.jit import Array, inline, kernel
from somstream.kernels.monitor.residuals import Explained
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.lanes import Vector, absolute, fma, item, load, minimum, splat, store, where
from somstream.kernels.vectors.rows import STRIDE

SPANS = (1, 4, 12)
"""In samples."""
LEVEL, RELATION, RELATION_JUMP, SPREAD, JUMP, AVERAGES = 0, 3, 6, 7, 8, 9
"""The level over each span, the relation over each, and three that show noise: the mean sizes of the
relation's changes, of the level, and of the value's changes."""
LAST_RELATION, LAST_VALUE, GAP, RUNNING_ROWS = range(AVERAGES, AVERAGES + 4)
"""The running state is [RUNNING_ROWS, column]: the averages, and these. `GAP` counts missing readings."""

_GROWTH = 2  # times the short average, by which a value may pass the limit and count in full
_NOISE_SPAN = 16
_NOISE_CLIP = 4  # limits, so that a step or a spike does not pass for noise
_HELD_GAP = 8  # missing readings, through which a column's averages still count
_TINY = 1e-12  # Without it, an average of zeros would sink to subnormal numbers, which are slow.


@inline
def _within(value: Vector, most: Vector) -> Vector:
    return lanes.maximum(0 - most, minimum(most, value))


@inline
def _follow(running: Array, at: int, value: Vector, span: int, most: Vector) -> Vector:
    """Move an average towards a value, unless that is NaN, and keep its size within `most`."""
    old = load(running, at, STRIDE)
    new = _within(fma(value - old, 1 / span, old + _TINY), most)
    new = where(value == value, new, old)
    store(running, at, new)
    return new


@inline
def _follow_spans(running: Array, limits: Array, at: int, room: int, value: Vector) -> None:
    """The longer averages take some rows to believe a huge value, and let go as soon as it has passed.

    Otherwise one spike would look like many bad rows, and a large fault would seem to outlast its end.
    """
    short, long = at + room, at + 2 * room
    store(running, at, where(value == value, value, load(running, at, STRIDE)))
    value = _within(value, load(limits, at, STRIDE) + _GROWTH * absolute(load(running, short, STRIDE)))
    mean = _follow(running, short, value, SPANS[1], absolute(value) + 0.5 * load(limits, short, STRIDE))
    _follow(running, long, value, SPANS[2], absolute(mean) + 2 * load(limits, long, STRIDE))


@inline
def advance(running: Array, limits: Array, rows: Explained, start: int) -> None:
    """Take in the sample that lies at offset `start`. `limits` is [average, column]."""
    room = running.shape[1]
    for at in range(0, room, STRIDE):
        level = load(rows.levels, start + at, STRIDE)
        present = level == level
        relation = where(present, load(rows.relations, start + at, STRIDE), np.nan)
        _follow_spans(running, limits, LEVEL * room + at, room, level)
        _follow_spans(running, limits, RELATION * room + at, room, relation)
        value = load(rows.values, start + at, STRIDE)
        _follow_size(running, limits, JUMP * room + at, _change(running, LAST_VALUE * room + at, value))
        change = _change(running, LAST_RELATION * room + at, relation)
        _follow_size(running, limits, RELATION_JUMP * room + at, change)
        _follow_size(running, limits, SPREAD * room + at, level)
        store(running, GAP * room + at, where(present, 0, load(running, GAP * room + at, STRIDE) + 1))


@inline
def _change(running: Array, at: int, value: Vector) -> Vector:
    """From the last value that was present."""
    last = load(running, at, STRIDE)
    store(running, at, where(value == value, value, last))
    return value - last


@inline
def _follow_size(running: Array, limits: Array, at: int, value: Vector) -> None:
    most = _NOISE_CLIP * load(limits, at, STRIDE)
    _follow(running, at, minimum(most, absolute(value)), _NOISE_SPAN, most)


@inline
def current(running: Array, average: int, at: int) -> Vector:
    """A stride of one average, with zero for the columns that have long had no reading."""
    room = running.shape[1]
    is_recent = load(running, GAP * room + at, STRIDE) < _HELD_GAP
    return where(is_recent, load(running, average * room + at, STRIDE), 0)


@inline
def fourth_power(ratio: Vector) -> Vector:
    """Ratios are added up in this power: the worst counts most, and several that agree count for more."""
    square = lanes.maximum(_TINY, minimum(1e16, ratio * ratio))
    return square * square


@kernel
def measure_averages(
    running: Array, limits: Array, rows: Explained, numbers: Array, every: int, sampled: Array, peaks: Array
) -> None:
    """Run through rows with these `numbers`, and note the averages after one in `every`.

    `sampled` is [row, average, column], and its last row is that of the last row given. `peaks` is
    [stretch, average, column] of zeros, for the greatest size of each in equal stretches of the rows.
    """
    room = running.shape[1]
    due, taken = len(rows.values) - 1 - (len(sampled) - 1) * every, 0
    for row in range(len(rows.values)):
        # There is no jump between rows that did not follow each other.
        if not row or item(numbers, row) != item(numbers, row - 1) + 1:
            for at in range(LAST_RELATION * room, GAP * room, STRIDE):
                store(running, at, splat(np.nan, np.float32, STRIDE))
        advance(running, limits, rows, row * room)
        start = row * len(peaks) // len(rows.values) * AVERAGES * room
        for at in range(0, AVERAGES * room, STRIDE):
            size = absolute(load(running, at, STRIDE))
            store(peaks, start + at, lanes.maximum(size, load(peaks, start + at, STRIDE)))
        if row == due:
            for at in range(0, AVERAGES * room, STRIDE):
                store(sampled, taken * AVERAGES * room + at, load(running, at, STRIDE))
            due, taken = due + every, taken + 1


@kernel
def measure_wander(levels: Array, residuals: Array, reach: Array, sums: Array) -> None:
    """With residuals clipped to `reach`, and left out where the level is missing, add to `sums`.

    That is [4, column]: their count and squares, and the count and squares of their changes.
    """
    room = residuals.shape[1]
    for at in range(0, room, STRIDE):
        most, last = load(reach, at, STRIDE), splat(np.nan, np.float32, STRIDE)
        count = squares = changes = change_squares = splat(0, np.float32, STRIDE)
        for start in range(at, residuals.size, room):
            level = load(levels, start, STRIDE)
            value = _within(load(residuals, start, STRIDE), most)
            value = where(level == level, value, np.nan)
            count = where(value == value, count + 1, count)
            squares = where(value == value, fma(value, value, squares), squares)
            change, last = value - last, where(value == value, value, last)
            changes = where(change == change, changes + 1, changes)
            change_squares = where(change == change, fma(change, change, change_squares), change_squares)
        store(sums, at, count)
        store(sums, room + at, squares)
        store(sums, 2 * room + at, changes)
        store(sums, 3 * room + at, change_squares)

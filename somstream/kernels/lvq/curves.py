"""The curves: a softmax model that adds up, for each class, one broken line of each column.

A column is first squashed to u, between -REACH and REACH. Its line has KNOTS evenly spaced knots. If few of
the columns are numbers, each product of two of their u is a term too. So a sample is a short list of terms:
a row of a table that has a lane for each class, and what to multiply it by.

A table's rows are the bias, the products and then each column's knots. The table that takes the steps ends
with a slope for each column, which lets all its knots learn at once. Answers come from its running mean, in
which the slopes have been added to the knots.

Knots and products are many, and most have nothing to learn but noise. So a term's steps start short, and
lengthen as it grows.
"""

from typing import NamedTuple

import numpy as np

from somstream.kernels.jit import Array, inline, kernel
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.functions import exp
from somstream.kernels.vectors.lanes import (
    WIDTH,
    Vector,
    aligned,
    fma,
    item,
    load,
    load_like,
    put,
    round_up,
    store,
)
from somstream.kernels.vectors.rows import STRIDE, AnyFloats, any_stride, in_frame

KNOTS, REACH = 25, 3.0
HALFWAY = 2.5
"""The value in the frame at which u is half of REACH."""
MOST_PAIRED = 10
_SPACING = 2 * REACH / (KNOTS - 1)
_TWO = 2 * WIDTH
_PAIR_LANES = 16
_PAIR_GAIN = 1.5
_FARTHEST = 1e6
_FULL_PACE, _LEAST_PACE = 2.0, 0.05
_PACE_GAIN = 5.0  # for each unit of a term's size
_FEW_NUMBERS = 5  # With no more, the knots and products are too few to add up to much noise.


class Curves(NamedTuple):
    table: Array
    """[row, lane]. If it has fewer lanes than there are classes, there are no curves."""
    frame: Array
    """Each column's center and gain, and the least magnitude in the frame at which it has terms."""
    paired: Array
    """The columns that are multiplied with each other."""


class Terms(NamedTuple):
    """Scratch space for each column's slope, lower knot and upper knot, the bias and the products."""

    rows: Array
    factors: Array
    """Both have a slot for each sample that is listed at once. A slot of factors ends in spare room."""
    sums: Array
    """[2, lane]: the sum of the terms, and while learning, the error."""
    first_paces: Array
    """What each term's steps are multiplied by while it is 0."""


def first_knot(paired: int) -> int:
    """The row of the first column's, if so many columns are paired."""
    return 1 + paired * (paired + 1) // 2


def new_terms(curves: Curves, classes: int, slots: int = 1) -> Terms:
    start, fixed = 3 * curves.frame.shape[1], first_knot(len(curves.paired))
    rows = aligned((slots, round_up(start + fixed, 4)), np.int32)
    factors = aligned((slots, rows.shape[1] + 2 * _PAIR_LANES), np.float32)
    rows[:, start : start + fixed], factors[:, start] = np.arange(fixed), 1
    paired = len(curves.paired)
    paces = np.full(rows.shape[1], min(_FEW_NUMBERS / paired, 1) ** 2 if paired else _LEAST_PACE, np.float32)
    paces[: start // 3] = paces[start] = _FULL_PACE  # the slopes and the bias
    return Terms(rows, factors, aligned((2, round_up(classes, WIDTH)), np.float32), paces)


@inline
def list_terms(curves: Curves, terms: Terms, slot: int, x: AnyFloats, sample: int) -> None:
    """Those of x[sample]. A missing value has none, which is a factor of 0."""
    rows, factors = terms.rows[slot], terms.factors[slot]
    padded, paired = curves.frame.shape[1], len(curves.paired)
    first = 1 + paired * (paired + 1) // 2
    for at in range(0, padded, STRIDE):
        z = lanes.clamp(in_frame(curves.frame, any_stride(x, sample, at), at), _FARTHEST)
        is_there = lanes.convert(load(curves.frame, 2 * padded + at, STRIDE), np.float32) <= lanes.absolute(z)
        u = lanes.where(is_there, REACH * z / (lanes.absolute(z) + HALFWAY), 0)
        place, columns = (u + REACH) * (1 / _SPACING), lanes.lane_numbers(STRIDE) + at
        knot = lanes.minimum(lanes.convert(place, np.int32), KNOTS - 2)
        upper, row = place - lanes.convert(knot, np.float32), columns * KNOTS + knot + first
        store(rows, at, lanes.where(is_there, columns + len(curves.table), 0))
        store(rows, padded + at, lanes.where(is_there, row, 0))
        store(rows, 2 * padded + at, lanes.where(is_there, row + 1, 0))
        store(factors, at, u)
        store(factors, padded + at, lanes.where(is_there, 1 - upper, 0))
        store(factors, 2 * padded + at, lanes.where(is_there, upper, 0))
    earlier, at = lanes.splat(0, np.float32, _PAIR_LANES), 3 * padded + 1
    for place in range(paired):
        u = item(factors, item(curves.paired, place))
        earlier = lanes.where(lanes.lane_numbers(_PAIR_LANES) == place, u, earlier)
        store(factors, at, earlier * (u * np.float32(_PAIR_GAIN)))
        at += place + 1


@inline
def _add_lanes(table: Array, terms: Terms, slot: int, start: int, lane: int, zero: Vector) -> None:
    """`add_up`, for as many classes from `lane` as `zero` has lanes."""
    rows, factors, width = terms.rows[slot], terms.factors[slot], table.shape[1]
    a = b = c = d = zero
    for at in range(start, len(rows), 4):
        lanes.as_written()
        a = fma(item(factors, at), load_like(table, item(rows, at) * width + lane, zero), a)
        b = fma(item(factors, at + 1), load_like(table, item(rows, at + 1) * width + lane, zero), b)
        c = fma(item(factors, at + 2), load_like(table, item(rows, at + 2) * width + lane, zero), c)
        d = fma(item(factors, at + 3), load_like(table, item(rows, at + 3) * width + lane, zero), d)
    store(terms.sums, lane, (a + b) + (c + d))


@inline
def add_up(table: Array, terms: Terms, slot: int, start: int, classes: int) -> None:
    """Fill in the sums of the terms from `start` on."""
    start = start if classes <= table.shape[1] else terms.rows.shape[1]
    for lane in range(0, classes, _TWO):
        lanes.as_written()
        if classes - lane > WIDTH:  # Finding a term's row costs more than adding it.
            _add_lanes(table, terms, slot, start, lane, lanes.splat(0, np.float32, _TWO))
        else:
            _add_lanes(table, terms, slot, start, lane, lanes.splat(0, np.float32, WIDTH))


@inline
def set_prior(terms: Terms, label: int, weight: float) -> None:
    """Before `step`: how common each class is where its sample was drawn from, in any unit."""
    put(terms.sums, terms.sums.shape[1] + label, weight)


@inline
def step(live: Array, squares: Array, terms: Terms, label: int, classes: int, rate: float) -> None:
    """One AdaGrad step down the log loss. Since it allows for the prior, curves hold likelihood ratios."""
    (rows, factors, sums, first_paces), width, errors = terms, live.shape[1], terms.sums.shape[1]
    add_up(live, terms, 0, 0, classes)
    highest, all_odds = load(sums, 0, WIDTH), lanes.splat(0, np.float32, WIDTH)
    for lane in range(WIDTH, classes, WIDTH):
        highest = lanes.maximum(load(sums, lane, WIDTH), highest)
    top = -lanes.least(0 - highest)
    for lane in range(0, classes, WIDTH):
        prior = lanes.where(lanes.lane_numbers(WIDTH) + lane < classes, load(sums, errors + lane, WIDTH), 0)
        odds = exp(load(sums, lane, WIDTH) - top) * prior
        store(sums, errors + lane, odds)
        all_odds = all_odds + odds
    total = lanes.total(all_odds)
    for lane in range(0, classes, WIDTH):
        chances = load(sums, errors + lane, WIDTH) / total
        error = lanes.where(lanes.lane_numbers(WIDTH) + lane == label, chances - 1, chances)
        for at in range(rows.shape[1]):
            if item(factors, at):
                cell, slope = item(rows, at) * width + lane, error * item(factors, at)
                square = fma(slope, slope, load(squares, cell, WIDTH))
                store(squares, cell, square)
                value = load(live, cell, WIDTH)
                pace = fma(lanes.absolute(value), _PACE_GAIN, item(first_paces, at))
                length = rate * lanes.minimum(pace, _FULL_PACE) / lanes.square_root(square)
                store(live, cell, value - length * slope)


@inline
def average(curves: Curves, live: Array, squares: Array, classes: int, rate: float, kept: float) -> None:
    """Move the mean `rate` of the way to the live table, and fade AdaGrad's sums, or it would freeze."""
    mean, width = curves.table, live.shape[1]
    first = len(mean) - KNOTS * (len(live) - len(mean))
    for row in range(len(live)):
        column, knot = divmod(max(row - first, 0), KNOTS)
        u = np.float32(knot * _SPACING - REACH if row >= first else 0)
        for lane in range(0, classes, WIDTH):
            cell = row * width + lane
            store(squares, cell, fma(load(squares, cell, WIDTH) - 1, kept, 1))
            if row < len(mean):
                value = fma(
                    u, load(live, (len(mean) + column) * width + lane, WIDTH), load(live, cell, WIDTH)
                )
                store(mean, cell, fma(value - load(mean, cell, WIDTH), rate, load(mean, cell, WIDTH)))


@kernel
def add_by_column(curves: Curves, terms: Terms, x: AnyFloats, pairs: Array, pushes: Array) -> None:
    """Add to [sample, column] its terms' sum for one class less that for another. `pairs` is [sample, 2]."""
    rows, factors, padded, table = terms.rows[0], terms.factors[0], curves.frame.shape[1], curves.table
    for sample in range(len(pushes)):
        list_terms(curves, terms, 0, x, sample)
        for side in range(2):
            label, sign, at = pairs[sample, side], 1 - 2 * side, 3 * padded + 1
            for column in range(pushes.shape[1]):
                for term in (padded + column, 2 * padded + column):
                    pushes[sample, column] += sign * factors[term] * table[rows[term], label]
            for place in range(len(curves.paired)):
                for other in range(place + 1):
                    half = sign * factors[at] * table[rows[at], label] / 2
                    pushes[sample, curves.paired[place]] += half
                    pushes[sample, curves.paired[other]] += half
                    at += 1

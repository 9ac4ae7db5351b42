"""Turning samples into directions: float32 rows of length 1, or of zeros for silence."""

from typing import NamedTuple

import numpy as np

from somstream.kernels.assom.products import SPAN
from somstream.kernels.assom.rounded import rounded
from somstream.kernels.jit import Array, inline
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.lanes import aligned, as_written, item, load, put, store
from somstream.kernels.vectors.rows import AnyFloats

_MIN_SQUARED, _MAX_SQUARED = 1e-24, 1e36  # squared lengths between which float32 is precise
_SURELY_IN_RANGE = 1e18  # a larger magnitude is left for the caller to check


class Directions(NamedTuple):
    rows: Array
    pairs: Array
    """The rows, rounded to 16 bits."""
    means: Array
    gains: Array
    """[row]: what gave it length 1. Zero for silence."""


def new_directions(count: int, size: int) -> Directions:
    rows, pairs = aligned((count, size), np.float32), aligned((count, size // 2), np.int32)
    return Directions(rows, pairs, np.zeros(count, np.float32), np.zeros(count, np.float32))


@inline
def _shift(x: Array, first: int, count: int, center: bool, out: Directions) -> bool:
    """Copy samples and note their means. Are their first values surely in range?

    With `center`, a sample's first value is subtracted in its own type. An offset then costs no precision,
    and a constant becomes exactly zero.
    """
    dim, size, in_range = x.shape[1], out.rows.shape[1], True
    last = size - SPAN
    inside, share = lanes.lane_numbers(SPAN) < dim - last, 1 / dim if center else 0.0
    for row in range(count):
        start = (first + row) * dim
        origin = lanes.splat(item(x, start), x.dtype, SPAN) if center else lanes.splat(0, x.dtype, SPAN)
        in_range &= abs(item(x, start)) < _SURELY_IN_RANGE
        shifted = lanes.load_where(x, start + last, inside) - origin
        sums = lanes.convert(lanes.where(inside, shifted, 0), np.float32)
        store(out.rows, row * size + last, sums)
        for at in range(0, last, SPAN):
            as_written()
            values = lanes.convert(load(x, start + at, SPAN) - origin, np.float32)
            store(out.rows, row * size + at, values)
            sums = sums + values
        put(out.means, row, lanes.total(sums) * share)
    return in_range


@inline
def _center(out: Directions, row: int, dim: int) -> float:
    """Subtract a row's mean, and return its squared length."""
    size, mean = out.rows.shape[1], item(out.means, row)
    last = size - SPAN
    inside = lanes.lane_numbers(SPAN) < dim - last
    values = lanes.where(inside, load(out.rows, row * size + last, SPAN) - mean, 0)
    store(out.rows, row * size + last, values)
    sums = values * values
    for at in range(row * size, row * size + last, SPAN):
        as_written()
        values = load(out.rows, at, SPAN) - mean
        store(out.rows, at, values)
        sums = lanes.fma(values, values, sums)
    return lanes.total(sums)  # type: ignore[no-any-return]


@inline
def _value(x: AnyFloats, at: int) -> float:
    return item(x.singles, at) if len(x.singles) else item(x.doubles, at)  # type: ignore[no-any-return]


@inline
def _rescale(x: AnyFloats, sample: int, dim: int, center: bool, out: Directions, row: int) -> float:
    """Copy a sample that float32 cannot square, divided by its largest value, which is returned."""
    origin, peak, sums = _value(x, sample * dim) if center else 0.0, 0.0, 0.0
    for at in range(sample * dim, (sample + 1) * dim):
        apart = abs(_value(x, at) - origin)
        peak = max(peak, apart) if apart == apart else np.inf
    for feature in range(dim):
        value = (_value(x, sample * dim + feature) - origin) / peak if 0 < peak < np.inf else 0.0
        put(out.rows, row * out.rows.shape[1] + feature, value)
        sums += value
    put(out.means, row, sums / dim if center else 0.0)
    return peak


@inline
def read_directions(x: AnyFloats, first: int, count: int, dim: int, center: bool, out: Directions) -> bool:
    """Fill `out` from `count` samples. Return False if they may hold a value that is huge or missing.

    Each pass runs over all the rows, so that the CPU need not wait for one row's sum before going on.
    """
    if len(x.singles):
        in_range = _shift(x.singles, first, count, center, out)
    else:
        in_range = _shift(x.doubles, first, count, center, out)
    for row in range(count):
        squared = _center(out, row, dim)
        if not _MIN_SQUARED < squared < _MAX_SQUARED:
            in_range &= _rescale(x, first + row, dim, center, out, row) < _SURELY_IN_RANGE
            squared = _center(out, row, dim)
        put(out.gains, row, np.float32(1) / np.sqrt(squared) if squared else np.float32(0))
    size = out.rows.shape[1]
    for row in range(count):
        gain = item(out.gains, row)
        for at in range(row * size, (row + 1) * size, SPAN):
            as_written()
            values = load(out.rows, at, SPAN) * gain
            store(out.rows, at, values)
            store(out.pairs, at >> 1, rounded(values))
    return in_range


@inline
def count_nonsilent(directions: Directions, first: int, count: int) -> int:
    nonsilent = 0
    for row in range(first, first + count):
        nonsilent += item(directions.gains, row) > 0
    return nonsilent

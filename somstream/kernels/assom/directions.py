"""Turning samples into directions: float32 rows of length 1, or of zeros for silence."""

from typing import NamedTuple

import numpy as np

from somstream.kernels.assom.products import SPAN
from somstream.kernels.assom.rounded import rounded
from somstream.kernels.jit import Array, inline, read_only
from somstream.kernels.vectors.lanes import (
    aligned,
    convert,
    fma,
    item,
    lane_numbers,
    load,
    load_where,
    prefetch,
    put,
    splat,
    store,
    total,
    where,
)

_FAINT, _LOUD = 1e-24, 1e36  # squared lengths between which float32 is precise
_LARGE = 1e18
_NO_SINGLES, _NO_DOUBLES = (read_only(np.empty((0, 0), dtype)) for dtype in (np.float32, np.float64))


class Source(NamedTuple):
    """Samples of either type, with the other array empty, so that one compiled kernel reads both."""

    singles: Array
    doubles: Array


def source_of(x: Array) -> Source:
    return Source(read_only(x), _NO_DOUBLES) if x.dtype == np.float32 else Source(_NO_SINGLES, read_only(x))


class Directions(NamedTuple):
    rows: Array
    words: Array
    """The rows, rounded."""
    means: Array
    gains: Array
    """[row]: what gave it length 1. Zero for silence."""


def new_directions(count: int, size: int) -> Directions:
    rows, words = aligned((count, size), np.float32), aligned((count, size // 2), np.int32)
    return Directions(rows, words, np.zeros(count, np.float32), np.zeros(count, np.float32))


@inline
def _shift(x: Array, first: int, count: int, center: bool, out: Directions) -> bool:
    """Copy samples and note their means. Are their first values moderate?

    With `center`, a sample's first value is subtracted in its own type. An offset then costs no precision,
    and a constant becomes exactly zero.
    """
    dim, size, moderate = x.shape[1], out.rows.shape[1], True
    last = size - SPAN
    inside, share = lane_numbers(SPAN) < dim - last, 1 / dim if center else 0.0
    for row in range(count):
        start = (first + row) * dim
        origin = splat(item(x, start), x.dtype, SPAN) if center else splat(0, x.dtype, SPAN)
        moderate &= abs(item(x, start)) < _LARGE
        sums = convert(where(inside, load_where(x, start + last, inside) - origin, 0), np.float32)
        store(out.rows, row * size + last, sums)
        for at in range(0, last, SPAN):
            values = convert(load(x, start + at, SPAN) - origin, np.float32)
            store(out.rows, row * size + at, values)
            sums = sums + values
        put(out.means, row, total(sums) * share)
    return moderate


@inline
def _center(out: Directions, row: int, dim: int) -> float:
    """Subtract a row's mean, and return its squared length."""
    size, mean = out.rows.shape[1], item(out.means, row)
    last = size - SPAN
    values = where(lane_numbers(SPAN) < dim - last, load(out.rows, row * size + last, SPAN) - mean, 0)
    store(out.rows, row * size + last, values)
    sums = values * values
    for at in range(row * size, row * size + last, SPAN):
        values = load(out.rows, at, SPAN) - mean
        store(out.rows, at, values)
        sums = fma(values, values, sums)
    return total(sums)  # type: ignore[no-any-return]


@inline
def _value(x: Source, at: int) -> float:
    return item(x.singles, at) if len(x.singles) else item(x.doubles, at)  # type: ignore[no-any-return]


@inline
def _rescale(x: Source, sample: int, dim: int, center: bool, out: Directions, row: int) -> float:
    """Copy a sample that float32 cannot square, over its largest value, which is returned."""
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
def read_directions(x: Source, first: int, count: int, dim: int, center: bool, out: Directions) -> bool:
    """Fill `out` from `count` samples. Return False if they may hold a value that is huge or missing.

    Each stage runs over all the rows, so that none waits for the sum before it.
    """
    if len(x.singles):
        moderate = _shift(x.singles, first, count, center, out)
    else:
        moderate = _shift(x.doubles, first, count, center, out)
    for row in range(count):
        squared = _center(out, row, dim)
        if not _FAINT < squared < _LOUD:
            moderate &= _rescale(x, first + row, dim, center, out, row) < _LARGE
            squared = _center(out, row, dim)
        put(out.gains, row, np.float32(1) / np.sqrt(squared) if squared else np.float32(0))
    size = out.rows.shape[1]
    for row in range(count):
        gain = item(out.gains, row)
        for at in range(row * size, (row + 1) * size, SPAN):
            values = load(out.rows, at, SPAN) * gain
            store(out.rows, at, values)
            store(out.words, at >> 1, rounded(values))
    return moderate


@inline
def fetch_ahead(x: Source, start: int, stop: int) -> None:
    """Start fetching the values from offset `start` to `stop`, which may lie past the end."""
    if len(x.singles):
        for at in range(start, stop, 16):
            prefetch(x.singles, at)
    else:
        for at in range(start, stop, 8):
            prefetch(x.doubles, at)


@inline
def count_audible(directions: Directions, first: int, count: int) -> int:
    audible = 0
    for row in range(first, first + count):
        audible += item(directions.gains, row) > 0
    return audible

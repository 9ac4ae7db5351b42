"""Projections of vectors of length 1 in 16-bit integers, which a CPU multiplies twice as fast as floats.

A pair of features fills 32 bits. Basis vectors lie in panels, [panel, pair, column], so that one lane is
one basis vector and no sum crosses lanes. WIDTH modules form a group, and a group's columns are its
first basis vectors, then its second, and so on.
"""

from typing import Any

import numpy as np

from somstream.kernels.assom.products import ROWS, SPAN
from somstream.kernels.jit import Array, inline
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.integer_dots import add_pair_dots
from somstream.kernels.vectors.lanes import as_written, ROUNDER, WIDTH, Vector, aligned, item, load, put, round_up, store

ONE = 32_000.0
"""What 1 is rounded to. No dot product of two vectors of this length overflows 32 bits."""
PANEL = 2 * WIDTH


def new_panels(units: int, rank: int, size: int) -> Array:
    return aligned((-(-round_up(units, WIDTH) * rank // PANEL), size // 2, PANEL), np.int32)


@inline
def rounded(values: Vector) -> Vector:
    return lanes.convert(lanes.reinterpret(lanes.fma(values, ONE, ROUNDER), np.int32), np.int16)


@inline
def round_module(bases: Array, unit: int, panels: Array, spare: Array) -> None:
    """Bring a module's columns up to date. `spare` has room for a span's pairs."""
    _, rank, size = bases.shape
    for vector in range(rank):
        column = (unit & -WIDTH) * rank + (unit & (WIDTH - 1)) + vector * WIDTH
        start = (column & -PANEL) * (size >> 1) + (column & (PANEL - 1))
        for at in range(0, size, SPAN):
            as_written()
            store(spare, 0, rounded(load(bases, (unit * rank + vector) * size + at, SPAN)))
            for pair in range(SPAN // 2):
                put(panels, start + at * WIDTH + pair * PANEL, item(spare, pair))


@inline
def _add_pair(sums: Any, pairs: Array, at: int, left: Vector, right: Vector) -> Any:
    pair = lanes.splat(item(pairs, at), np.int32, WIDTH)
    return add_pair_dots(sums[0], pair, left), add_pair_dots(sums[1], pair, right)


@inline
def _put_squares(squares: Array, at: int, sums: Any) -> None:
    left, right = lanes.convert(sums[0], np.float32), lanes.convert(sums[1], np.float32)
    store(squares, at, left * left)
    store(squares, at + WIDTH, right * right)


@inline
def square_dots(panels: Array, dim: int, pairs: Array, first: int, count: int, squares: Array) -> None:
    """squares[i, column] = (pairs[first + i] . that basis vector)^2, for `count` rows.

    Both arrays need room for a whole number of ROWS.
    """
    stride, columns, zero = pairs.shape[1], squares.shape[1], lanes.splat(0, np.int32, WIDTH)
    for panel in range(len(panels)):
        start, done = panel * stride * PANEL, 0
        while count - done > 2:  # One or two rows are quicker on their own.
            a = b = c = d = e = zero, zero
            at = (first + done) * stride
            for pair in range((dim + 1) >> 1):
                left = load(panels, start + pair * PANEL, WIDTH)
                right = load(panels, start + pair * PANEL + WIDTH, WIDTH)
                a = _add_pair(a, pairs, at + pair, left, right)
                b = _add_pair(b, pairs, at + stride + pair, left, right)
                c = _add_pair(c, pairs, at + 2 * stride + pair, left, right)
                d = _add_pair(d, pairs, at + 3 * stride + pair, left, right)
                e = _add_pair(e, pairs, at + 4 * stride + pair, left, right)
            to = done * columns + panel * PANEL
            _put_squares(squares, to, a)
            _put_squares(squares, to + columns, b)
            _put_squares(squares, to + 2 * columns, c)
            _put_squares(squares, to + 3 * columns, d)
            _put_squares(squares, to + 4 * columns, e)
            done += ROWS
        for row in range(done, count):
            a = zero, zero
            for pair in range((dim + 1) >> 1):
                left = load(panels, start + pair * PANEL, WIDTH)
                right = load(panels, start + pair * PANEL + WIDTH, WIDTH)
                a = _add_pair(a, pairs, (first + row) * stride + pair, left, right)
            _put_squares(squares, row * columns + panel * PANEL, a)

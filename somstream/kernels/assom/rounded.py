"""Projections of vectors of length 1 in 16-bit integers, which a CPU multiplies twice as fast as floats.

A pair of features fills 32 bits. Basis vectors lie in panels, [panel, run, column, pair], where a run is a
few consecutive pairs. Short runs leave few lanes to add up at the end. Long ones let learning bring a vector
up to date in few writes. WIDTH modules form a group, and a group's columns are its first basis vectors, then
its second, and so on.
"""

import numpy as np

from somstream.kernels.assom.products import ROWS, SPAN
from somstream.kernels.jit import Array, inline
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.integer_dots import add_pair_dots
from somstream.kernels.vectors.lanes import ROUNDER, WIDTH, Vector, aligned, as_written, load, round_up, store

ONE = 32_000.0
"""What 1 is rounded to. No dot product of two vectors of this length overflows 32 bits."""
_RUN = 4 if WIDTH == 16 else 1  # pairs; AVX2 adds up lanes too slowly to gain from more
_LANES = WIDTH * (4 if WIDTH == 16 else 2)  # as many as the registers can hold for each of ROWS
PANEL = _LANES // _RUN
"""Its columns."""


def new_panels(units: int, rank: int, size: int) -> Array:
    return aligned((-(-round_up(units, WIDTH) * rank // PANEL), size // 2 // _RUN, _LANES), np.int32)


@inline
def rounded(values: Vector) -> Vector:
    return lanes.convert(lanes.reinterpret(lanes.fma(values, ONE, ROUNDER), np.int32), np.int16)


@inline
def round_module(bases: Array, unit: int, panels: Array, spare: Array) -> None:
    """Bring a module's columns up to date. `spare` has room for a span's pairs."""
    _, rank, size = bases.shape
    for vector in range(rank):
        column = (unit & -WIDTH) * rank + (unit & (WIDTH - 1)) + vector * WIDTH
        start = (column & -PANEL) * (size >> 1) + (column & (PANEL - 1)) * _RUN
        for at in range(0, size, SPAN):
            as_written()
            store(spare, 0, rounded(load(bases, (unit * rank + vector) * size + at, SPAN)))
            for pair in range(0, SPAN // 2, _RUN):
                store(panels, start + ((at >> 1) + pair) * PANEL, load(spare, pair, _RUN))


@inline
def _add_run(sums: Vector, pairs: Array, at: int, vectors: Vector) -> Vector:
    return add_pair_dots(sums, lanes.cycled(load(pairs, at, _RUN), _LANES), vectors)


@inline
def _put_squares(squares: Array, at: int, sums: Vector) -> None:
    dots = lanes.convert(lanes.add_runs(sums, _RUN), np.float32)
    store(squares, at, dots * dots)


@inline
def square_dots(panels: Array, dim: int, pairs: Array, first: int, count: int, squares: Array) -> None:
    """squares[i, column] = (pairs[first + i] . that basis vector)^2, for `count` rows.

    Both arrays need room for a whole number of ROWS.
    """
    stride, columns, zero = pairs.shape[1], squares.shape[1], lanes.splat(0, np.int32, _LANES)
    for panel in range(len(panels)):
        start, done = panel * stride * PANEL, 0
        while count - done > 2:  # One or two rows are quicker on their own.
            a = b = c = d = e = zero
            at = (first + done) * stride
            for pair in range(0, (dim + 1) >> 1, _RUN):
                as_written()
                vectors = load(panels, start + pair * PANEL, _LANES)
                a = _add_run(a, pairs, at + pair, vectors)
                b = _add_run(b, pairs, at + stride + pair, vectors)
                c = _add_run(c, pairs, at + 2 * stride + pair, vectors)
                d = _add_run(d, pairs, at + 3 * stride + pair, vectors)
                e = _add_run(e, pairs, at + 4 * stride + pair, vectors)
            to = done * columns + panel * PANEL
            _put_squares(squares, to, a)
            _put_squares(squares, to + columns, b)
            _put_squares(squares, to + 2 * columns, c)
            _put_squares(squares, to + 3 * columns, d)
            _put_squares(squares, to + 4 * columns, e)
            done += ROWS
        for row in range(done, count):
            a = zero
            for pair in range(0, (dim + 1) >> 1, _RUN):
                vectors = load(panels, start + pair * PANEL, _LANES)
                a = _add_run(a, pairs, (first + row) * stride + pair, vectors)
            _put_squares(squares, row * columns + panel * PANEL, a)

"""Dot products and sums of float32 vectors that are padded with zeros to whole spans.

Here a vector is given as an array and an offset. ROWS rows at a time share each load of the other vector.
"""

import numpy as np

from somstream.kernels.jit import Array, inline
from somstream.kernels.vectors.lanes import as_written, fma, item, load, put, splat, store, total

SPAN = 16
"""Features that are read at once. It is the same on every CPU, and so is the order of every sum."""
ROWS = 5


@inline
def dot(a: Array, a_at: int, b: Array, b_at: int, size: int) -> float:
    sums = splat(0, np.float32, SPAN)
    for at in range(0, size, SPAN):
        as_written()
        sums = fma(load(a, a_at + at, SPAN), load(b, b_at + at, SPAN), sums)
    return total(sums)  # type: ignore[no-any-return]


@inline
def dot_rows(vector: Array, start: int, rows: Array, first: int, count: int, dots: Array, to: int) -> None:
    """dots[to + i] = vector . rows[first + i], for `count` rows."""
    size, done = rows.shape[-1], 0
    while done + ROWS <= count:
        a = b = c = d = e = splat(0, np.float32, SPAN)
        for at in range(0, size, SPAN):
            as_written()
            values, place = load(vector, start + at, SPAN), (first + done) * size + at
            a = fma(values, load(rows, place, SPAN), a)
            b = fma(values, load(rows, place + size, SPAN), b)
            c = fma(values, load(rows, place + 2 * size, SPAN), c)
            d = fma(values, load(rows, place + 3 * size, SPAN), d)
            e = fma(values, load(rows, place + 4 * size, SPAN), e)
        put(dots, to + done, total(a))
        put(dots, to + done + 1, total(b))
        put(dots, to + done + 2, total(c))
        put(dots, to + done + 3, total(d))
        put(dots, to + done + 4, total(e))
        done += ROWS
    for row in range(done, count):
        put(dots, to + row, dot(vector, start, rows, (first + row) * size, size))


@inline
def add_row(vector: Array, start: int, rows: Array, row: int, factor: float) -> None:
    """vector += factor * rows[row]"""
    size = rows.shape[-1]
    for at in range(0, size, SPAN):
        as_written()
        values = load(rows, row * size + at, SPAN)
        store(vector, start + at, fma(values, factor, load(vector, start + at, SPAN)))


@inline
def add_rows(vector: Array, start: int, rows: Array, count: int, dots: Array, to: int, gain: float) -> None:
    """vector += gain * dots[to + i] * rows[i], for the first `count` rows."""
    size, done = rows.shape[-1], 0
    while done + ROWS <= count:
        a, b = gain * item(dots, to + done), gain * item(dots, to + done + 1)
        c, d = gain * item(dots, to + done + 2), gain * item(dots, to + done + 3)
        e = gain * item(dots, to + done + 4)
        for at in range(0, size, SPAN):
            as_written()
            place = done * size + at
            sums = fma(load(rows, place, SPAN), a, load(vector, start + at, SPAN))
            sums = fma(load(rows, place + size, SPAN), b, sums)
            sums = fma(load(rows, place + 2 * size, SPAN), c, sums)
            sums = fma(load(rows, place + 3 * size, SPAN), d, sums)
            store(vector, start + at, fma(load(rows, place + 4 * size, SPAN), e, sums))
        done += ROWS
    for row in range(done, count):
        add_row(vector, start, rows, row, gain * item(dots, to + row))

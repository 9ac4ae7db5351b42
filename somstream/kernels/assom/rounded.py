"""Projections of vectors of length 1 in 16-bit integers, which a CPU multiplies twice as fast as floats.

Two features make a 32-bit word. Basis vectors lie in panels, [panel, word, column], so that one lane is
one basis vector and no sum crosses lanes. WIDTH modules form a group, and a group's columns are its
first basis vectors, then its second, and so on.
"""

from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from somstream.kernels.assom.products import ROWS, SPAN
from somstream.kernels.jit import Array, inline
from somstream.kernels.vectors.lanes import (
    HAS_BYTE_DOT,
    WIDTH,
    Lanes,
    Vector,
    aligned,
    convert,
    fma,
    item,
    load,
    put,
    reinterpret,
    round_up,
    splat,
    store,
)

ONE = 32_000.0
"""What 1 is rounded to. No dot product of two vectors of this length overflows 32 bits."""
PANEL = 2 * WIDTH
_WHOLE = 1.5 * 2**23  # adding this to a float32 rounds it, and leaves the integer in the low bits
_SUMS = WIDTH if HAS_BYTE_DOT else 2 * WIDTH  # x86 adds a word's two products at once; others keep both


def new_panels(units: int, rank: int, size: int) -> Array:
    return aligned((-(-round_up(units, WIDTH) * rank // PANEL), size // 2, PANEL), np.int32)


def _add_products(_: Any, sums: Any, a: Any, b: Any) -> Any:
    """sums + the products of the 16-bit halves of two registers."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        halves, result = ir.VectorType(ir.IntType(16), 2 * WIDTH), values[0].type
        pair = [builder.bitcast(value, halves) for value in values[1:]]
        if not HAS_BYTE_DOT:
            return builder.add(values[0], builder.mul(*(builder.sext(half, result) for half in pair)))
        name = "llvm.x86.avx512.pmaddw.d.512" if WIDTH == 16 else "llvm.x86.avx2.pmadd.wd"
        multiply = cgutils.get_or_insert_function(builder.module, ir.FunctionType(result, [halves] * 2), name)
        return builder.add(values[0], builder.call(multiply, pair))

    return sums(sums, a, b), emit


def _by_word(_: Any, sums: Any) -> Any:
    """One sum for each word."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if _SUMS == WIDTH:
            return values[0]
        order = ir.VectorType(ir.IntType(32), WIDTH)
        picks = (ir.Constant(order, list(range(half, _SUMS, 2))) for half in (0, 1))
        return builder.add(*(builder.shuffle_vector(values[0], values[0], pick) for pick in picks))

    return Lanes(types.int32, WIDTH)(sums), emit


add_products, by_word = (cast(Any, intrinsic(define)) for define in (_add_products, _by_word))


@inline
def rounded(values: Vector) -> Vector:
    return convert(reinterpret(fma(values, ONE, _WHOLE), np.int32), np.int16)


@inline
def column_of(unit: int, rank: int) -> int:
    """Of a module's first basis vector. The others follow WIDTH apart."""
    return (unit & -WIDTH) * rank + (unit & (WIDTH - 1))


@inline
def round_module(bases: Array, unit: int, panels: Array, spare: Array) -> None:
    """Bring a module's columns up to date. `spare` has room for a span's words."""
    _, rank, size = bases.shape
    for vector in range(rank):
        column = column_of(unit, rank) + vector * WIDTH
        start = (column & -PANEL) * (size >> 1) + (column & (PANEL - 1))
        for at in range(0, size, SPAN):
            store(spare, 0, rounded(load(bases, (unit * rank + vector) * size + at, SPAN)))
            for word in range(SPAN // 2):
                put(panels, start + at * WIDTH + word * PANEL, item(spare, word))


@inline
def _add_word(sums: Any, words: Array, at: int, left: Vector, right: Vector) -> Any:
    word = splat(item(words, at), np.int32, WIDTH)
    return add_products(sums[0], word, left), add_products(sums[1], word, right)


@inline
def _put_squares(squares: Array, at: int, sums: Any) -> None:
    left, right = convert(by_word(sums[0]), np.float32), convert(by_word(sums[1]), np.float32)
    store(squares, at, left * left)
    store(squares, at + WIDTH, right * right)


@inline
def square_dots(panels: Array, dim: int, words: Array, first: int, count: int, squares: Array) -> None:
    """squares[i, column] = (words[first + i] . that basis vector)^2, for `count` rows.

    Both arrays need room for a whole number of ROWS.
    """
    stride, columns, zero = words.shape[1], squares.shape[1], splat(0, np.int32, _SUMS)
    for panel in range(len(panels)):
        start, done = panel * stride * PANEL, 0
        while count - done > 2:
            a = b = c = d = e = zero, zero
            at = (first + done) * stride
            for word in range((dim + 1) >> 1):
                left = load(panels, start + word * PANEL, WIDTH)
                right = load(panels, start + word * PANEL + WIDTH, WIDTH)
                a = _add_word(a, words, at + word, left, right)
                b = _add_word(b, words, at + stride + word, left, right)
                c = _add_word(c, words, at + 2 * stride + word, left, right)
                d = _add_word(d, words, at + 3 * stride + word, left, right)
                e = _add_word(e, words, at + 4 * stride + word, left, right)
            to = done * columns + panel * PANEL
            _put_squares(squares, to, a)
            _put_squares(squares, to + columns, b)
            _put_squares(squares, to + 2 * columns, c)
            _put_squares(squares, to + 3 * columns, d)
            _put_squares(squares, to + 4 * columns, e)
            done += ROWS
        for row in range(done, count):
            a = zero, zero
            for word in range((dim + 1) >> 1):
                left = load(panels, start + word * PANEL, WIDTH)
                right = load(panels, start + word * PANEL + WIDTH, WIDTH)
                a = _add_word(a, words, (first + row) * stride + word, left, right)
            _put_squares(squares, row * columns + panel * PANEL, a)

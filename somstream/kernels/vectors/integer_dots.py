"""Dot products of 8-bit and 16-bit integers, for which x86 has instructions of its own."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from somstream.kernels.vectors.compiler import CPU_FEATURES, INT32, Definition, Emitter, primitive
from somstream.kernels.vectors.lanes import WIDTH

HAS_AVX2 = "+avx2" in CPU_FEATURES
_HAS_VNNI = "+avx512vnni" in CPU_FEATURES
BYTE_LEVELS = 127 if _HAS_VNNI else 63
"""The greatest magnitude of a signed byte. Without VNNI, four products must fit a 16-bit sum."""

# Each multiplies two registers value by value, and adds neighboring products into lanes twice as wide.
_BYTE_DOT = "llvm.x86.avx512.pmaddubs.w.512" if WIDTH == 16 else "llvm.x86.avx2.pmadd.ub.sw"
_PAIR_DOT = "llvm.x86.avx512.pmaddw.d.512" if WIDTH == 16 else "llvm.x86.avx2.pmadd.wd"
_INT8S, _INT16S, _INT32S = (ir.VectorType(ir.IntType(size), 32 * WIDTH // size) for size in (8, 16, 32))


@primitive
def repeated(vector: Any, count: Any) -> Definition:
    """A tuple of `count` copies."""
    copies = count.literal_value
    return types.UniTuple(vector, copies), lambda e: cgutils.pack_array(e.builder, [e.values[0]] * copies)


@primitive
def add_byte_dots(rows: Any, at: Any, low: Any, high: Any, sums: Any) -> Definition:
    """sums[i] + rows[at + 2 i] . low + rows[at + 2 i + 1] . high, where each int32 holds four bytes.

    `sums` is a tuple, and each vector fills two registers. It needs AVX2. The bytes of `rows` are unsigned,
    and at most 2 BYTE_LEVELS + 1.
    """

    def emit(e: Emitter) -> Any:
        added = []
        for row, vector in enumerate(cgutils.unpack_tuple(e.builder, e.values[4])):
            places = (e.builder.gep(e.address(INT32), [INT32(2 * row + word)]) for word in (0, 1))
            a, c = (e.splat(e.builder.load(place, typ=INT32), WIDTH) for place in places)
            halves = zip(*map(e.halves, (vector, *e.values[2:4])), strict=True)
            left, right = (_byte_dots(e, half, a, b, c, d) for half, b, d in halves)
            added.append(e.pick(left, range(2 * WIDTH), right))
        return cgutils.pack_array(e.builder, added)

    return sums, emit if HAS_AVX2 else lambda e: e.values[4]


def _byte_dots(e: Emitter, sums: Any, *factors: Any) -> Any:
    """sums + a . b + c . d, for one register of each."""
    if _HAS_VNNI:
        name = f"llvm.x86.avx512.vpdpbusd.{32 * WIDTH}"
        return e.call(name, _INT32S, e.call(name, _INT32S, sums, *factors[:2]), *factors[2:])
    a, b, c, d = (e.builder.bitcast(factor, _INT8S) for factor in factors)
    dots = e.builder.add(e.call(_BYTE_DOT, _INT16S, a, b), e.call(_BYTE_DOT, _INT16S, c, d))
    return e.builder.add(sums, e.call(_PAIR_DOT, _INT32S, dots, _INT16S([1] * _INT16S.count)))


@primitive
def add_pair_dots(sums: Any, a: Any, b: Any) -> Definition:
    """sums + a . b, for one or two registers in which each int32 lane of a and b holds a pair of int16."""
    return sums, lambda e: e.builder.add(e.values[0], _pair_dots(e, *e.values[1:]))


def _pair_dots(e: Emitter, a: Any, b: Any) -> Any:
    if a.type.count > WIDTH:
        low, high = (_pair_dots(e, *halves) for halves in zip(e.halves(a), e.halves(b), strict=True))
        return e.pick(low, range(a.type.count), high)
    a, b = e.builder.bitcast(a, _INT16S), e.builder.bitcast(b, _INT16S)
    if HAS_AVX2:
        return e.call(_PAIR_DOT, _INT32S, a, b)
    wide = ir.VectorType(INT32, 2 * WIDTH)
    products = e.builder.mul(e.builder.sext(a, wide), e.builder.sext(b, wide))
    return e.builder.add(*(e.pick(products, range(first, 2 * WIDTH, 2)) for first in (0, 1)))

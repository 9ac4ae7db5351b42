"""Dot products of 8-bit and 16-bit integers, for which x86 has instructions of its own."""

from typing import Any

from llvmlite import ir
from numba import types

from somstream.kernels.vectors.compiler import CPU_FEATURES, INT32, Definition, Emitter, VectorType, primitive
from somstream.kernels.vectors.lanes import WIDTH

HAS_AVX2 = "+avx2" in CPU_FEATURES

# Each multiplies two registers value by value, and adds neighboring products into lanes twice as wide.
_BYTE_DOT = "llvm.x86.avx512.pmaddubs.w.512" if WIDTH == 16 else "llvm.x86.avx2.pmadd.ub.sw"
_PAIR_DOT = "llvm.x86.avx512.pmaddw.d.512" if WIDTH == 16 else "llvm.x86.avx2.pmadd.wd"
_INT8S, _INT16S, _INT32S = (ir.VectorType(ir.IntType(size), 32 * WIDTH // size) for size in (8, 16, 32))


@primitive
def to_words(values: Any, sums: Any) -> Definition:
    """Bytes arranged for `add_byte_dots`: as many as lie in one lane of `sums`, repeated to fill 32 bits."""
    size = sums.dtype.bitwidth // 8
    order = [first + byte % size for first in range(0, values.count, size) for byte in range(4)]
    return VectorType(types.int8, len(order)), lambda e: e.pick(e.values[0], order)


@primitive
def add_byte_dots(sums: Any, a: Any, b: Any, c: Any, d: Any) -> Definition:
    """sums + a . b + c . d, for registers of bytes. Each lane of `sums` takes the bytes that lie in it.

    It needs AVX2. The bytes of a and c must lie in 0..127 and those of b and d in -63..63, so that the
    16-bit partial sums cannot overflow.
    """

    def emit(e: Emitter) -> Any:
        if sums.dtype == types.int32 and "+avx512vnni" in CPU_FEATURES:
            name = f"llvm.x86.avx512.vpdpbusd.{32 * WIDTH}"
            return e.call(name, e.result, e.call(name, e.result, *e.values[:3]), *e.values[3:])
        a, b, c, d = (e.builder.bitcast(value, _INT8S) for value in e.values[1:])
        dots = e.builder.add(e.call(_BYTE_DOT, _INT16S, a, b), e.call(_BYTE_DOT, _INT16S, c, d))
        if sums.dtype == types.int32:
            dots = e.call(_PAIR_DOT, _INT32S, dots, _INT16S([1] * _INT16S.count))
        return e.builder.add(e.values[0], dots)

    return sums, emit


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

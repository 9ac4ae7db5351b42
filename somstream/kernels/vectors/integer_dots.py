"""Dot products of 16-bit integers, for which x86 has instructions of its own."""

from typing import Any

from llvmlite import ir

from somstream.kernels.vectors.compiler import CPU_FEATURES, INT32, Definition, Emitter, primitive
from somstream.kernels.vectors.lanes import WIDTH

HAS_AVX2 = "+avx2" in CPU_FEATURES

# It multiplies two registers value by value, and adds neighboring products into lanes twice as wide.
_PAIR_DOT = "llvm.x86.avx512.pmaddw.d.512" if WIDTH == 16 else "llvm.x86.avx2.pmadd.wd"
_INT16S, _INT32S = (ir.VectorType(ir.IntType(size), 32 * WIDTH // size) for size in (16, 32))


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

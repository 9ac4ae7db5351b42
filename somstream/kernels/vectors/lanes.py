"""The operations on vectors that kernels are written in.

A vector is a fixed number of values of one type, its lanes, which the CPU works on at once. It may have any
number: LLVM splits it over the CPU's registers. Operators work lane by lane, and take a scalar on either
side. A comparison gives a mask, which is a vector of booleans. Offsets count elements from the start of a
contiguous array, whatever its shape. Nothing checks bounds.
"""

import ctypes
import math
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from somstream.kernels.jit import Array, inline
from somstream.kernels.vectors import compiler
from somstream.kernels.vectors.compiler import INT32, Definition, Emitter, VectorType, primitive

Vector = Any

WIDTH = 16 if "+avx512bw" in compiler.CPU_FEATURES else 8 if "+avx" in compiler.CPU_FEATURES else 4
"""How many 32-bit lanes one register holds."""
EPSILON = 2.0**-23
"""The relative spacing of float32 values."""
ROUNDER = 1.5 / EPSILON
"""A float32 this large has no fraction: adding it rounds a value, and leaves the integer in the low bits."""
_CACHE_LINE = 64  # bytes


def aligned(shape: int | tuple[int, ...], dtype: Any, fill: float = 0) -> Array:
    """A new array that starts on a cache line, so that no vector straddles two."""
    size = (math.prod(shape) if isinstance(shape, tuple) else shape) * np.dtype(dtype).itemsize
    raw = np.zeros(size + _CACHE_LINE, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(raw.data))  # quicker than asking NumPy
    array: Array = np.ndarray(shape, dtype, raw, -address % _CACHE_LINE)
    if fill:
        array.fill(fill)
    return array


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


@primitive
def item(array: Any, at: Any) -> Definition:
    """The element at offset `at`, without the test for a negative index that `array[at]` costs."""
    return array.dtype, lambda e: e.builder.load(e.address(e.result), typ=e.result)


@primitive
def put(array: Any, at: Any, value: Any) -> Definition:
    """Set the element at offset `at`."""

    def emit(e: Emitter) -> None:
        element = e.scalar(2, array.dtype)
        e.builder.store(element, e.address(element.type))

    return types.none, emit


@primitive
def item_size(array: Any) -> Definition:
    """The bytes in one element, as a constant that the compiler can fold."""
    return types.int64, lambda e: e.result(array.dtype.bitwidth // 8)


def _load(array: Any, count: int) -> Definition:
    kind = VectorType(array.dtype, count)
    return kind, lambda e: e.builder.load(e.address(e.result), align=1, typ=e.result)


@primitive
def load(array: Any, at: Any, count: Any) -> Definition:
    """`count` elements from offset `at`."""
    return _load(array, count.literal_value)


@primitive
def load_like(array: Any, at: Any, vector: Any) -> Definition:
    """As many elements as the vector has lanes."""
    return _load(array, vector.count)


@primitive
def lane_count(vector: Any) -> Definition:
    """As a constant that the compiler can fold."""
    return types.int64, lambda e: e.result(vector.count)


@primitive
def lane_at(vector: Any, lane: Any) -> Definition:
    return vector.dtype, lambda e: e.builder.extract_element(e.values[0], e.scalar(1, types.int32))


@primitive
def load_register(array: Any, at: Any) -> Definition:
    """As many elements as fill one register."""
    return _load(array, 32 * WIDTH // array.dtype.bitwidth)


@primitive
def load_where(array: Any, at: Any, mask: Any) -> Definition:
    """Like `load`, but lanes outside `mask` are zero and their memory is not touched."""
    kind = VectorType(array.dtype, mask.count)
    name = f"llvm.masked.load.{kind.suffix}.p0"
    return kind, lambda e: e.call(name, e.result, e.address(e.result), INT32(1), e.values[2], e.result(None))


@primitive
def store(array: Any, at: Any, vector: Any) -> Definition:
    """Write a vector's bits at offset `at`."""
    return types.none, lambda e: e.builder.store(e.values[2], e.address(e.values[2].type), align=1)


@primitive
def store_where(array: Any, at: Any, vector: Any, mask: Any) -> Definition:
    """Like `store`, but the memory of lanes outside `mask` is not touched. On AVX2 it is slow."""

    def emit(e: Emitter) -> None:
        arguments = e.values[2], e.address(e.values[2].type), INT32(1), e.values[3]
        e.call(f"llvm.masked.store.{vector.suffix}.p0", ir.VoidType(), *arguments)

    return types.none, emit


@primitive
def prefetch(array: Any, at: Any) -> Definition:
    """Start fetching the cache line at offset `at`, which may lie outside the array."""
    hints = INT32(0), INT32(2), INT32(1)  # for reading, into the second-level cache, as data
    return types.none, lambda e: e.call("llvm.prefetch.p0", ir.VoidType(), e.address(ir.IntType(8)), *hints)


@primitive
def as_written() -> Definition:
    """Does nothing, but keeps LLVM from unrolling the loop, or flattening the branch, in which it stands.

    An unrolled loop takes longer to compile, and longer to run if it has only a few turns.
    """
    return types.none, lambda e: e.builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], True)


@primitive
def splat(value: Any, dtype: Any, count: Any) -> Definition:
    """`value` in every lane."""
    kind = VectorType(dtype.dtype, count.literal_value)
    return kind, lambda e: e.vector(0, kind)


@primitive
def lane_numbers(count: Any) -> Definition:
    """0, 1, 2... as int32."""
    return VectorType(types.int32, count.literal_value), lambda e: e.result(list(range(count.literal_value)))


@primitive
def every(vector: Any, stride: Any, first: Any) -> Definition:
    """Every `stride`-th lane, from `first`."""
    order = range(first.literal_value, vector.count, stride.literal_value)
    return VectorType(vector.dtype, len(order)), lambda e: e.pick(e.values[0], order)


@primitive
def cycled(vector: Any, count: Any) -> Definition:
    """The vector over and over, in `count` lanes."""
    order = [lane % vector.count for lane in range(count.literal_value)]
    return VectorType(vector.dtype, len(order)), lambda e: e.pick(e.values[0], order)


@primitive
def add_runs(vector: Any, length: Any) -> Definition:
    """The sum of each run of `length` lanes of integers. `length` is a power of 2."""
    kind = VectorType(vector.dtype, vector.count // length.literal_value)

    def emit(e: Emitter) -> Any:
        sums = e.values[0]
        while (count := sums.type.count) > kind.count:
            sums = e.builder.add(e.pick(sums, range(0, count, 2)), e.pick(sums, range(1, count, 2)))
        return sums

    return kind, emit


@primitive
def convert(vector: Any, dtype: Any) -> Definition:
    """The same values in another signed type, such as an array's `dtype`. Floats are truncated."""
    kind = VectorType(dtype.dtype, vector.count)
    if kind == vector:
        return kind, lambda e: e.values[0]
    wider = kind.dtype.bitwidth > vector.dtype.bitwidth
    instruction = {
        (True, True): "fpext" if wider else "fptrunc",
        (True, False): "fptosi",
        (False, True): "sitofp",
        (False, False): "sext" if wider else "trunc",
    }[vector.is_float, kind.is_float]
    return kind, lambda e: getattr(e.builder, instruction)(e.values[0], e.result)


@primitive
def reinterpret(value: Any, dtype: Any) -> Definition:
    """The same bits of a vector or a scalar, as another type. A vector gets as many lanes as they fill."""
    kind = dtype.dtype
    if isinstance(value, VectorType):
        kind = VectorType(kind, value.count * value.dtype.bitwidth // kind.bitwidth)
    return kind, lambda e: e.builder.bitcast(e.values[0], e.result)


def _float_function(name: str, kind: VectorType) -> Definition:
    return kind, lambda e: e.call(f"llvm.{name}.{kind.suffix}", e.result, *e.vectors(kind))


@primitive
def fma(a: Any, b: Any, c: Any) -> Definition:
    """a * b + c, in one instruction where the CPU has it."""
    return _float_function("fmuladd", compiler.vector_among(a, b, c))


@primitive
def absolute(vector: Any) -> Definition:
    return _float_function("fabs", vector)


@primitive
def square_root(vector: Any) -> Definition:
    return _float_function("sqrt", vector)


@primitive
def where(mask: Any, then: Any, otherwise: Any) -> Definition:
    kind = compiler.vector_among(then, otherwise)
    return kind, lambda e: e.builder.select(*e.vectors(kind))


@primitive
def minimum(a: Any, b: Any) -> Definition:
    """The lesser in each lane, and b where either is NaN."""
    kind = compiler.vector_among(a, b)
    return kind, lambda e: e.extreme("<", kind, *e.vectors(kind))


@primitive
def maximum(a: Any, b: Any) -> Definition:
    """The greater in each lane, and b where either is NaN."""
    kind = compiler.vector_among(a, b)
    return kind, lambda e: e.extreme(">", kind, *e.vectors(kind))


@inline
def clamp(vector: Vector, limit: float) -> Vector:
    """Each lane brought within -limit..limit. NaN stays NaN."""
    return minimum(limit, maximum(-limit, vector))


@primitive
def fold_minimum(vector: Any, count: Any) -> Definition:
    """A shorter vector with the same least value."""
    kind = VectorType(vector.dtype, count.literal_value)
    return kind, lambda e: e.fold(kind.count, partial(e.extreme, "<", kind))


@primitive
def least(vector: Any) -> Definition:
    """The least of the lanes."""

    def emit(e: Emitter) -> Any:
        if vector.is_float:
            return e.builder.extract_element(e.fold(1, partial(e.extreme, "<", vector)), INT32(0))
        return e.call(f"llvm.vector.reduce.smin.{vector.suffix}", e.result, e.values[0])

    return vector.dtype, emit


@primitive
def total(vector: Any) -> Definition:
    """The sum of the lanes."""
    add = "fadd" if vector.is_float else "add"
    return vector.dtype, lambda e: e.builder.extract_element(e.fold(1, getattr(e.builder, add)), INT32(0))


@primitive
def bits(mask: Any) -> Definition:
    """A mask of up to 64 lanes as an integer, with lane 0 in the lowest bit."""
    packed = ir.IntType(mask.count)
    return types.int64, lambda e: e.builder.zext(e.builder.bitcast(e.values[0], packed), e.result)


@primitive
def lowest_bit(integer: Any) -> Definition:
    """The position of the lowest bit that is set. There must be one. `n & (n - 1)` clears it."""
    return types.int64, lambda e: e.builder.cttz(e.scalar(0, types.int64), cgutils.true_bit)


@primitive
def count_bits(integer: Any) -> Definition:
    return types.int64, lambda e: e.builder.ctpop(e.scalar(0, types.int64))


@primitive
def choose(condition: Any, then: Any, otherwise: Any) -> Definition:
    """One of two scalars, without a branch that the CPU could mispredict."""
    kind = types.unliteral(then)

    def emit(e: Emitter) -> Any:
        chosen = e.builder.select(e.scalar(0, types.boolean), e.scalar(1, kind), e.scalar(2, kind))
        chosen.set_metadata("unpredictable", e.builder.module.add_metadata([]))
        return chosen

    return kind, emit

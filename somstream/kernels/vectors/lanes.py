"""Explicit vectors for kernels.

A vector has a type and any constant number of lanes; LLVM splits it over the CPU's registers. The
arithmetic and comparison operators work lane by lane, and take a scalar on either side. Offsets count
elements from the start of a contiguous array, whatever its shape. Nothing checks bounds.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from somstream.kernels.jit import Array

Vector = Any
_Built = tuple[Any, Callable[..., Any]]

_FEATURES = set(
    (codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
)
WIDTH = 16 if "+avx512bw" in _FEATURES else 8 if "+avx" in _FEATURES else 4
"""How many 32-bit lanes one register holds."""
HAS_BYTE_DOT = "+avx2" in _FEATURES
"""Whether `add_byte_dots` and `add_pair_dots` can be used."""

_BYTE_DOT = "llvm.x86.avx512.pmaddubs.w.512" if WIDTH == 16 else "llvm.x86.avx2.pmadd.ub.sw"
_WORD_DOT = "llvm.x86.avx512.pmaddw.d.512" if WIDTH == 16 else "llvm.x86.avx2.pmadd.wd"
_INT32 = ir.IntType(32)


def aligned(shape: int | tuple[int, ...], dtype: Any, fill: float = 0) -> Array:
    """A new array that starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape if isinstance(shape, tuple) else (shape,)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    start = -raw.__array_interface__["data"][0] % 64
    array: Array = raw[start : start + size].view(dtype).reshape(shape)
    if fill:
        array.fill(fill)
    return array


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


class Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(name=f"Lanes({dtype}, {count})")

    @property
    def is_float(self) -> bool:
        return isinstance(self.dtype, types.Float)


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.count))


class _Emitter:
    """What a primitive needs in order to write its instructions."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder, self.values = context, builder, values
        self.types, self.result = signature.args, context.get_value_type(signature.return_type)

    def call(self, name: str, result: Any, *values: Any) -> Any:
        kind = ir.FunctionType(result, [value.type for value in values])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), values)

    def scalar(self, index: int, dtype: Any) -> Any:
        return self.context.cast(self.builder, self.values[index], self.types[index], dtype)

    def vector(self, index: int, lanes: Lanes) -> Any:
        """An argument as a vector, repeating it if it is a scalar."""
        if isinstance(self.types[index], Lanes):
            return self.values[index]
        empty = ir.Constant(self.context.get_value_type(lanes), None)
        first = self.builder.insert_element(empty, self.scalar(index, lanes.dtype), _INT32(0))
        return self.pick(first, [0] * lanes.count)

    def pick(self, vector: Any, lanes: Any, other: Any = None) -> Any:
        order = ir.Constant(ir.VectorType(_INT32, len(lanes)), list(lanes))
        return self.builder.shuffle_vector(vector, vector if other is None else other, order)

    def address(self, vector_type: Any) -> Any:
        """Of the array in argument 0, at the offset in argument 1."""
        data = self.context.make_array(self.types[0])(self.context, self.builder, self.values[0]).data
        element = self.builder.gep(data, [self.scalar(1, types.intp)])
        return self.builder.bitcast(element, vector_type.as_pointer())

    def compare(self, symbol: str, lanes: Lanes, a: Any, b: Any) -> Any:
        if not lanes.is_float:
            return self.builder.icmp_signed(symbol, a, b)
        return (self.builder.fcmp_unordered if symbol == "!=" else self.builder.fcmp_ordered)(symbol, a, b)

    def lesser(self, lanes: Lanes, a: Any, b: Any) -> Any:
        return self.builder.select(self.compare("<", lanes, a, b), a, b)

    def halve(self, vector: Any, count: int, combine: Callable[[Any, Any], Any]) -> Any:
        """Combine a vector's halves until `count` lanes are left, in the same order on every CPU."""
        while (half := vector.type.count // 2) >= count:
            vector = combine(self.pick(vector, range(half)), self.pick(vector, range(half, 2 * half)))
        return vector


def _built(result: Any, arguments: tuple[Any, ...], emit: Callable[[_Emitter], Any]) -> _Built:
    return result(*arguments), lambda *parts: emit(_Emitter(*parts))


def _primitive(define: Callable[..., _Built]) -> Callable[..., Any]:
    return cast(Callable[..., Any], intrinsic(prefer_literal=True)(define))


def _lanes_among(*arguments: Any) -> Lanes:
    return next(argument for argument in arguments if isinstance(argument, Lanes))


def _suffix(lanes: Lanes) -> str:
    return f"v{lanes.count}{'f' if lanes.is_float else 'i'}{lanes.dtype.bitwidth}"


@_primitive
def load(_: Any, array: Any, at: Any, count: Any) -> _Built:
    """`count` elements from offset `at`."""
    return _built(
        Lanes(array.dtype, count.literal_value),
        (array, at, count),
        lambda e: e.builder.load(e.address(e.result), align=1, typ=e.result),
    )


@_primitive
def item(_: Any, array: Any, at: Any) -> _Built:
    """The element at offset `at`, without the test for a negative index that `array[at]` costs."""
    return _built(array.dtype, (array, at), lambda e: e.builder.load(e.address(e.result), typ=e.result))


@_primitive
def put(_: Any, array: Any, at: Any, value: Any) -> _Built:
    """Set the element at offset `at`."""

    def emit(e: _Emitter) -> Any:
        element = e.scalar(2, array.dtype)
        e.builder.store(element, e.address(element.type))
        return e.context.get_dummy_value()

    return _built(types.none, (array, at, value), emit)


@_primitive
def load_where(_: Any, array: Any, at: Any, mask: Any) -> _Built:
    """Like `load`, but lanes outside `mask` are zero and their memory is not touched."""
    lanes = Lanes(array.dtype, mask.count)

    def emit(e: _Emitter) -> Any:
        name, zero = f"llvm.masked.load.{_suffix(lanes)}.p0", ir.Constant(e.result, None)
        return e.call(name, e.result, e.address(e.result), _INT32(1), e.values[2], zero)

    return _built(lanes, (array, at, mask), emit)


@_primitive
def prefetch(_: Any, array: Any, at: Any) -> _Built:
    """Start fetching the cache line at offset `at`, which may lie outside the array."""

    def emit(e: _Emitter) -> Any:
        e.call("llvm.prefetch.p0", ir.VoidType(), e.address(ir.IntType(8)), _INT32(0), _INT32(2), _INT32(1))
        return e.context.get_dummy_value()

    return _built(types.none, (array, at), emit)


@_primitive
def store(_: Any, array: Any, at: Any, vector: Any) -> _Built:
    """Write a vector's bits at offset `at`."""

    def emit(e: _Emitter) -> Any:
        e.builder.store(e.values[2], e.address(e.values[2].type), align=1)
        return e.context.get_dummy_value()

    return _built(types.none, (array, at, vector), emit)


@_primitive
def splat(_: Any, value: Any, dtype: Any, count: Any) -> _Built:
    """`value` in every lane."""
    lanes = Lanes(dtype.dtype, count.literal_value)
    return _built(lanes, (value, dtype, count), lambda e: e.vector(0, lanes))


@_primitive
def lane_numbers(_: Any, count: Any) -> _Built:
    """0, 1, 2... as int32."""
    lanes = Lanes(types.int32, count.literal_value)
    return _built(lanes, (count,), lambda e: ir.Constant(e.result, list(range(lanes.count))))


@_primitive
def every(_: Any, vector: Any, stride: Any, first: Any) -> _Built:
    """Every `stride`-th lane, from `first`."""
    order = range(first.literal_value, vector.count, stride.literal_value)
    return _built(
        Lanes(vector.dtype, len(order)), (vector, stride, first), lambda e: e.pick(e.values[0], order)
    )


@_primitive
def convert(_: Any, vector: Any, dtype: Any) -> _Built:
    """The same values in another signed type, such as an array's `dtype`. Floats are truncated."""
    lanes = Lanes(dtype.dtype, vector.count)
    if lanes == vector:
        return _built(lanes, (vector, dtype), lambda e: e.values[0])
    wider = lanes.dtype.bitwidth > vector.dtype.bitwidth
    instruction = {
        (True, True): "fpext" if wider else "fptrunc",
        (True, False): "fptosi",
        (False, True): "sitofp",
        (False, False): "sext" if wider else "trunc",
    }[vector.is_float, lanes.is_float]
    return _built(lanes, (vector, dtype), lambda e: getattr(e.builder, instruction)(e.values[0], e.result))


@_primitive
def reinterpret(_: Any, value: Any, dtype: Any) -> _Built:
    """The same bits of a vector or a scalar, as another type of the same size."""
    target = dtype.dtype
    result = Lanes(target, value.count) if isinstance(value, Lanes) else target
    return _built(result, (value, dtype), lambda e: e.builder.bitcast(e.values[0], e.result))


def _float_function(name: str, *arguments: Any) -> _Built:
    lanes = _lanes_among(*arguments)

    def emit(e: _Emitter) -> Any:
        vectors = [e.vector(index, lanes) for index in range(len(arguments))]
        return e.call(f"llvm.{name}.{_suffix(lanes)}", e.result, *vectors)

    return _built(lanes, arguments, emit)


@_primitive
def fma(_: Any, a: Any, b: Any, c: Any) -> _Built:
    """a * b + c, in one instruction where the CPU has it."""
    return _float_function("fmuladd", a, b, c)


@_primitive
def absolute(_: Any, vector: Any) -> _Built:
    return _float_function("fabs", vector)


@_primitive
def square_root(_: Any, vector: Any) -> _Built:
    return _float_function("sqrt", vector)


@_primitive
def where(_: Any, mask: Any, then: Any, otherwise: Any) -> _Built:
    lanes = _lanes_among(then, otherwise)
    return _built(
        lanes,
        (mask, then, otherwise),
        lambda e: e.builder.select(e.values[0], e.vector(1, lanes), e.vector(2, lanes)),
    )


def _extreme(symbol: str, a: Any, b: Any) -> _Built:
    lanes = _lanes_among(a, b)

    def emit(e: _Emitter) -> Any:
        first, second = e.vector(0, lanes), e.vector(1, lanes)
        return e.builder.select(e.compare(symbol, lanes, first, second), first, second)

    return _built(lanes, (a, b), emit)


@_primitive
def minimum(_: Any, a: Any, b: Any) -> _Built:
    """The lesser in each lane, and b where either is NaN."""
    return _extreme("<", a, b)


@_primitive
def maximum(_: Any, a: Any, b: Any) -> _Built:
    """The greater in each lane, and b where either is NaN."""
    return _extreme(">", a, b)


@_primitive
def fold_minimum(_: Any, vector: Any, count: Any) -> _Built:
    """A shorter vector with the same least value."""
    lanes = Lanes(vector.dtype, count.literal_value)
    return _built(
        lanes, (vector, count), lambda e: e.halve(e.values[0], lanes.count, partial(e.lesser, lanes))
    )


def _reduction(vector: Lanes, combine: Callable[[_Emitter], Callable[[Any, Any], Any]]) -> _Built:
    return _built(
        vector.dtype,
        (vector,),
        lambda e: e.builder.extract_element(e.halve(e.values[0], 1, combine(e)), _INT32(0)),
    )


@_primitive
def least(_: Any, vector: Any) -> _Built:
    """The least of the lanes."""
    if vector.is_float:
        return _reduction(vector, lambda e: partial(e.lesser, vector))
    name = f"llvm.vector.reduce.smin.{_suffix(vector)}"
    return _built(vector.dtype, (vector,), lambda e: e.call(name, e.result, e.values[0]))


@_primitive
def total(_: Any, vector: Any) -> _Built:
    """The sum of the lanes."""
    return _reduction(vector, lambda e: e.builder.fadd if vector.is_float else e.builder.add)


@_primitive
def bits(_: Any, mask: Any) -> _Built:
    """A mask of up to 64 lanes as an integer, with lane 0 in the lowest bit."""
    return _built(
        types.int64,
        (mask,),
        lambda e: e.builder.zext(e.builder.bitcast(e.values[0], ir.IntType(mask.count)), e.result),
    )


@_primitive
def lowest_bit(_: Any, word: Any) -> _Built:
    """The position of the lowest bit that is set. There must be one."""
    return _built(types.int64, (types.int64,), lambda e: e.builder.cttz(e.values[0], cgutils.true_bit))


@_primitive
def count_bits(_: Any, word: Any) -> _Built:
    return _built(types.int64, (types.int64,), lambda e: e.builder.ctpop(e.values[0]))


@_primitive
def choose(_: Any, condition: Any, then: Any, otherwise: Any) -> _Built:
    """One of two scalars, without a branch that the CPU could mispredict."""
    kind = types.unliteral(then)

    def emit(e: _Emitter) -> Any:
        chosen = e.builder.select(*e.values)
        chosen.set_metadata("unpredictable", e.builder.module.add_metadata([]))
        return chosen

    return _built(kind, (types.boolean, kind, kind), emit)


@_primitive
def item_size(_: Any, array: Any) -> _Built:
    """The bytes in one element, as a constant that the compiler can fold."""
    return _built(types.int64, (array,), lambda e: e.result(array.dtype.bitwidth // 8))


@_primitive
def load_register(_: Any, array: Any, at: Any) -> _Built:
    """As many elements as fill one register."""
    lanes = Lanes(array.dtype, 32 * WIDTH // array.dtype.bitwidth)
    return _built(lanes, (array, at), lambda e: e.builder.load(e.address(e.result), align=1, typ=e.result))


@_primitive
def to_words(_: Any, octets: Any, sums: Any) -> _Built:
    """Bytes arranged for `add_byte_dots`: each lane's worth, for the type of `sums`, repeated to 32 bits."""
    size = sums.dtype.bitwidth // 8
    order = [first + byte % size for first in range(0, octets.count, size) for byte in range(4)]
    return _built(Lanes(types.int8, len(order)), (octets, sums), lambda e: e.pick(e.values[0], order))


@_primitive
def add_byte_dots(_: Any, sums: Any, a: Any, b: Any, c: Any, d: Any) -> _Built:
    """sums + a . b + c . d, for registers of bytes. Each lane of `sums` takes the bytes that lie in it.

    The bytes of a and c must lie in 0..127 and those of b and d in -63..63, so that the 16-bit
    partial sums cannot overflow.
    """

    def emit(e: _Emitter) -> Any:
        if sums.dtype == types.int32 and "+avx512vnni" in _FEATURES:
            name = f"llvm.x86.avx512.vpdpbusd.{32 * WIDTH}"
            return e.call(name, e.result, e.call(name, e.result, *e.values[:3]), *e.values[3:])
        words, octets = ir.VectorType(ir.IntType(16), 2 * WIDTH), ir.VectorType(ir.IntType(8), 4 * WIDTH)
        a, b, c, d = (e.builder.bitcast(value, octets) for value in e.values[1:])
        dots = e.builder.add(e.call(_BYTE_DOT, words, a, b), e.call(_BYTE_DOT, words, c, d))
        if sums.dtype == types.int32:
            dots = e.call(_WORD_DOT, e.result, dots, ir.Constant(words, [1] * words.count))
        return e.builder.add(e.values[0], dots)

    return _built(sums, (sums, a, b, c, d), emit)


@_primitive
def add_pair_dots(_: Any, sums: Any, a: Any, b: Any) -> _Built:
    """sums + a . b, for two registers in which each int32 lane of a and b holds two int16."""

    def emit(e: _Emitter) -> Any:
        words, register = ir.VectorType(ir.IntType(16), 2 * WIDTH), ir.VectorType(_INT32, WIDTH)
        halves = [
            e.call(_WORD_DOT, register, *(e.builder.bitcast(e.pick(v, lanes), words) for v in e.values[1:]))
            for lanes in (range(WIDTH), range(WIDTH, 2 * WIDTH))
        ]
        return e.builder.add(e.values[0], e.pick(halves[0], range(2 * WIDTH), halves[1]))

    return _built(sums, (sums, a, b), emit)


def _define_operator(function: Any, on_floats: str, on_integers: str = "") -> None:
    """Give vectors an operator: an instruction for each kind of lane, or one symbol that compares."""

    @infer_global(function)
    class _Typing(AbstractTemplate):  # type: ignore[misc]
        def generic(self, arguments: tuple[Any, ...], _: Any) -> Any:
            vectors = {argument for argument in arguments if isinstance(argument, Lanes)}
            if len(vectors) != 1:
                return None
            lanes = vectors.pop()
            return (lanes if on_integers else Lanes(types.boolean, lanes.count))(*arguments)

    def lower(*parts: Any) -> Any:
        e = _Emitter(*parts)
        lanes = _lanes_among(*e.types)
        a, b = e.vector(0, lanes), e.vector(1, lanes)
        if not on_integers:
            return e.compare(on_floats, lanes, a, b)
        return getattr(e.builder, on_floats if lanes.is_float else on_integers)(a, b)

    for operands in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(function, *operands)(lower)


_define_operator(operator.add, "fadd", "add")
_define_operator(operator.sub, "fsub", "sub")
_define_operator(operator.mul, "fmul", "mul")
_define_operator(operator.truediv, "fdiv", "sdiv")
_define_operator(operator.and_, "and_", "and_")
_define_operator(operator.or_, "or_", "or_")
_define_operator(operator.lshift, "shl", "shl")
_define_operator(operator.lt, "<")
_define_operator(operator.le, "<=")
_define_operator(operator.gt, ">")
_define_operator(operator.eq, "==")
_define_operator(operator.ne, "!=")

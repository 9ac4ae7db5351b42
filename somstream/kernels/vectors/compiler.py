"""Teaches Numba the vector type, its operators, and how to write the instructions of other operations."""

import inspect
import operator
from collections.abc import Callable
from functools import wraps
from typing import Any, cast

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

CPU_FEATURES = set(
    (codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
)
INT32 = ir.IntType(32)


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count, self.is_float = dtype, count, isinstance(dtype, types.Float)
        super().__init__(name=f"Vector({dtype}, {count})")

    @property
    def suffix(self) -> str:
        """How LLVM spells this type in the name of a built-in function."""
        return f"v{self.count}{'f' if self.is_float else 'i'}{self.dtype.bitwidth}"


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: VectorType) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.count))


def vector_among(*kinds: Any) -> VectorType:
    return next(kind for kind in kinds if isinstance(kind, VectorType))


class Emitter:
    """Writes the LLVM instructions for one call. `values` are its arguments, and `result` is its type."""

    def __init__(self, context: Any, builder: Any, signature: Any, values: Any) -> None:
        self.context, self.builder, self.values = context, builder, values
        self.types, self.result = signature.args, context.get_value_type(signature.return_type)

    def call(self, name: str, result: Any, *values: Any) -> Any:
        kind = ir.FunctionType(result, [value.type for value in values])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), values)

    def scalar(self, index: int, dtype: Any) -> Any:
        return self.context.cast(self.builder, self.values[index], self.types[index], dtype)

    def vector(self, index: int, kind: VectorType) -> Any:
        """An argument as a vector, repeating it if it is a scalar."""
        if isinstance(self.types[index], VectorType):
            return self.values[index]
        return self.splat(self.scalar(index, kind.dtype), kind.count)

    def splat(self, scalar: Any, count: int) -> Any:
        empty = ir.Constant(ir.VectorType(scalar.type, count), None)
        return self.pick(self.builder.insert_element(empty, scalar, INT32(0)), [0] * count)

    def vectors(self, kind: VectorType) -> list[Any]:
        return [self.vector(index, kind) for index in range(len(self.values))]

    def pick(self, vector: Any, lanes: Any, other: Any = None) -> Any:
        """The lanes with these numbers. Those of `other` are numbered after those of `vector`."""
        order = ir.Constant(ir.VectorType(INT32, len(lanes)), list(lanes))
        return self.builder.shuffle_vector(vector, vector if other is None else other, order)

    def halves(self, vector: Any) -> tuple[Any, Any]:
        half = vector.type.count // 2
        return self.pick(vector, range(half)), self.pick(vector, range(half, 2 * half))

    def fold(self, count: int, combine: Callable[[Any, Any], Any]) -> Any:
        """Combine the halves of argument 0 until `count` lanes are left, in the same order on every CPU."""
        vector = self.values[0]
        while vector.type.count > count:
            vector = combine(*self.halves(vector))
        return vector

    def address(self, pointee: Any) -> Any:
        """Of the array in argument 0, at the offset in argument 1."""
        data = self.context.make_array(self.types[0])(self.context, self.builder, self.values[0]).data
        element = self.builder.gep(data, [self.scalar(1, types.intp)])
        return self.builder.bitcast(element, pointee.as_pointer())

    def compare(self, symbol: str, kind: VectorType, a: Any, b: Any) -> Any:
        if not kind.is_float:
            return self.builder.icmp_signed(symbol, a, b)
        return (self.builder.fcmp_unordered if symbol == "!=" else self.builder.fcmp_ordered)(symbol, a, b)

    def extreme(self, symbol: str, kind: VectorType, a: Any, b: Any) -> Any:
        return self.builder.select(self.compare(symbol, kind, a, b), a, b)


Definition = tuple[Any, Callable[[Emitter], Any]]
"""The type of an operation's result, and what writes its instructions."""


def primitive(define: Callable[..., Definition]) -> Callable[..., Any]:
    """Make an operation for kernels. `define` runs as they compile, and is given its arguments' types."""

    @wraps(define)
    def typed(_context: Any, *arguments: Any) -> Any:
        result, emit = define(*arguments)

        def lower(context: Any, *call: Any) -> Any:
            value = emit(Emitter(context, *call))
            return context.get_dummy_value() if result == types.none else value

        return result(*arguments), lower

    # Numba reads the parameters from the signature, and expects its own context first.
    context = inspect.Parameter("context", inspect.Parameter.POSITIONAL_ONLY)
    cast(Any, typed).__signature__ = inspect.Signature(
        [context, *inspect.signature(define).parameters.values()]
    )
    return cast(Callable[..., Any], intrinsic(prefer_literal=True)(typed))


def _define_operator(function: Any, on_floats: str, on_integers: str = "") -> None:
    """Give vectors an operator: an instruction for each kind of lane, or one symbol that compares."""

    @infer_global(function)
    class _Typing(AbstractTemplate):  # type: ignore[misc]
        def generic(self, arguments: tuple[Any, ...], _: Any) -> Any:
            kinds = {argument for argument in arguments if isinstance(argument, VectorType)}
            if len(kinds) != 1:
                return None
            kind = kinds.pop()
            return (kind if on_integers else VectorType(types.boolean, kind.count))(*arguments)

    def lower(*call: Any) -> Any:
        e = Emitter(*call)
        kind = vector_among(*e.types)
        if not on_integers:
            return e.compare(on_floats, kind, *e.vectors(kind))
        return getattr(e.builder, on_floats if kind.is_float else on_integers)(*e.vectors(kind))

    for operands in ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)):
        lower_builtin(function, *operands)(lower)


_define_operator(operator.add, "fadd", "add")
_define_operator(operator.sub, "fsub", "sub")
_define_operator(operator.mul, "fmul", "mul")
_define_operator(operator.truediv, "fdiv", "sdiv")
_define_operator(operator.and_, "and_", "and_")
_define_operator(operator.or_, "or_", "or_")
_define_operator(operator.lshift, "shl", "shl")
_define_operator(operator.rshift, "ashr", "ashr")
_define_operator(operator.lt, "<")
_define_operator(operator.le, "<=")
_define_operator(operator.gt, ">")
_define_operator(operator.eq, "==")
_define_operator(operator.ne, "!=")

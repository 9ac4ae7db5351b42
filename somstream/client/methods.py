"""How plans become methods, blocking or to await, and how a row of the table of ops becomes a plan."""

import inspect
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, get_args, overload

import msgspec

from somstream.client.exchange import Plan, T, call
from somstream.client.pool import ConnectionPool
from somstream.client.session import new_token
from somstream.protocol import ops

P = ParamSpec("P")

# These are steps of `create`, `save`, `import_model`, `close` and the like.
_WITHOUT_METHOD = (ops.Create, ops.Export, ops.Import, ops.Download, ops.Upload, ops.Release)
_NOT_ARGUMENTS = ("model", "id", "packed", "token")


def ask(request: ops.Request) -> Plan[Any]:
    """The result of one request. A control gets a token, by which the daemon knows a repeat."""
    op = ops.OP_OF[type(request)]
    fields = dict(zip(request.__struct_encode_fields__, msgspec.structs.astuple(request), strict=True))
    del fields["id"]  # Each attempt gets its own.
    if isinstance(request, ops.Control):
        fields["token"] = new_token()
    return op.from_wire((yield from call({"op": op.name, **fields, "packed": True})))


class Method(Generic[P, T]):
    """Marks a plan as a method. A `Blocking` class gets it as a plain method, and an `Async` one to await."""

    def __init__(self, plan: Callable[Concatenate[Any, P], Plan[T]]) -> None:
        self.plan = plan

    # These only tell editors and type checkers what the two kinds of class put in its place.
    @overload
    def __get__(self, handle: "Blocking", owner: type) -> Callable[P, T]: ...
    @overload
    def __get__(self, handle: "Async", owner: type) -> Callable[P, Coroutine[Any, Any, T]]: ...
    def __get__(self, handle: object, owner: type) -> Any:
        return self


def with_table_methods(handle: type, *, of_models: bool) -> None:
    """Give a class a method for each op, of models or else of the daemon, that it has no plan for."""
    for op in ops.OPS.values():
        is_its_own = issubclass(op.request, ops.ModelRequest) == of_models
        if is_its_own and op.request not in _WITHOUT_METHOD and not hasattr(handle, op.name):
            setattr(handle, op.name, Method(_plan_for(op, of_models)))


def _plan_for(op: ops.Op, takes_model: bool) -> Callable[..., Plan[Any]]:
    """Its arguments are the request's fields, and its docstring is the request's."""
    fields = inspect.signature(op.request).parameters.values()
    own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
    signature = inspect.Signature([own, *(field for field in fields if field.name not in _NOT_ARGUMENTS)])

    def plan(self: Any, /, *args: Any, **kwargs: Any) -> Plan[Any]:
        signature.bind(self, *args, **kwargs)
        return ask(op.request(*((self.name,) if takes_model else ()), *args, **kwargs))

    plan.__signature__ = signature.replace(return_annotation=Plan[op.result])  # type: ignore[attr-defined, name-defined]
    plan.__name__ = plan.__qualname__ = op.name
    plan.__doc__ = op.request.__doc__
    return plan


class Blocking:
    """Its subclasses' plans become methods that return when they are done."""

    _pool: ConnectionPool

    def __init_subclass__(cls) -> None:
        _replace_plans(
            cls, lambda plan: lambda self, /, *args, **named: self._pool.run(plan(self, *args, **named))
        )


class Async:
    """Its subclasses' plans become methods to await."""

    _pool: ConnectionPool

    def __init_subclass__(cls) -> None:
        def awaitable(plan: Callable[..., Plan[T]]) -> Callable[..., Coroutine[Any, Any, T]]:
            async def method(self: Async, /, *args: Any, **named: Any) -> T:
                return await self._pool.run_async(plan(self, *args, **named))

            return method

        _replace_plans(cls, awaitable)


def _replace_plans(handle: type, method_for: Callable[[Callable[..., Any]], Callable[..., Any]]) -> None:
    for name, member in inspect.getmembers(handle, lambda member: isinstance(member, Method)):
        method, signature = wraps(member.plan)(method_for(member.plan)), inspect.signature(member.plan)
        result = get_args(signature.return_annotation)[-1]  # What `help` shows, in place of the plan.
        result = getattr(handle, "_model_class", result) if isinstance(result, TypeVar) else result
        method.__signature__ = signature.replace(return_annotation=result)  # type: ignore[attr-defined]
        setattr(handle, name, method)

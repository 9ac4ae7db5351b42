"""How plans become methods, blocking or to await, and how a row of the table of ops becomes a plan."""

import inspect
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, overload

import msgspec

from somstream.client.exchange import Plan, T, call
from somstream.client.pool import ConnectionPool
from somstream.client.session import new_token
from somstream.protocol import ops

P = ParamSpec("P")

_PARTS_OF_OTHER_METHODS = (ops.Create, ops.Export, ops.Import, ops.Download, ops.Upload)
_NOT_ARGUMENTS = ("model", "id", "packed", "token")


def ask(request: ops.Request) -> Plan[Any]:
    """The result of one request. A control gets a token, by which the daemon knows a repeat."""
    op = ops.OP_OF[type(request)]
    fields = dict(zip(request.__struct_encode_fields__, msgspec.structs.astuple(request), strict=True))
    del fields["id"]  # Each attempt gets its own.
    if isinstance(request, ops.Control):
        fields["token"] = request.token or new_token()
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


def with_table_methods(handle: type[T], *, of_models: bool) -> None:
    """Give a class a method for each op, of models or else of the daemon, that it has no plan for."""
    for op in ops.OPS.values():
        is_its_own = issubclass(op.request, ops.ModelRequest) == of_models
        if is_its_own and op.request not in _PARTS_OF_OTHER_METHODS and not hasattr(handle, op.name):
            setattr(handle, op.name, Method(_plan_for(op, of_models)))


def _plan_for(op: ops.Op, takes_model: bool) -> Callable[..., Plan[Any]]:
    """Its arguments are the request's fields, and its docstring is the request's."""

    def plan(self: Any, /, *args: Any, **kwargs: Any) -> Plan[Any]:
        return ask(op.request(*((self.name,) if takes_model else ()), *args, **kwargs))

    fields = inspect.signature(op.request).parameters.values()
    parameters = [inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)]
    parameters += [field for field in fields if field.name not in _NOT_ARGUMENTS]
    plan.__signature__ = inspect.Signature(parameters, return_annotation=op.result)  # type: ignore[attr-defined]
    plan.__name__ = plan.__qualname__ = op.name
    plan.__doc__ = op.request.__doc__
    return plan


def _plans_of(handle: type) -> dict[str, Callable[..., Plan[Any]]]:
    return {name: member.plan for name, member in inspect.getmembers(handle) if isinstance(member, Method)}


class Blocking:
    """Its subclasses' plans become methods that return when they are done."""

    _pool: ConnectionPool

    def __init_subclass__(cls) -> None:
        for name, plan in _plans_of(cls).items():
            setattr(cls, name, _blocking(plan))


class Async:
    """Its subclasses' plans become methods to await."""

    _pool: ConnectionPool

    def __init_subclass__(cls) -> None:
        for name, plan in _plans_of(cls).items():
            setattr(cls, name, _awaitable(plan))


def _blocking(plan: Callable[..., Plan[T]]) -> Callable[..., T]:
    @wraps(plan)
    def method(self: Blocking, /, *args: Any, **kwargs: Any) -> T:
        return self._pool.run(plan(self, *args, **kwargs))

    return method


def _awaitable(plan: Callable[..., Plan[T]]) -> Callable[..., Coroutine[Any, Any, T]]:
    @wraps(plan)
    async def method(self: Async, /, *args: Any, **kwargs: Any) -> T:
        return await self._pool.run_async(plan(self, *args, **kwargs))

    return method

"""Which function handles which request."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from somstream.daemon.calls import Handler, Place
from somstream.protocol.ops import Request

Function = TypeVar("Function", bound=Callable[..., Any])

HANDLERS: dict[type[Request], Handler] = {}


def handles(request: type[Request], place: Place = Place.MODEL) -> Callable[[Function], Function]:
    """Make a function the handler of a request. It gets what `place` says, and then the request.

    One that must know its sender, or that may work for long, takes the `call` as a last parameter.
    """

    def register(function: Function) -> Function:
        takes_call = not {"call", "calls"}.isdisjoint(inspect.signature(function).parameters)
        HANDLERS[request] = Handler(place, function if takes_call else lambda *given: function(*given[:-1]))
        return function

    return register

"""Which function handles which request."""

from collections.abc import Callable
from typing import Any, TypeVar

from somstream.daemon.calls import Handler, Place
from somstream.protocol.ops import Request

Function = TypeVar("Function", bound=Callable[..., Any])

HANDLERS: dict[type[Request], Handler] = {}


def handles(request: type[Request], place: Place = Place.MODEL) -> Callable[[Function], Function]:
    """Make a function the handler of a request. It gets what `place` says, and then the request."""

    def register(function: Function) -> Function:
        HANDLERS[request] = Handler(place, function)
        return function

    return register

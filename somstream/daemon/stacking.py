"""Requests for one sample each, put together so that they are checked and computed in one go."""

from collections.abc import Hashable, Sequence
from typing import Any

from somstream.protocol.arrays import is_packed
from somstream.protocol.requests import SampleRequest

_ITEM_SIZES = {"<f4": 4, "<f8": 8}


def form_of(request: SampleRequest) -> Hashable:
    """Equal for requests whose samples can be stacked, and None for a request that stands alone."""
    x = request.x
    if not x or request.episodes is not None or not request.ordered:
        return None
    if type(x) is list:
        return None if type(x[0]) in (list, dict) else (len(x), request.features)
    if type(x) is not dict:
        return None
    if not is_packed(x):
        return frozenset(x), request.features
    size, data = _ITEM_SIZES.get(x["dtype"]), x["data"]
    if size and len(x) == 3 and type(data) is bytes and data and not len(data) % size:
        shape = x.get("shape")
        if shape == [len(data) // size] and type(shape[0]) is int:
            return x["dtype"], len(data), request.features
    return None


def stack(requests: Sequence[SampleRequest]) -> Any:
    """The `x` of a batch, from requests of one form."""
    first = requests[0].x
    if not is_packed(first):
        return [request.x for request in requests]
    data = b"".join([request.x["data"] for request in requests])
    return {"dtype": first["dtype"], "shape": [len(requests), *first["shape"]], "data": data}

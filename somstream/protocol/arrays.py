"""Arrays on the wire: packed as bytes, or as nested lists."""

import math
from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from somstream.protocol.errors import BadRequest

Array = NDArray[Any]
Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

_PACKED_KEYS = {"dtype", "shape", "data"}
_DTYPES = {
    order + kind: np.dtype(order + kind)
    for order in "<>|"
    for kind in ("i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")
}
_MAX_AXES = 4
_MAX_LENGTH = 2**31
_LISTED_AT_A_TIME = 2**16


def is_packed(value: object) -> bool:
    """Whether `value` is meant as a packed array, rather than a map of feature names."""
    return type(value) is dict and "data" in value and isinstance(value.get("dtype"), str)


def pack(array: Array) -> dict[str, Any]:
    """The packed form. Its data is a view of `array`, where that is contiguous and little-endian."""
    flat = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1)
    return {"dtype": flat.dtype.str, "shape": list(array.shape), "data": flat.view(np.uint8).data}


def unpack(packed: Mapping[str, Any], field: str = "array") -> Array:
    """A view of a packed array's bytes."""
    if packed.keys() != _PACKED_KEYS:
        raise BadRequest(f"{field} is packed, so it needs exactly the keys dtype, shape and data")
    shape, data = packed["shape"], packed["data"]
    dtype = _DTYPES.get(packed["dtype"])
    if dtype is None:
        raise BadRequest(f"{field}.dtype is {packed['dtype']!r:.40}; use one such as '<f4', '<f8' or '<i4'")
    if not (
        isinstance(shape, list | tuple)
        and len(shape) <= _MAX_AXES
        and all(type(length) is int and 0 <= length < _MAX_LENGTH for length in shape)
        and math.prod(filter(None, shape)) < 2**53
    ):
        raise BadRequest(f"{field}.shape must be a list of up to {_MAX_AXES} lengths")
    if not isinstance(data, bytes | bytearray | memoryview):
        raise BadRequest(f"{field}.data must be binary")
    needed = math.prod(shape) * dtype.itemsize
    if len(data) != needed:
        raise BadRequest(
            f"{field}.data has {len(data)} bytes; shape {list(shape)} of {packed['dtype']} needs {needed}"
        )
    return np.frombuffer(data, dtype).reshape(shape)


def plain_scalar(value: object) -> Any:
    """For an encoder's `enc_hook`: one of NumPy's scalars as Python's."""
    if not isinstance(value, np.generic):
        raise TypeError(f"it holds a {type(value).__name__}")
    return value.item()


def to_list(array: Array) -> Any:
    """Nested lists, with None for what is missing."""
    if array.size > _LISTED_AT_A_TIME and len(array) > 1:  # In parts, since `tolist` holds the GIL.
        step = max(len(array) * _LISTED_AT_A_TIME // array.size, 1)
        return list(
            chain.from_iterable([to_list(array[at : at + step]) for at in range(0, len(array), step)])
        )
    if array.dtype.kind == "f" and (missing := np.isnan(array)).any():
        array = np.where(missing, None, array)  # type: ignore[call-overload]
    return array.tolist()

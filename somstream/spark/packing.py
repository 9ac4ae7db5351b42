"""A machine's state in few bytes, and back to the bit.

Spark copies a state several times in each micro-batch, which takes longer than packing it does. Most of it is
remembered rows, and those shrink far more sensor by sensor than as bytes.
"""

import math
from typing import Any

import msgpack
import numpy as np
import pyarrow
from pcodec import ChunkConfig, DeltaSpec, standalone

from somstream.formats.numbers import SPARK_FORMAT
from somstream.formats.sealed import seal, unseal
from somstream.models.state import State
from somstream.protocol.arrays import Floats, is_packed, pack, plain_scalar, unpack

_MIN_ROWS = 64  # An array with fewer is more likely a table of means, whose digits would spoil the readings'.
_ROWS = 1  # msgpack's extension type for an array that lies among the rows
_NUMBERS = ChunkConfig(compression_level=3, delta_spec=DeltaSpec.no_op())  # Reservoirs are in no order.
_BYTES = pyarrow.Codec("zstd", 1)


def packed(state: State, width: int) -> bytes:
    """`state` has plain values and arrays, and its rows have `width` columns."""
    taken: list[Floats] = []

    def plain(value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return plain_scalar(value)
        if value.dtype != np.float64 or value.shape[-1:] != (width,) or value.size < _MIN_ROWS * width:
            return pack(value)
        place = msgpack.packb([sum(map(len, taken)), value.shape])
        taken.append(value.reshape(-1, width))
        return msgpack.ExtType(_ROWS, place)

    rest = msgpack.packb(state, default=plain)
    columns = np.empty((width if taken else 0, sum(map(len, taken))))
    if taken:
        np.concatenate([rows.T for rows in taken], axis=1, out=columns)
    document = {
        "rows": columns.shape[1],
        "columns": [standalone.simple_compress(column, _NUMBERS) for column in columns],
        "size": len(rest),
        "rest": _BYTES.compress(rest, asbytes=True),
    }
    return seal(document, SPARK_FORMAT)


def unpacked(data: bytes, what: str) -> State:
    """`what` names it in errors."""
    document = unseal(data, SPARK_FORMAT, what)
    columns = np.empty((len(document["columns"]), document["rows"]))
    for stored, column in zip(document["columns"], columns, strict=True):
        standalone.simple_decompress_into(stored, column)

    def rows_at(_: int, place: bytes) -> Floats:
        start, shape = msgpack.unpackb(place)
        return np.ascontiguousarray(columns[:, start : start + math.prod(shape[:-1])].T).reshape(shape)

    state: State = msgpack.unpackb(
        _BYTES.decompress(document["rest"], document["size"], asbytes=True),
        object_hook=lambda item: unpack(item) if is_packed(item) else item,
        ext_hook=rows_at,
    )
    return state

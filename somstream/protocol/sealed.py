"""Stored data: msgpack with raw little-endian arrays, behind a format number and a checksum."""

import struct
import zlib
from collections.abc import Iterator
from typing import Any

import msgpack
import numpy as np

from somstream.protocol.arrays import is_packed, pack, unpack
from somstream.protocol.errors import BadRequest, Conflict, Damaged

FORMAT = 1

_MAGIC = b"somstrm\n"
_HEADER = struct.Struct("<8sII")  # magic, format, CRC-32 of the format and the payload
_LONG_BINARY = struct.Struct(">BI")
_PIECE = 2**18


def _pieces(value: Any, packer: Any) -> Iterator[bytes]:
    """A value's msgpack, with large data in pieces: copying it in one go would hold up every other thread."""
    value = pack(value) if isinstance(value, np.ndarray) else value
    if isinstance(value, dict):
        yield packer.pack_map_header(len(value))
        for name, item in value.items():
            yield packer.pack(name)
            yield from _pieces(item, packer)
    elif isinstance(value, bytes | memoryview) and len(value) > _PIECE:
        yield _LONG_BINARY.pack(0xC6, len(value))
        yield from (bytes(value[start : start + _PIECE]) for start in range(0, len(value), _PIECE))
    else:
        yield packer.pack(value)


def _pack_numpy(value: Any) -> Any:
    return pack(value) if isinstance(value, np.ndarray) else value.item()


def seal(document: Any) -> bytes:
    """The bytes of plain values and NumPy arrays. Equal documents give equal bytes."""
    pieces, checksum = list(_pieces(document, msgpack.Packer(default=_pack_numpy))), FORMAT
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    return b"".join([_HEADER.pack(_MAGIC, FORMAT, checksum), *pieces])


def is_sealed(start: bytes) -> bool:
    """Whether a file that starts with these bytes was written by `seal`."""
    return start.startswith(_MAGIC)


def unseal(data: bytes, what: str) -> Any:
    """The document in `data`, with read-only arrays. `what` names it in errors."""
    if len(data) < _HEADER.size or not is_sealed(data):
        raise Damaged(f"{what} is not somstream data, or its start is damaged")
    _, number, checksum = _HEADER.unpack_from(data)
    payload = memoryview(data)[_HEADER.size :]
    if zlib.crc32(payload, number) != checksum:
        raise Damaged(f"{what} failed its checksum")
    if number > FORMAT:
        raise Conflict(
            f"{what} has format {number}, and this release reads up to {FORMAT}; upgrade somstream"
        )
    try:
        return msgpack.unpackb(payload, object_hook=lambda item: unpack(item) if is_packed(item) else item)
    except (BadRequest, ValueError, TypeError, msgpack.UnpackException) as error:
        raise Damaged(f"{what} is malformed: {error}") from None

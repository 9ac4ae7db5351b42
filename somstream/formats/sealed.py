"""Stored data: msgpack with raw little-endian arrays, behind a format number and a checksum."""

import io
import math
import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

import msgpack
import numpy as np

from somstream.formats.numbers import require_readable
from somstream.protocol.arrays import is_packed, pack, unpack
from somstream.protocol.errors import BadRequest, Damaged

_MAGIC = b"somstrm\n"
_HEADER = struct.Struct("<8sII")  # magic, format, CRC-32 of the format and the payload
_LONG_BINARY = struct.Struct(">BI")
_PIECE = 2**18


def long_binary_header(size: int) -> bytes:
    """What msgpack puts in front of binary data, for those who copy the data themselves."""
    return _LONG_BINARY.pack(0xC6, size)


def _data_bytes(value: Any) -> float:
    """Infinite for a map, since to look into one may read from a store."""
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, (bytes, memoryview)):
        return len(value)
    return math.inf if hasattr(value, "keys") else 0


def _pieces(value: Any, packer: Any) -> Iterator[bytes]:
    """A value's msgpack, with large data in pieces: copying it in one go would hold up every other thread."""
    value = pack(value) if isinstance(value, np.ndarray) else value
    if type(value) is dict and sum(map(_data_bytes, value.values())) <= _PIECE:
        yield packer.pack(value)
    elif isinstance(value, Mapping):
        yield packer.pack_map_header(len(value))
        for name in value:  # Unlike `items`, this lets go of each value before it asks for the next.
            yield packer.pack(name)
            yield from _pieces(value[name], packer)
    elif isinstance(value, bytes | memoryview) and len(value) > _PIECE:
        yield long_binary_header(len(value))
        yield from (bytes(value[start : start + _PIECE]) for start in range(0, len(value), _PIECE))
    else:
        yield packer.pack(value)


def _pack_numpy(value: Any) -> Any:
    return pack(value) if isinstance(value, np.ndarray) else value.item()


def seal(document: Any, number: int) -> bytes:
    """The bytes of plain values and NumPy arrays, in format `number`. Equal documents give equal bytes."""
    file = io.BytesIO()
    write_sealed(document, number, file)
    return file.getvalue()


def write_sealed(document: Any, number: int, file: IO[bytes]) -> None:
    """Write what `seal` returns, piece by piece."""
    packer = msgpack.Packer(default=_pack_numpy)
    if not file.seekable():  # The checksum comes first, so a pipe takes two passes.
        file.write(header(_pieces(document, packer), number))
        file.writelines(_pieces(document, packer))
        return
    start, checksum = file.tell(), number
    file.write(bytes(_HEADER.size))
    for piece in _pieces(document, packer):
        checksum = zlib.crc32(piece, checksum)
        file.write(piece)
    end = file.tell()
    file.seek(start)
    file.write(_HEADER.pack(_MAGIC, number, checksum))
    file.seek(end)


def header(payload: Iterable[bytes | memoryview], number: int) -> bytes:
    """What goes in front of a payload, given in pieces, that has format `number`."""
    checksum = number
    for piece in payload:
        checksum = zlib.crc32(piece, checksum)
    return _HEADER.pack(_MAGIC, number, checksum)


def is_sealed(start: bytes | memoryview) -> bool:
    """Whether a file that starts with these bytes was written by `seal`."""
    return start[: len(_MAGIC)] == _MAGIC


def payload_of(data: bytes | memoryview, what: str) -> tuple[int, memoryview]:
    """The format number and the payload of sealed data, once they have passed the checksum."""
    if len(data) < _HEADER.size or not is_sealed(data):
        raise Damaged(f"{what} is not somstream data, or its start is damaged")
    _, number, checksum = _HEADER.unpack_from(data)
    payload = memoryview(data)[_HEADER.size :]
    if zlib.crc32(payload, number) != checksum:
        raise Damaged(f"{what} failed its checksum")
    return number, payload


def unseal(data: bytes | memoryview, newest: int, what: str) -> Any:
    """The document in `data`, with read-only arrays, if its format is at most `newest`.

    `what` names it in errors.
    """
    number, payload = payload_of(data, what)
    require_readable(number, newest, what)
    try:
        return msgpack.unpackb(payload, object_hook=lambda item: unpack(item) if is_packed(item) else item)
    except (BadRequest, ValueError, TypeError, msgpack.UnpackException) as error:
        raise Damaged(f"{what} is malformed: {error}") from None

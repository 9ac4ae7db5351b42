"""The frames of a compact file. Each is read as it arrives, so a cut file gives all but its last."""

import struct
import zlib
from collections.abc import Callable
from typing import Annotated, Any, BinaryIO

import msgspec
from msgspec import Meta, Struct

from somstream.compact.columns import Column, Numbers, inflate
from somstream.formats.numbers import COMPACT_FORMAT
from somstream.formats.sealed import seal, unseal
from somstream.protocol.errors import TooLarge

MAGIC = b"somcodes"
MAX_ROWS, MAX_VALUES = 2**16, 2**24
"""In a frame."""

_LENGTH = struct.Struct("<I")
_MAX_FRAME_BYTES = 2**28
_SMALL_BYTES = 2**11

Take = Callable[[int], bytes]
"""Gives the next so many bytes, or all that are left."""
_Count = Annotated[int, Meta(ge=1, le=MAX_ROWS)]


class Head(Struct, tag="head"):
    features: tuple[str, ...] | None
    width: Annotated[int, Meta(ge=1, le=MAX_VALUES)]
    is_flat: bool = False
    """Whether it was given as the flat array of one sensor."""
    has_times: bool = False
    codebook: bytes | None = None


class Codes(Struct, array_like=True):
    numbers: Numbers
    """-1 stands for the next row of the part's `columns`, if it has any, and else for a row with no value."""
    gaps: bytes = b""
    """[feature, row]: the values that the coded rows lacked."""
    coefficients: Numbers | None = None
    """[rank + 1, row], for an ASSOM."""
    novel: int = 0
    """How many novel rows have only a code."""


class Part(Struct, tag="part", omit_defaults=True):
    count: _Count
    length: Annotated[int, Meta(ge=1)] = 1
    """The rows in each of an ASSOM's episodes, which `count` then counts."""
    texts: dict[str, bytes] = {}
    times: Column | None = None
    codes: Codes | None = None
    columns: list[Column] = []


class End(Struct, tag="end"):
    count: int


class OldVersion(Struct, tag="version"):
    """Format 1 has this and `OldRows`, in place of `Head` and `Part`."""

    codebook: bytes


class OldRows(Struct, tag="rows"):
    version: str
    count: _Count
    lowest: Annotated[int, Meta(ge=-1, le=2**32)]
    bits: Annotated[int, Meta(ge=0, le=32)]
    codes: bytes
    front: dict[str, bytes]
    coefficients: Any


Frame = Head | Part | End | OldVersion | OldRows


def write_frame(stream: BinaryIO, frame: Head | Part | End) -> int:
    sealed = seal(msgspec.to_builtins(frame, builtin_types=[bytes]), COMPACT_FORMAT)
    if len(sealed) > _MAX_FRAME_BYTES - 2**16:  # which leaves room for what zlib adds
        raise TooLarge(f"a part of the compact file would take over {_MAX_FRAME_BYTES} bytes")
    # The columns are compressed already, and to try again would take longer than all the rest.
    data = zlib.compress(sealed, 0 if isinstance(frame, Part) and len(sealed) > _SMALL_BYTES else -1)
    size = stream.write(_LENGTH.pack(len(data)) + data)
    stream.flush()
    return size


def read_frame(take: Take, name: str) -> Frame | None:
    """None where the file is cut short."""
    length = int.from_bytes(take(_LENGTH.size), "little")
    if length > _MAX_FRAME_BYTES:
        raise ValueError("a length is out of range")
    if not length or len(data := take(length)) < length:
        return None
    frame: Frame = msgspec.convert(unseal(inflate(data, _MAX_FRAME_BYTES), COMPACT_FORMAT, name), Frame)
    return frame

"""The compact file: codes in as few bits as they need, with each version that they use, once."""

import struct
import zlib
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, BinaryIO, NamedTuple

import msgspec
import numpy as np
from msgspec import Meta, Struct

from somstream.files.text import Input
from somstream.formats.numbers import COMPACT_FORMAT
from somstream.formats.sealed import seal, unseal
from somstream.formats.versions import version_from_bytes, version_to_bytes
from somstream.protocol.arrays import Array, Integers
from somstream.protocol.codebook import Codebook
from somstream.protocol.errors import Damaged, TooLarge

MAGIC = b"somcodes"

_LENGTH = struct.Struct("<I")
_MAX_FRAME_BYTES = 2**28
_MAX_ROWS = 2**16
_MAX_CELL_BYTES = 256


class Codes(NamedTuple):
    """Some rows of codes under one version."""

    codebook: Codebook
    code: Integers
    text_columns: dict[str, Array]
    """The time and any kept columns. They go in front of the decoded values."""
    coefficients: Array | None = None
    """[episodes, samples, rank + 1], for an ASSOM."""

    def parts(self, rows: int) -> Iterator["Codes"]:
        for start in range(0, len(self.code), rows):
            part = slice(start, start + rows)
            front = {name: cells[part] for name, cells in self.text_columns.items()}
            coefficients = None if self.coefficients is None else self.coefficients[part]
            yield Codes(self.codebook, self.code[part], front, coefficients)


class _VersionFrame(Struct, tag="version"):
    codebook: bytes


class _RowsFrame(Struct, tag="rows"):
    version: str
    count: Annotated[int, Meta(ge=1, le=_MAX_ROWS)]
    lowest: Annotated[int, Meta(ge=-1, le=2**32)]
    bits: Annotated[int, Meta(ge=0, le=32)]
    codes: bytes
    front: dict[str, bytes]
    coefficients: Any


class _EndFrame(Struct, tag="end"):
    count: int


_Frame = _VersionFrame | _RowsFrame | _EndFrame


def write_compact(stream: BinaryIO, runs: Iterable[Codes]) -> tuple[int, int]:
    """Write frames as rows come, so a file that is cut short still gives all but its last.

    Returns how many codes and how many bytes were written.
    """
    count, size, versions = 0, stream.write(MAGIC), set()
    try:
        for codes in runs:
            if codes.codebook.version not in versions:
                size += _write_frame(stream, _VersionFrame(version_to_bytes(codes.codebook)))
                versions.add(codes.codebook.version)
            for part in codes.parts(_MAX_ROWS):
                size += _write_frame(stream, _packed(part))
                count += len(part.code)
    except KeyboardInterrupt:  # The usual way to end an endless pipe.
        _write_frame(stream, _EndFrame(count))
        raise
    return count, size + _write_frame(stream, _EndFrame(count))


def _packed(codes: Codes) -> _RowsFrame:
    lowest = int(codes.code.min())
    bits = int(codes.code.max() - lowest).bit_length()
    digits = (codes.code - lowest)[:, None] >> np.arange(bits) & 1
    packed = np.packbits(digits.astype(np.uint8), bitorder="little").tobytes()
    front = {name: _differences(name, cells) for name, cells in codes.text_columns.items()}
    coefficients = None if codes.coefficients is None else codes.coefficients.astype(np.float32)
    return _RowsFrame(codes.codebook.version, len(codes.code), lowest, bits, packed, front, coefficients)


def _write_frame(stream: BinaryIO, frame: _Frame) -> int:
    sealed = seal({"type": frame.__struct_config__.tag, **msgspec.structs.asdict(frame)}, COMPACT_FORMAT)
    if len(sealed) > _MAX_FRAME_BYTES:
        raise TooLarge(f"a part of the compact file would take over {_MAX_FRAME_BYTES} bytes")
    data = zlib.compress(sealed)
    size = stream.write(_LENGTH.pack(len(data)) + data)
    stream.flush()
    return size


def read_compact(file: Input) -> Iterator[Codes]:
    """The rows of a compact file, in order. Damage is found before any row that it touches is given."""
    if file.take(len(MAGIC)) != MAGIC:
        raise Damaged(f"{file.name} is not a compact file from `somstream encode --output`")
    codebooks: dict[str, Codebook] = {}
    count = 0
    try:
        while not isinstance(frame := _read_frame(file, count), _EndFrame):
            if isinstance(frame, _VersionFrame):
                codebook = version_from_bytes(frame.codebook, file.name)
                codebooks[codebook.version] = codebook
            else:
                yield _unpacked(frame, codebooks[frame.version])
                count += frame.count
        if frame.count != count:
            raise ValueError(f"it should have {frame.count}")
    except (KeyError, ValueError, zlib.error, msgspec.ValidationError) as error:
        raise Damaged(f"{file.name} is damaged after {count} rows: {error}") from None
    if file.peek(1):  # Files may be joined end to end.
        yield from read_compact(file)


def _read_frame(file: Input, count: int) -> _Frame:
    length = int.from_bytes(file.take(_LENGTH.size), "little")
    if length > _MAX_FRAME_BYTES:
        raise ValueError("a length is out of range")
    if not length or len(data := file.take(length)) < length:
        raise Damaged(f"{file.name} is cut short after {count} rows")
    fields = unseal(zlib.decompressobj().decompress(data, _MAX_FRAME_BYTES), COMPACT_FORMAT, file.name)
    frame: _Frame = msgspec.convert(fields, _Frame)
    return frame


def _unpacked(rows: _RowsFrame, codebook: Codebook) -> Codes:
    bits = np.unpackbits(np.frombuffer(rows.codes, np.uint8), bitorder="little")[: rows.count * rows.bits]
    code = bits.reshape(rows.count, rows.bits) @ (1 << np.arange(rows.bits)) + rows.lowest
    coefficients = rows.coefficients
    if coefficients is not None and (np.ndim(coefficients) != 3 or len(coefficients) != rows.count):
        raise ValueError("its coefficients do not fit its codes")
    front = {name: _cells(data, rows.count) for name, data in rows.front.items()}
    return Codes(codebook, code, front, coefficients)


def _differences(name: str, cells: Array) -> bytes:
    """Each byte less the one above it, place by place: for regular times, almost all zeros."""
    encoded = [cell.encode(errors="replace") for cell in cells.tolist()]
    if max(map(len, encoded)) > _MAX_CELL_BYTES:
        raise TooLarge(
            f"column {name!r} has a cell of over {_MAX_CELL_BYTES} bytes; leave it out, or write CSV"
        )
    table = np.array(encoded).view(np.uint8).reshape(len(cells), -1)
    return np.diff(table, axis=0, prepend=np.uint8(0)).T.tobytes()


def _cells(differences: bytes, count: int) -> Array:
    table = np.frombuffer(differences, np.uint8).reshape(-1, count).cumsum(1, np.uint8).T.copy()
    return np.array([cell.decode() for cell in table.view(f"S{table.shape[1]}")[:, 0].tolist()], object)

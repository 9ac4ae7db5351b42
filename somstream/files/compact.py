"""The compact file: codes in as few bits as they need, with each version that they use, once."""

import struct
import zlib
from collections.abc import Iterator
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
    """Such as the time. They go in front of the decoded values."""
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


class CompactWriter:
    """Writes frames as rows come, so a file that is cut short still gives all but its last."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._versions: set[str] = set()
        self.count = 0
        self.size = stream.write(MAGIC)

    def write(self, codes: Codes) -> None:
        version = codes.codebook.version
        if version not in self._versions:
            self._frame(_VersionFrame(version_to_bytes(codes.codebook)))
            self._versions.add(version)
        for part in codes.parts(_MAX_ROWS):
            lowest = int(part.code.min())
            bits = int(part.code.max() - lowest).bit_length()
            packed = np.packbits(
                ((part.code - lowest)[:, None] >> np.arange(bits) & 1).astype(np.uint8), None, "little"
            )
            front = {name: _differences(name, cells) for name, cells in part.text_columns.items()}
            coefficients = None if part.coefficients is None else part.coefficients.astype(np.float32)
            self._frame(
                _RowsFrame(version, len(part.code), lowest, bits, packed.tobytes(), front, coefficients)
            )
            self.count += len(part.code)

    def finish(self) -> None:
        self._frame(_EndFrame(self.count))

    def _frame(self, frame: _Frame) -> None:
        sealed = seal({"type": frame.__struct_config__.tag, **msgspec.structs.asdict(frame)}, COMPACT_FORMAT)
        if len(sealed) > _MAX_FRAME_BYTES:
            raise TooLarge(f"a part of the compact file would take over {_MAX_FRAME_BYTES} bytes")
        data = zlib.compress(sealed)
        self.size += self._stream.write(_LENGTH.pack(len(data)) + data)
        self._stream.flush()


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
            f"column {name!r} has a cell of over {_MAX_CELL_BYTES} bytes; leave it out with --ignore"
        )
    table = np.array(encoded).view(np.uint8).reshape(len(cells), -1)
    return np.diff(table, axis=0, prepend=np.uint8(0)).T.tobytes()


def _cells(differences: bytes, count: int) -> Array:
    table = np.frombuffer(differences, np.uint8).reshape(-1, count).cumsum(1, np.uint8).T.copy()
    return np.array([cell.decode() for cell in table.view(f"S{table.shape[1]}")[:, 0].tolist()], object)

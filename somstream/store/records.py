"""What goes into the store and what comes out, and the checksum that ties a record to its place."""

import struct
import zlib

from msgspec import Struct

from somstream.protocol.errors import Damaged

_CHECKSUM = struct.Struct("<I")


class Update(Struct):
    """What changes for one model, all or nothing. Each of a model's updates has the next position."""

    model: str
    position: int
    record: bytes | None = None
    """To be added to the log."""
    snapshot: bytes | None = None
    """To take the place of the earlier snapshot and of the whole log."""
    added: dict[str, bytes] = {}
    removed: list[str] = []
    """Versions."""
    dropped: bool = False
    receipt: tuple[str, bytes] | None = None
    """A request's token, and what to tell a repeat of it."""

    @property
    def erases(self) -> bool:
        """Whether it deletes what must not stay in the file. A version can hold raw samples too."""
        return self.dropped or bool(self.removed)

    @property
    def size(self) -> int:
        return len(self.snapshot or self.record or b"") + sum(map(len, self.added.values()))


class Stored(Struct):
    """All that it takes to rebuild a model, checked and complete."""

    position: int
    snapshot: bytes
    records: list[bytes]
    versions: set[str]


def checksum_at(data: bytes | memoryview, *place: object) -> bytes:
    """A checksum of `data` and of where it belongs, so that a record which strays is noticed too."""
    return _CHECKSUM.pack(zlib.crc32(data, zlib.crc32(repr(place).encode())))


def verified(data: object, checksum: object, what: str, *place: object) -> bytes:
    """`data`, if it has the `checksum_at` of that place. Damage can turn a column into any type."""
    if not isinstance(data, bytes) or checksum_at(data, *place) != checksum:
        raise Damaged(f"{what} failed its checksum")
    return data

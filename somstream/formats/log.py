"""What a daemon stores for a model: a snapshot, and a log of what it learned since.

The store keeps a checksum for each, so they need none of their own.
"""

import struct
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from somstream.formats.numbers import LOG_FORMAT, SNAPSHOT_FORMAT, require_readable
from somstream.formats.sealed import unseal
from somstream.protocol.arrays import pack, unpack
from somstream.protocol.batch import DIGEST_BYTES, Batch
from somstream.protocol.labels import Label
from somstream.protocol.limits import WINDOW, Count
from somstream.protocol.ops import Name
from somstream.protocol.results import VersionInfo
from somstream.protocol.samples import Samples

_LENGTH = struct.Struct("<Q")
_LIST_OF_FOUR = b"\x94"  # the first byte of a record of format 1

_encode = msgspec.msgpack.Encoder(enc_hook=pack).encode


class ProducerMark(Struct, array_like=True):
    """A producer's last number, when it came by its model's clock, and its last batches' digests."""

    producer: Name
    seq: Count
    time: Annotated[float, Meta(ge=0, le=1e12)]
    digests: Annotated[bytearray, Meta(min_length=DIGEST_BYTES, max_length=WINDOW * DIGEST_BYTES)]


class _Numbered(Struct, kw_only=True):
    format: int = 1


class SnapshotHead(_Numbered):
    """What a snapshot holds beside the model's own state."""

    producers: list[ProducerMark]
    moved: bool


def snapshot_to_bytes(producers: list[ProducerMark], moved: bool, state: bytes) -> bytes:
    head = _encode(SnapshotHead(producers, moved, format=SNAPSHOT_FORMAT))
    # Unlike an encoder, `join` lets other threads run while it copies a large state.
    return b"".join([_LENGTH.pack(len(head)), head, state])


def snapshot_from_bytes(data: bytes, what: str) -> tuple[SnapshotHead, bytes]:
    end = _LENGTH.size + _LENGTH.unpack_from(data)[0]
    head = data[_LENGTH.size : end]
    require_readable(msgspec.msgpack.decode(head, type=_Numbered).format, SNAPSHOT_FORMAT, what)
    return msgspec.msgpack.decode(head, type=SnapshotHead), data[end:]


class LogRecord(Struct):
    """Batches that were learned, and the versions that came of them or of a `publish`."""

    batches: list[Batch]
    producers: list[ProducerMark]
    """Those that advanced, each with only its new digests."""
    published: list[VersionInfo]
    latest: str | None
    """The latest version, if that changed."""
    released: list[str] = []
    """Producers that have ended."""
    arrived: float = 0
    """When the batches came, in Unix seconds. That is the time of the rows that were given none."""
    tokens: bytes = b""
    """The entries for the batches' tokens."""

    def to_bytes(self) -> bytes:
        """A map of maps that follows the fields of `Batch` and `Samples`, so none can be left out."""
        return _encode({"format": LOG_FORMAT, **msgspec.structs.asdict(self)})

    @staticmethod
    def from_bytes(data: bytes, what: str) -> "LogRecord":
        if data.startswith(_LIST_OF_FOUR):
            batches, producers, published, latest = msgspec.msgpack.decode(data, type=_Format1)
            return LogRecord(
                [_batch_of_format_1(each, what) for each in batches], producers, published, latest
            )
        require_readable(msgspec.msgpack.decode(data, type=_Numbered).format, LOG_FORMAT, what)
        return msgspec.msgpack.decode(data, type=LogRecord, dec_hook=_array)


_Format1 = tuple[list[bytes], list[ProducerMark], list[VersionInfo], str | None]


def _array(_: type, packed: Any) -> Any:
    return unpack(packed)


def _batch_of_format_1(data: bytes, what: str) -> Batch:
    labels: list[Label | None] | None
    values, features, ordered, offsets, labels = unseal(data, 1, what)
    return Batch(Samples(values, features and tuple(features), ordered=ordered, offsets=offsets), labels)

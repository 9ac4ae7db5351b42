"""From a compact file to its readings."""

import io
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from somstream.compact.columns import (
    text_from_differences,
    unpack_column,
    unpack_mask,
    unpack_numbers,
    unpack_text,
)
from somstream.compact.frames import (
    MAGIC,
    MAX_VALUES,
    Codes,
    End,
    Frame,
    Head,
    OldRows,
    Part,
    Take,
    read_frame,
)
from somstream.formats.versions import version_from_bytes
from somstream.models import Encoder
from somstream.protocol.arrays import Array, Floats, Integers
from somstream.protocol.errors import BadRequest, Damaged

PART_CELLS = 2**19
"""That are decoded at a time, from codes that may stand for very many."""
_SIGNS_OF_DAMAGE = (
    BadRequest,
    LookupError,
    RuntimeError,
    TypeError,
    ValueError,
    zlib.error,
    msgspec.ValidationError,
)


class Readings(NamedTuple):
    """Some decoded rows, or episodes of `length` rows."""

    features: Sequence[str] | None
    columns: list[Array]
    """Floats, or objects for a category."""
    texts: dict[str, Array]
    """With a cell for each row or episode, as `times` has."""
    length: int = 1
    times: Floats | None = None
    novel: int = 0
    """How many had only a code, which does not describe them."""
    is_flat: bool = False


def decoded_columns(encoder: Encoder, codes: Integers, coefficients: Array | None) -> list[Array]:
    """An ASSOM's coefficients are [episode, row, rank + 1]."""
    book = encoder.codebook
    values = np.reshape(encoder.decode(codes, coefficients), (-1, book.feature_count))
    return [
        own if encoder.layout.words.get(feature) else own.astype(np.float64)
        for feature, own in enumerate(values.T)
    ]


class _Input:
    """It can go back over the latest frame, since one that is cut short runs on into a file joined to it."""

    def __init__(self, take: Take) -> None:
        self._take, self._ahead = take, io.BytesIO()
        self._latest: list[bytes] = []
        self.count = 0
        """The rows or episodes that it has given."""

    def _next(self, size: int) -> bytes:
        data = self._ahead.read(size)
        self._latest.append(data if len(data) == size else data + self._take(size - len(data)))
        return self._latest[-1]

    def magic(self) -> bytes:
        self._forget()
        return self._next(len(MAGIC))

    def frame(self, name: str) -> Frame | None:
        self._forget()
        return read_frame(self._next, name)

    def _forget(self) -> None:
        """All but too little to hold a start, which may have stood in for the last bytes of a cut file."""
        self._latest = [data[1 - len(MAGIC) :] for data in self._latest[-1:]]

    def go_back_to_a_start(self) -> bool:
        data = b"".join(self._latest)
        data += self._next(len(MAGIC) - 1)
        if (start := data.find(MAGIC)) >= 0:
            self._ahead = io.BytesIO(data[start:] + self._ahead.read())
            self._latest = []
        return start >= 0


def read_compact(take: Take, name: str) -> Iterator[Readings]:
    """In order, also of files that were joined end to end. Damage is found before any row that it touches.

    A file that is joined to a cut one is read too, and the error then comes last.
    """
    source, cut = _Input(take), None
    if (magic := source.magic()) != MAGIC:
        raise Damaged(f"{name} is not a compact file from `somstream encode --output`")
    while magic:
        try:
            if magic != MAGIC:
                raise Damaged(f"{name} has bytes that are no compact file after {source.count} rows")
            yield from _read_one(source, name)
        except Damaged:
            if not source.go_back_to_a_start():
                raise
            cut = source.count if cut is None else cut
        magic = source.magic()
    if cut is not None:
        raise Damaged(f"{name} is cut short after {cut} rows; the rest are of what was joined to it there")


def _read_one(source: _Input, name: str) -> Iterator[Readings]:
    heads: list[tuple[Head, Encoder | None]] = []
    versions: dict[str, Encoder] = {}
    before = source.count
    try:
        while not isinstance(frame := source.frame(name), End):
            if frame is None:
                raise Damaged(f"{name} is cut short after {source.count} rows")
            if isinstance(frame, Head):
                heads = [
                    (frame, Encoder(version_from_bytes(frame.codebook, name)) if frame.codebook else None)
                ]
            elif isinstance(frame, Part):
                yield _unpacked(frame, *heads[0])
            elif isinstance(frame, OldRows):
                yield from _unpacked_format_1(frame, versions[frame.version])
            else:
                encoder = Encoder(version_from_bytes(frame.codebook, name))
                versions[encoder.version] = encoder
            source.count += getattr(frame, "count", 0)
        if before + frame.count != source.count:
            raise ValueError(f"it should have {before + frame.count}")
        if not frame.count and heads:
            head = heads[0][0]
            times = np.empty(0) if head.has_times else None
            yield Readings(head.features, [np.empty(0)] * head.width, {}, 1, times, 0, head.is_flat)
    except _SIGNS_OF_DAMAGE as error:
        raise Damaged(f"{name} is damaged after {source.count} rows: {error}") from None


def _unpacked(part: Part, head: Head, encoder: Encoder | None) -> Readings:
    rows = part.count * part.length
    if rows * head.width > 2 * MAX_VALUES:
        raise ValueError("a part is too large")
    if part.codes and encoder:
        columns = _from_codes(part, part.codes, head.width, encoder)
    else:
        columns = [unpack_column(column, rows) for column in part.columns]
    if len(columns) != head.width:
        raise ValueError("a part has the wrong number of columns")
    texts = {name: unpack_text(data, part.count) for name, data in part.texts.items()}
    times = unpack_column(part.times, part.count) if part.times else None
    novel = part.codes.novel if part.codes else 0
    return Readings(head.features, columns, texts, part.length, times, novel, head.is_flat)


def _from_codes(part: Part, packed: Codes, width: int, encoder: Encoder) -> list[Array]:
    codes, coefficients = unpack_numbers(packed.numbers, part.count), None
    is_coded = codes >= 0 if part.columns else np.ones(part.count, bool)
    codes, is_coded = codes[is_coded], is_coded.repeat(part.length)
    rows = len(codes) * part.length
    if packed.coefficients:
        size = encoder.codebook.bases.shape[1] + 1
        flat = unpack_numbers(packed.coefficients, size * rows)
        coefficients = flat.reshape(size, rows).T.reshape(len(codes), part.length, size)
    coded = decoded_columns(encoder, codes, coefficients) if rows else []
    coded += [np.full(rows, np.nan) for _ in range(width - len(coded))]
    if packed.gaps:
        for values, gaps in zip(
            coded, unpack_mask(packed.gaps, width * rows).reshape(width, rows), strict=True
        ):
            values[gaps] = None if values.dtype == object else np.nan
    if not part.columns:
        return coded
    kept = [unpack_column(column, len(is_coded) - rows) for column in part.columns]
    return [_interleaved(*both, is_coded) for both in zip(coded, kept, strict=True)]


def _interleaved(coded: Array, kept: Array, is_coded: Array) -> Array:
    values = np.empty(len(is_coded), np.result_type(coded, kept))
    values[is_coded], values[~is_coded] = coded, kept
    return values


def _unpacked_format_1(rows: OldRows, encoder: Encoder) -> Iterator[Readings]:
    bits = np.unpackbits(np.frombuffer(rows.codes, np.uint8), bitorder="little")[: rows.count * rows.bits]
    codes = bits.reshape(rows.count, rows.bits) @ (1 << np.arange(rows.bits)) + rows.lowest
    coefficients, book = rows.coefficients, encoder.codebook
    if coefficients is not None and (np.ndim(coefficients) != 3 or len(coefficients) != rows.count):
        raise ValueError("its coefficients do not fit its codes")
    texts = {name: text_from_differences(data, rows.count) for name, data in rows.front.items()}
    length = 1 if coefficients is None else coefficients.shape[1]
    step = PART_CELLS // (book.feature_count * length) + 1
    for start in range(0, rows.count, step):
        part = slice(start, start + step)
        columns = decoded_columns(encoder, codes[part], None if coefficients is None else coefficients[part])
        yield Readings(book.features, columns, {name: cells[part] for name, cells in texts.items()}, length)

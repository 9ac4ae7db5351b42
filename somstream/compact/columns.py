"""One column as bytes, and back. Numbers are rounded to whole steps here, and pcodec makes those small."""

import zlib
from collections.abc import Iterator
from decimal import ROUND_DOWN, Context, Decimal
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct
from pcodec import ChunkConfig, standalone

from somstream.protocol.arrays import Array, Floats
from somstream.protocol.errors import TooLarge
from somstream.protocol.samples import MAX_EXACT, Level

_MAX_CELL_BYTES = 256
_OFF_STEP_SHARE = 1 / 64  # of a column's values, above which a finer step takes less room than they do
_LEAST_TOLERANCE = 1e-100  # A smaller one counts as 0.
_POWERS_OF_TEN, _TRIED_VALUES = 10.0 ** np.arange(10)[:, None], 32
_TYPES = {"i4": np.int32, "i8": np.int64, "f4": np.float32, "f8": np.float64}

Step = tuple[Annotated[int, Meta(ge=1, le=9999)], Annotated[int, Meta(ge=-200, le=200)]]
"""Digits and a power of ten, so that 3 steps of 0.1 are 0.3 and not 0.30000000000000004."""
Numbers = tuple[str, bytes]
"""A key of `_TYPES`, and pcodec's bytes."""


class Column(Struct, array_like=True):
    numbers: Numbers
    """How many steps each value is, or with no `step` the value itself. Gaps have none."""
    is_single: bool
    """Whether the values are float32."""
    step: Step | None = None
    gaps: bytes = b""
    off_step: tuple[bytes, Numbers] | None = None
    """The places among `numbers` that no step came near enough to, and their values."""
    words: list[Level] | None = None
    """Of a category, whose values are then places in this list."""


def pack_numbers(numbers: Array) -> Numbers:
    return numbers.dtype.str[1:], standalone.simple_compress(np.ascontiguousarray(numbers), ChunkConfig())


def unpack_numbers(packed: Numbers, count: int) -> Array:
    numbers = np.empty(count, _TYPES[packed[0]])
    progress = standalone.simple_decompress_into(packed[1], numbers)
    if not progress.finished or progress.n_processed != count:
        raise ValueError("a column has the wrong length")
    return numbers


def pack_mask(mask: Array) -> bytes:
    return zlib.compress(np.packbits(mask).tobytes()) if mask.any() else b""


def unpack_mask(data: bytes, count: int) -> Array:
    return np.unpackbits(np.frombuffer(inflate(data, count // 8 + 1), np.uint8), count=count).astype(bool)


def inflate(data: bytes, most: int) -> bytes:
    return zlib.decompressobj().decompress(data, most)


def pack_column(values: Array, tolerance: float) -> tuple[Column, Array]:
    """Also return the values as they will be read, each within the tolerance."""
    gaps, is_single = np.isnan(values), values.dtype == np.float32
    packed_gaps = pack_mask(gaps)
    present = values[~gaps] if packed_gaps else values
    exact = present.astype(np.float64, copy=False)
    for step in _steps_to_try(present, tolerance):
        with np.errstate(all="ignore"):  # What overflows is off its step, and so is kept as it is.
            counts = _count_steps(exact, step)
            read = _from_steps(counts, step, is_single)
            is_off = ~(np.abs(read - exact) <= tolerance)
        if (off := np.count_nonzero(is_off)) <= _OFF_STEP_SHARE * len(present):
            off_step = None
            if off:
                off_step = pack_mask(is_off), pack_numbers(present[is_off])
                counts[is_off], read[is_off] = counts[is_off.argmin()], present[is_off]
            column = Column(pack_numbers(counts), is_single, step, packed_gaps, off_step)
            return column, _with_gaps(read, gaps) if packed_gaps else read
    return Column(pack_numbers(present), is_single, None, packed_gaps), values


def pack_words(places: Array, words: tuple[Level, ...]) -> Column:
    """With only the words that occur."""
    used, places = np.unique(places, return_inverse=True)
    column = pack_column(np.where(np.isnan(used[places]), np.nan, places), 0)[0]
    column.words = [words[int(place)] for place in used[~np.isnan(used)]]
    return column


def unpack_column(column: Column, count: int) -> Array:
    """Floats, or for a category objects. NaN is a missing number, and None a missing word."""
    gaps = unpack_mask(column.gaps, count) if column.gaps else None
    values = unpack_numbers(column.numbers, count - (0 if gaps is None else int(gaps.sum())))
    if column.step:
        with np.errstate(over="ignore"):
            values = _from_steps(values, column.step, column.is_single)
    if column.off_step:
        is_off = unpack_mask(column.off_step[0], len(values))
        values[is_off] = unpack_numbers(column.off_step[1], int(is_off.sum()))
    values = values if gaps is None else _with_gaps(values, gaps)
    if column.words is None:
        return values
    return np.array([*column.words, None], object)[np.nan_to_num(values, nan=-1).astype(np.int64)]


def _with_gaps(present: Array, gaps: Array) -> Array:
    values = np.full(len(gaps), np.nan, present.dtype)
    values[~gaps] = present
    return values


def _steps_to_try(values: Array, tolerance: float) -> Iterator[Step]:
    """The longest first."""
    if not len(values):
        return
    some = values[:: len(values) // _TRIED_VALUES + 1]
    if tolerance > 0.5 and _is_switch(some) and _is_switch(values):
        yield 1, 0  # A tolerance for all sensors must not turn `on` into `off`.
    # Readings with few decimals need no finer step than their last one, and then lose nothing.
    with np.errstate(all="ignore"):
        is_whole = (np.rint(some * _POWERS_OF_TEN) / _POWERS_OF_TEN).astype(values.dtype) == some
    for decimals in np.flatnonzero(is_whole.all(1))[:1].tolist():
        if 10.0**-decimals >= 2 * tolerance:
            yield 1, -decimals
    # A value halfway between two steps may miss by a rounding, and in float32 that can be a large one.
    for share in ("2", "1.999", "1") if tolerance >= _LEAST_TOLERANCE else ():
        step = Context(4, ROUND_DOWN).multiply(Decimal(repr(tolerance)), Decimal(share)).normalize()
        exponent = int(step.as_tuple().exponent)
        yield int(step.scaleb(-exponent)), exponent


def _is_switch(values: Array) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def _count_steps(values: Floats, step: Step) -> Array:
    counts = values * (10.0 ** -step[1] / step[0])
    np.rint(counts, out=counts)
    if counts.min() >= -(2**31) and counts.max() < 2**31:
        return counts.astype(np.int32)
    return counts.clip(-MAX_EXACT, MAX_EXACT).astype(np.int64)


def _from_steps(counts: Array, step: Step, is_single: bool) -> Array:
    values, power = counts * float(step[0]), float(10 ** abs(step[1]))
    (np.multiply if step[1] >= 0 else np.divide)(values, power, out=values)
    return np.asarray(values, np.float32 if is_single else np.float64)


def pack_text(name: str, cells: Array) -> bytes:
    """Each byte less the one above it, place by place: for regular times, almost all zeros."""
    encoded = [cell.encode(errors="replace") for cell in cells.tolist()]
    if max(map(len, encoded)) > _MAX_CELL_BYTES:
        raise TooLarge(
            f"column {name!r} has a cell of over {_MAX_CELL_BYTES} bytes; leave it out, or write CSV"
        )
    table = np.array(encoded).view(np.uint8).reshape(len(cells), -1)
    # Twice, since zlib cuts a long repeat into short ones, which then repeat themselves.
    return zlib.compress(zlib.compress(np.diff(table, axis=0, prepend=np.uint8(0)).T.tobytes()))


def unpack_text(data: bytes, count: int) -> Array:
    most = 2 * count * _MAX_CELL_BYTES
    return text_from_differences(inflate(inflate(data, most), most), count)


def text_from_differences(differences: bytes, count: int) -> Array:
    table = np.frombuffer(differences, np.uint8).reshape(-1, count).cumsum(1, np.uint8).T.copy()
    return np.array([cell.decode() for cell in table.view(f"S{table.shape[1]}")[:, 0].tolist()], object)

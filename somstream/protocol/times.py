"""Rows' times, and the mark by which a model knows the rows that it has learned before."""

import math
import zlib
from collections import Counter
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from hashlib import blake2b
from numbers import Real
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct

from somstream.protocol.arrays import Array, Floats, Integers, is_packed, unpack
from somstream.protocol.errors import BadRequest
from somstream.protocol.limits import MAX_MAGNITUDE
from somstream.protocol.samples import Samples

MAX_MARKED_ROWS = 2**16
"""Up to this many rows at a model's latest time are known by their values, and more by their number."""

MAX_JUMP = 600.0
"""Seconds, by which a row's time may be ahead of the clock, or of the row before, and not be doubted."""

_MAX_OUTLINES = 256
_EARLIEST, _LATEST = -62_135_596_800, 253_402_300_799  # the years 1 to 9999
_DAY = 86_400
_ODD = np.uint64(0x9E3779B97F4A7C15)


def as_times(time: Any, count: int) -> Floats:
    """Unix seconds for each of `count` samples or episodes, from one time for each or one for all.

    A time is a number, a `date` or `datetime`, a `datetime64` or ISO 8601 text. With no zone it is UTC.
    None is NaN.
    """
    if is_packed(time):
        time = unpack(time, "time")
    elif hasattr(time, "to_numpy") and hasattr(time, "dtype"):  # a pandas column or index
        time = _from_pandas(time)
    if np.ma.isMaskedArray(time):
        time = time.tolist()  # with None for what is masked
    if isinstance(time, np.ndarray | np.datetime64) and time.dtype.kind in "Miuf":
        is_date = time.dtype.kind == "M"
        seconds = np.array(
            (time - np.datetime64(0, "s")) / np.timedelta64(1, "s") if is_date else time, np.float64
        )
    elif isinstance(time, list | tuple | range | np.ndarray):
        seconds = np.array([seconds_of(each, f"time[{row}]") for row, each in enumerate(time)], np.float64)
    else:
        return np.full(count, seconds_of(time))
    if seconds.ndim and seconds.shape != (count,):
        raise BadRequest(
            f"time has {seconds.size} values for {count} samples; give one for each, or one for all"
        )
    for row in np.flatnonzero((seconds < _EARLIEST) | (seconds > _LATEST))[:1]:
        seconds_of(float(seconds.flat[row]), f"time[{row}]")
    return seconds if seconds.ndim else np.full(count, seconds)


def _from_pandas(column: Any) -> Any:
    if hasattr(column.dtype, "freq"):  # Periods count from their start.
        column = column.array.to_timestamp()
    return column.to_numpy("datetime64[us]" if column.dtype.kind == "M" else None)


def datetime_of(seconds: float) -> datetime:
    return datetime.fromtimestamp(0, UTC) + timedelta(seconds=seconds)  # Windows takes no time before 1970.


def iso_text(seconds: float) -> str:
    return datetime_of(seconds).isoformat().replace("+00:00", "Z")


def seconds_of(time: Any, where: str = "time") -> float:
    """One time, in Unix seconds."""
    if type(time) is not float:
        # pandas' NA cannot be compared, and NaT differs from itself.
        if time is None or type(time).__name__ == "NAType" or time != time:
            return math.nan
        if isinstance(time, np.datetime64):
            return float(as_times(time, 1)[0])
        try:
            time = datetime.fromisoformat(time) if isinstance(time, str) else time
        except ValueError:
            raise BadRequest(
                f"{where} is {time!r:.40}, which is not ISO 8601 such as 2026-03-04T06:00Z"
            ) from None
        if isinstance(time, datetime):
            return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
        if isinstance(time, date):
            return datetime(time.year, time.month, time.day, tzinfo=UTC).timestamp()
        if not isinstance(time, Real) or isinstance(time, bool | np.timedelta64):
            raise BadRequest(f"{where} is {time!r:.40}; a time is Unix seconds, a datetime or ISO 8601 text")
    if time < _EARLIEST or time > _LATEST:
        raise BadRequest(
            f"{where} is {time!s:.40}, which is not a date in Unix seconds; is it in milliseconds?"
        )
    return float(time)


def are_believable(times: Floats | float, now: float) -> Any:
    """Which times are dates, and at most a day ahead. For one time, it is a bool."""
    return (times >= _EARLIEST) & (times <= now + _DAY)


def jumps_ahead(time: float, latest: float, now: float) -> bool:
    """Whether a row is in the future, and neither near the last one nor of a clock that is always ahead."""
    return -math.inf < latest <= now + MAX_JUMP and time > max(latest, now) + MAX_JUMP


def was_put_right(time: float, latest: float, now: float) -> bool:
    """Whether a row is back in the present, from a future that would make rows late for up to a day."""
    return time >= now - MAX_JUMP and jumps_ahead(latest, time, now)


class TimeMark(Struct):
    """The latest time that a model was given, and the rows that had it."""

    time: float | None = None
    count: Annotated[int, Meta(ge=0, le=2**62)] = 0
    digests: bytes = b""
    """8 bytes for each of those rows. Empty if there are too many."""
    features: tuple[str, ...] | None = None
    """The model's, so that a client can tell the same digests from its own columns."""
    outlines: tuple[bytes, ...] = ()
    """Of the first of those rows, by which one is known when it comes again in another form."""

    def __post_init__(self) -> None:
        if len(self.digests) not in (0, 8 * self.count):
            raise ValueError("the digests do not fit the count")
        if len(self.outlines) > self.count:
            raise ValueError("the outlines do not fit the count")

    def note(
        self, samples: Samples, times: Floats, now: float, blanked: Callable[[Samples], Samples]
    ) -> None:
        """Move on, for samples in the model's columns. A time far ahead of `now` is a clock gone wrong.

        `blanked` gives samples without the model's placeholders.
        """
        latest = float(np.max(times, initial=-math.inf, where=times <= now + _DAY))
        if latest == -math.inf or (self.time is not None and latest < self.time):
            return
        if latest != self.time:
            self.time, self.count, self.digests, self.outlines = latest, 0, b"", ()
        given = samples.take(np.flatnonzero(times == latest))
        ties, clean = _as_numbers(given), blanked(given)
        clean = ties if clean is given else _as_numbers(clean)
        for row in range(min(ties.count, _MAX_OUTLINES - self.count)):
            self.outlines += (_outline(clean.part(row, row + 1).values.ravel()),)
        self.count += ties.count
        self.digests = (
            self.digests + _digests(ties, samples.features).tobytes()
            if self.count <= MAX_MARKED_ROWS
            else b""
        )


class NewRows:
    """Tells which rows are new to a mark, over one call or run of `feed`, however that is cut up."""

    def __init__(self, mark: TimeMark) -> None:
        self._time, self._unmatched, self._features = mark.time, mark.count, mark.features
        digests = np.frombuffer(mark.digests, "<u8").tolist()
        self._known = Counter(digests)
        self._kept = list(zip(digests, mark.outlines, strict=False))[::-1]
        self._reaches_back = False
        """Whether earlier rows have come again, so that the mark's own are sure to follow."""

    def among(self, samples: Samples, times: Floats | None) -> Integers:
        """The places of the new ones."""
        if samples.count and (times is None or np.isnan(times).any()):
            which = "" if times is None else f", and row {np.isnan(times).argmax()} has none"
            raise BadRequest(f"only_new needs a time for every row{which}")
        if self._time is None or times is None:
            return np.arange(samples.count)
        is_new, ties = times > self._time, np.flatnonzero(times == self._time)
        self._reaches_back = self._reaches_back or bool((times < self._time).any())
        if not self._known:
            is_new[ties[self._unmatched :]] = True
            self._unmatched = max(self._unmatched - len(ties), 0)
        elif len(ties):
            tied = _as_numbers(samples.take(ties))
            digests = _digests(tied, self._features and (samples.features or self._features))
            for row, digest in zip(ties.tolist(), digests.tolist(), strict=True):
                self._known[digest] -= 1
                is_new[row] = self._known[digest] < 0
            for place in np.flatnonzero(is_new[ties]).tolist():
                is_new[ties[place]] = not self._matches_next(tied, place)
        return np.flatnonzero(is_new)

    def _matches_next(self, samples: Samples, place: int) -> bool:
        """Whether a row is the first of the mark's that has not come again, as a log keeps its order."""
        while self._kept and self._known[self._kept[-1][0]] <= 0:
            self._kept.pop()
        if not self._kept:
            return False
        digest, outline = self._kept[-1]
        values = samples.part(place, place + 1).values
        if self._features and samples.features:
            named = dict(zip(samples.features, values.T, strict=True))
            absent = np.full(len(values), np.nan)
            values = np.column_stack([named.get(name, absent) for name in self._features])
        if not (
            _fits(outline, values.ravel()) or (self._reaches_back and _has_less(outline, values.ravel()))
        ):
            return False
        self._known[digest] -= 1
        self._kept.pop()
        return True


def _outline(values: Floats) -> bytes:
    """A hash of a row's values, one of them as float32 rounds them, and a bit for each that is present.

    The values themselves are not kept, since anyone who may read a model may read its mark.
    """
    present = ~np.isnan(values)
    return b"".join((*_hashes(values[present]), np.packbits(present).tobytes()))


def _fits(outline: bytes, values: Floats) -> bool:
    """Whether a row has all the values of an outline, be it in the other size of float. It may have more."""
    places = _places(outline)
    if not len(places) or places[-1] >= len(values):
        return False
    exact, rounded = _hashes(values[places])
    return outline[:8] in (exact, rounded) or outline[8:16] == exact


def _has_less(outline: bytes, values: Floats) -> bool:
    """Whether a row has only some of an outline's features, as when a value is now known to mean missing.

    A hash of all the values cannot tell whether the rest are the same.
    """
    return set(np.flatnonzero(~np.isnan(values))) < set(_places(outline))


def _places(outline: bytes) -> Integers:
    return np.flatnonzero(np.unpackbits(np.frombuffer(outline[16:], np.uint8)))


def _hashes(values: Floats) -> list[bytes]:
    forms = (values, values.astype(np.float32))
    return [blake2b((form + 0.0).astype("<f8").tobytes(), digest_size=8).digest() for form in forms]


def _as_numbers(samples: Samples) -> Samples:
    """In float64, with a number for each word."""
    values = samples.values.astype(np.float64)
    values[np.abs(values) > MAX_MAGNITUDE] = np.nan  # Placeholders, which a model notes as missing.
    for column, levels in (samples.levels or {}).items():
        hashes = np.array([*map(_number_for, levels), math.nan])
        values[:, column] = hashes[np.nan_to_num(values[:, column], nan=-1).astype(np.int64)]
    return Samples(values, samples.features, offsets=samples.offsets)


def _digests(samples: Samples, names: tuple[str, ...] | None) -> Array:
    """A hash of each sample or episode of `_as_numbers`.

    Missing values take no part, so adding a feature changes none. They are stored, and must never change.
    """
    values, width = samples.values, samples.values.shape[1]
    columns = [zlib.crc32(name.encode()) for name in names] if names and len(names) == width else range(width)
    mixed = (values + 0.0).view(np.uint64) ^ (np.array(columns, np.uint64) * _ODD)
    for _ in range(2):
        mixed = (mixed ^ (mixed >> np.uint64(32))) * _ODD
    sums = np.where(np.isnan(values), np.uint64(0), mixed).sum(1, dtype=np.uint64)
    return (sums if samples.offsets is None else np.add.reduceat(sums, samples.offsets[:-1])).astype("<u8")


def _number_for(level: str | float) -> float:
    return level if isinstance(level, float) else zlib.crc32(level.encode()) + math.pi

"""Each row's time, from a column of text or numbers, a date and a time of day, or calendar fields."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import permutations

import numpy as np
import pandas as pd

from somstream.files.columns.time_formats import DAY, formats_of, has_zone, parse, seconds_of
from somstream.files.spelling import decoded
from somstream.protocol.arrays import Array, Floats

UNITS = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
"""The formats of Unix times, and how many of each make a second."""

_SERIAL = "days"  # as a spreadsheet counts them
_SERIAL_1970 = 25_569
_SECONDS_IN = {"day": DAY, "day of year": DAY, "hour": 3600, "minute": 60, "second": 1, "millisecond": 1e-3}
_SAMPLE_ROWS = 200
_LAST_TIME = 9e9  # in the year 2255, as far as pandas can tell a zone's offset


@dataclass
class Clock:
    """Reads the times of one series of rows, in their order."""

    columns: tuple[str, ...]
    formats: list[str] = field(default_factory=list)
    """Those that have fitted so far: several while day and month cannot be told apart."""
    fields: tuple[str, ...] = ()
    """The calendar field that each column holds. With `formats`, they follow a first column of dates."""
    zone: str | None = None
    """That of the cells, if they name none themselves and are not in UTC."""
    _latest: float = -math.inf
    _step: float = 0.0
    _repeats: bool = False

    def read(self, cells: pd.DataFrame) -> Floats:
        """Unix seconds, with NaN for a row whose time is absent, unreadable or ambiguous."""
        first = cells[self.columns[0]]
        if self.fields:
            numbers = (_numbers(cells[name].to_numpy()) for name in self.columns[-len(self.fields) :])
            fields = dict(zip(self.fields, numbers, strict=True))
            starts = (
                self._from_texts(_texts(cells, self.columns[:1])) if self.formats else _month_starts(fields)
            )
            seconds = starts + _within_month(fields)
        elif not self.formats:
            seconds = seconds_of(pd.DatetimeIndex(first))
        elif self.formats[0] == _SERIAL:
            seconds = np.round((_numbers(first.to_numpy()) - _SERIAL_1970) * DAY, 3)
        elif self.formats[0] in UNITS:
            seconds = _numbers(first.to_numpy()) / UNITS[self.formats[0]]
        else:
            seconds = self._from_texts(_texts(cells, self.columns))
        seconds[np.abs(seconds) > _LAST_TIME] = np.nan
        return self._from_local(seconds) if self.zone else seconds

    def _from_texts(self, texts: Array) -> Floats:
        results = parse(texts, self.formats)
        if len(results) > 1:
            # The wrong order fails on the 13th, and jumps by a month where the right one passes midnight.
            misfits = [(np.isnan(seconds).sum(), _jumps_a_month(seconds, results)) for seconds in results]
            kept = [place for place, misfit in enumerate(misfits) if misfit == min(misfits)]
            self.formats, results = [self.formats[place] for place in kept], [results[at] for at in kept]
        seconds = results[0]
        for other in results[1:]:
            seconds[other != seconds] = np.nan
        return seconds

    def _from_local(self, local: Floats) -> Floats:
        """When clocks go back, an hour comes twice. A row is in the second if the first has been passed."""
        known = np.flatnonzero(~np.isnan(local))
        times = pd.DatetimeIndex(np.round(local[known] * 1e6).astype("datetime64[us]"))
        early, late = (
            seconds_of(times.tz_localize(self.zone, np.full(len(times), summer), "shift_forward"))
            for summer in (True, False)
        )
        seconds = np.r_[self._latest - self._step, self._latest, early]
        with np.errstate(invalid="ignore"):
            self._repeats |= bool((np.diff(seconds[1:])[early == late] == 0).any())
        for row in np.flatnonzero(early != late).tolist():
            before, previous, own = seconds[row : row + 3].tolist()
            is_hourly = not self._repeats and previous - before == late[row] - own
            if own < previous or (own == previous and is_hourly):
                seconds[row + 2] = late[row]
        before, self._latest = seconds[-2:].tolist()
        self._step = self._latest - before if math.isfinite(before) else 0.0
        local[known] = seconds[2:]
        return local


def find_clock(
    cells: pd.DataFrame,
    fields: Mapping[str, str],
    form: str | None = None,
    zone: str | None = None,
    named: bool = False,
) -> Clock | None:
    """The clock that tells most rows apart, among the first cells of a table's columns of times.

    `fields` names the column of each calendar field. If the user has `named` the columns, any number is
    a time. Otherwise an elapsed time is none, as it does not say when a row was taken.
    """
    sample = cells.iloc[:: len(cells) // _SAMPLE_ROWS + 1]
    best, most = None, 0
    for clock in _candidates(sample, fields, form, zone, named):
        # Each format alone, since an ambiguous time is still a time.
        trials = [Clock(clock.columns, [form], clock.fields) for form in clock.formats] or [replace(clock)]
        results = [trial.read(sample) for trial in trials]
        seconds = min(results, key=lambda seconds: np.isnan(seconds).sum())
        known = seconds[~np.isnan(seconds)]
        if 2 * len(known) >= sample[clock.columns[0]].count() and len(set(known)) > most:
            best, most = clock, len(set(known))
    if best and len(best.formats) > 1:
        trial = replace(best)
        trial.read(cells)
        # With slashes, the year comes first only where nothing else fits.
        best.formats = [own for own in trial.formats if not own.startswith("%y/")] or trial.formats
    return best


def _candidates(
    cells: pd.DataFrame, fields: Mapping[str, str], form: str | None, zone: str | None, named: bool
) -> Iterator[Clock]:
    if "year" in fields and ("day of year" in fields or {"month", "day"} <= set(fields)):
        yield Clock(tuple(fields.values()), fields=tuple(fields), zone=zone)
    names = [name for name in cells.columns if name not in fields.values()][:8]
    whole = [tuple(names)] if named and len(names) > 2 else []
    for columns in [*whole, *permutations(names, 2), *((name,) for name in names)]:
        filled = cells[list(columns)].dropna()
        if filled.empty:
            continue
        first = filled[columns[0]]
        if first.dtype.kind == "M" and len(columns) == 1:
            yield Clock(columns, zone=None if first.dt.tz else zone)
            continue
        # One cell may be damaged, or be a midnight with no time of day.
        examples = _texts(filled.iloc[[len(filled) * quarter // 4 for quarter in (1, 2, 3)]], columns)
        example = max(map(str.strip, examples), key=lambda text: (bool(formats_of(text)), len(text)))
        if forms := [form] if form else formats_of(example):
            is_local = forms[0] not in UNITS and not has_zone(example, forms[0])
            yield Clock(columns, forms, zone=zone if is_local else None)
            hours = {field: fields[field] for field in ("hour", "minute", "second") if field in fields}
            if "hour" in hours and len(columns) == 1 and forms[0] not in (*UNITS, _SERIAL):
                yield Clock((*columns, *hours.values()), forms, tuple(hours), zone)
        if not form and len(columns) == 1:
            unit = unix_unit(float(_numbers(np.array([example], object))[0]))
            if unit or named:
                yield Clock(columns, [unit or "s"])


def unix_unit(number: float) -> str | None:
    """The unit in which `number` is a time between 2001 and 2096."""
    return next((unit for unit, count in UNITS.items() if 1e9 <= number / count < 4e9), None)


def _jumps_a_month(seconds: Floats, rivals: Sequence[Floats]) -> bool:
    def longest_step(seconds: Floats) -> float:
        return float(np.abs(np.diff(seconds[~np.isnan(seconds)])).max(initial=0))

    return longest_step(seconds) > 27 * DAY and min(map(longest_step, rivals)) < DAY - 3600


def _texts(cells: pd.DataFrame, columns: Sequence[str]) -> Array:
    """The cells of these columns, with a space between them. They stay bytes if all are."""
    if all(cells[name].dtype.kind == "S" for name in columns):
        arrays = (cells[name].to_numpy() for name in columns)
        trimmed = (array.astype(f"S{np.strings.str_len(array).max()}") for array in arrays)
        return reduce(lambda start, more: start + b" " + more, trimmed)
    parts = []
    for name in columns:
        column = cells[name]
        texts = decoded(column.to_numpy()) if column.dtype.kind == "S" else column.to_numpy(object)
        if pd.api.types.infer_dtype(texts, skipna=False) != "string":
            texts = column.astype(str).fillna("").str.removesuffix(".0").to_numpy(object)
        parts.append(texts)
    joined: Array = parts[0]
    for texts in parts[1:]:
        joined = joined + " " + texts
    return joined


def _numbers(cells: Array) -> Floats:
    try:
        return cells.astype(np.float64)
    except (TypeError, ValueError):
        texts = pd.Series(cells, dtype=str).str.replace(",", ".")
        return pd.to_numeric(texts, errors="coerce").to_numpy(np.float64, copy=True)


def _month_starts(fields: Mapping[str, Floats]) -> Floats:
    """Those of day 0, or of the year if there is no month."""
    year = fields["year"]
    year = year + np.where(year < 70, 2000, np.where(year < 100, 1900, 0))
    months = (year - 1970) * 12 + (fields["month"] - 1 if "day" in fields and "month" in fields else 0)
    known = np.abs(months) < 1e4
    starts = np.where(known, months, 0).astype(np.int64).astype("datetime64[M]")
    return np.where(known, starts.astype("datetime64[s]").astype(np.float64), np.nan) - DAY


def _within_month(fields: Mapping[str, Floats]) -> Floats:
    seconds = np.zeros_like(next(iter(fields.values())))
    if "hhmm" in fields and "hour" not in fields:
        seconds += fields["hhmm"] // 100 * 3600 + fields["hhmm"] % 100 * 60
    unused = "day of year" if "day" in fields and "month" in fields else "day"
    for name, length in _SECONDS_IN.items():
        if name in fields and name != unused:
            seconds += fields[name] * length
    return seconds

"""Which columns of numbers are a year, a month, a day and so on."""

import re
from collections.abc import Mapping

import numpy as np

from somstream.protocol.arrays import Array

_FIELDS = {
    "year": (r"year|yr|yy|yyyy|jahr", 0, 2100),
    "month": (r"month|mo|mon|mnth|mm|monat", 1, 12),
    "day": (r"day|dy|dd|da|tag", 1, 31),
    "hour": (r"hour|hr|hh|stunde", 0, 24),
    "minute": (r"minute|min|mn|mi|mm", 0, 59),
    "hhmm": (r"hhmm|hrmn|hour minute|hr min|time", 0, 2400),
    "second": (r"second|sec|ss|sekunde", 0, 60),
    "day of year": (r"doy|jday|day of year|julian day|day", 1, 366),
    "weekday": (r"weekday|dow|day of week|week", 0, 53),
}
"""For each, its names, and its least and greatest value."""
_PLAIN_FIELDS = {"year", "month", "hour", "weekday"}
_ORDERS = [
    ("year", "month", "day", "hour", "minute"),
    ("year", "day of year", "month", "day", "hour", "minute"),
    ("year", "day of year", "hour", "minute"),
    ("year", "day of year", "hhmm"),
]


def calendar_fields(
    numbers: Mapping[str, Array], words: Mapping[str, str], has_clock: bool
) -> dict[str, str]:
    """The column of each field, from the columns' first `numbers` and the `words` of their names.

    One alone, such as `min` or `day`, may be anything.
    """
    if all(map(str.isdecimal, numbers)):
        return max((_by_order(numbers, order) for order in _ORDERS), key=len)
    fields: dict[str, str] = {}
    has_month = any(re.fullmatch(_FIELDS["month"][0], words[name]) for name in numbers)
    for name, values in numbers.items():
        # Minutes follow hours, and a day that follows a year is the day of that year.
        in_place = {"minute": "hour" in fields, "day": has_month or "year" not in fields}
        for field, (pattern, _, _) in _FIELDS.items():
            is_named = re.fullmatch(pattern, words[name].removesuffix(" utc"))
            if is_named and field not in fields and in_place.get(field, True) and _fits(values, field):
                fields[field] = name
                break
    return fields if len(fields) > 1 or (has_clock and _PLAIN_FIELDS & set(fields)) else {}


def _by_order(numbers: Mapping[str, Array], order: tuple[str, ...]) -> dict[str, str]:
    """With no header: a first column of years, and what follows it for as long as time runs on."""
    fields: dict[str, str] = {}
    years = next(iter(numbers.values()), np.empty(0))
    if len(years) < 10 or years.min() < 1970 or (np.diff(years) != 0).mean() > 0.1:
        return {}
    moments = np.zeros(len(years))
    for field, (name, values) in zip(order, numbers.items(), strict=False):
        if len(values) != len(years) or not _fits(values, field):
            break
        is_needed = (
            field not in ("hour", "minute", "hhmm") or not np.diff(moments).all() or not np.ptp(values)
        )
        moments = moments * (_FIELDS[field][2] + 1) + values
        if not is_needed or (np.diff(moments) < 0).mean() > 0.01:
            break
        fields[field] = name
    return fields if len(fields) > 2 else {}


def _fits(values: Array, field: str) -> bool:
    _, low, high = _FIELDS[field]
    is_whole = field == "second" or (values == np.round(values)).all()
    is_valid = field != "hhmm" or (values % 100 < 60).all()
    return bool(len(values) and is_whole and is_valid and low <= values.min() and values.max() <= high)

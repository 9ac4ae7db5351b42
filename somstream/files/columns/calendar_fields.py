"""Which columns of numbers are a year, a month, a day and so on."""

import re
from collections.abc import Mapping

import numpy as np

from somstream.protocol.arrays import Array

_FIELDS = {
    "year": (r"year|yr|yy|yyyy|jahr|ann[eé]e", 0, 2100),
    "month": (r"month|mo|mon|mnth|mm|monat|mois", 1, 12),
    "day": (r"day|dy|dd|da|tag|jour", 1, 31),
    "hour": (r"hour|hr|hh|stunde|heure", 0, 24),
    "minute": (r"minute|min|mn|mi|mm", 0, 59),
    "hhmm": (r"hhmm|hrmn|hour minute|hr min|time", 0, 2400),
    "second": (r"second|sec|ss|sekunde", 0, 60),
    "millisecond": (r"millitm|millisec(ond)?s?|msec|ms", 0, 999),
    "day of year": (r"doy|jday|day of year|julian day|day", 1, 366),
    "weekday": (r"weekday|dow|day of week|week", 0, 53),
}
"""For each, its names, and its least and greatest value."""
_PLAIN_FIELDS = {"year", "month", "hour", "millisecond", "weekday"}
_SURE_NAMES = {"month", "hour", "weekday", "day of week", "day of year", "millitm"}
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
    # A clock's fields may share a prefix, as in `rtc_year` and `rtc_month`.
    prefix = next((own[:-4] for own in words.values() if own.endswith(" year") and "day" not in own), "")
    words = {name: own.removeprefix(prefix).removesuffix(" utc") for name, own in words.items()}
    has_month = any(re.fullmatch(_FIELDS["month"][0], words[name]) for name in numbers)
    for name, values in numbers.items():
        # Minutes follow hours, and a day that follows a year is the day of that year.
        in_place = {"minute": "hour" in fields, "day": has_month or "year" not in fields}
        for field, (pattern, _, _) in _FIELDS.items():
            is_named = re.fullmatch(pattern, words[name])
            if is_named and field not in fields and in_place.get(field, True) and _fits(values, field):
                fields[field] = name
                break
    if len(fields) > 2 or "year" in fields:  # So many names leave no doubt, even if the rows are shuffled.
        return fields if len(fields) > 1 or has_clock else {}
    if not (len(fields) > 1 or (has_clock and _PLAIN_FIELDS & set(fields))):
        return {}
    is_sure = all(words[name] in _SURE_NAMES for name in fields.values())
    return fields if is_sure or _run_on({field: numbers[name] for field, name in fields.items()}) else {}


def _run_on(fields: Mapping[str, Array]) -> bool:
    """Whether fields mostly move one way together, as readings do not."""
    count = min(map(len, fields.values()))
    moments = np.zeros(count)
    for field in filter(fields.__contains__, _FIELDS):
        moments = moments * (_FIELDS[field][2] + 1) + fields[field][:count]
    steps = np.diff(moments)
    return bool(min((steps > 0).sum(), (steps < 0).sum()) <= 0.26 * len(steps))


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

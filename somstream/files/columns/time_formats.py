"""Times as text: the formats that a cell may be in, and many cells as seconds."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd

from somstream.files.spelling import decoded
from somstream.protocol.arrays import Array, Floats

ISO = "ISO8601"
DAY = 86_400

_ISO_START = re.compile(r"\d{4}-\d\d-\d\d($|[T ]\d\d(:[\d:.]+)? ?(Z|[-+][\d:]+)?$)|\d{8}T\d{4}")
_ZONE = r" ?(Z|UTC|GMT|[-+]\d\d(:?\d\d)?)"
_DATE = re.compile(
    r"(?P<weekday>(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*(?P<gap>,? ))?"
    r"(?:\d{8}|(\d+|[a-z]{3,9})([-/., ]+)(\d+|[a-z]{3,9})([-/., ]+)(\d{4}|\d\d?))",
    re.IGNORECASE,
)
_TIME_OF_DAY = re.compile(
    r"(?P<gap>[-T ,:_]*)\d\d?(?P<mark>[:.-]?)\d\d(?P<seconds>(?P=mark)\d\d(?P<fraction>[.,:]\d+)?)?"
    rf"(?P<half>\s?[AP]M)?(?P<zone>{_ZONE})?",
    re.IGNORECASE,
)
_DIGITS_ONLY = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_ENDS_IN_TIME_OF_DAY = re.compile(r"^[^:]*%[HI]:(?!.*%[^MSfpzZ])")
_WRAPPED = re.compile(r"(\[|L?DT#|)(.*?)(\]| Uhr|)")
_TIME_FIRST = re.compile(r"(\d\d?:[\d:]+) (\S+)")
_CTIME = re.compile(r"[a-z]{3} [a-z]{3} +\d\d? \d\d:\d\d:\d\d \d{4}", re.IGNORECASE)
_HOURS_AHEAD = (
    {"WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2, "EEST": 3, "MSK": 3}
    | {"JST": 9, "KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13}
    | {"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
)
"""CST, IST and BST are left out, as each names several zones in wide use."""
_RESPELLINGS = [
    (
        re.compile(r" ?(?:GMT|UTC)?([-+]\d\d:?\d\d) (?:[A-Z]{3,5}|\(.*\))$| ?(?:GMT|UTC)([-+]\d\d:?\d\d)$"),
        r" \1\2",
    ),
    (re.compile(r"^(\d{4}) ?[年년] ?(\d\d?) ?[月월] ?(\d\d?) ?[日일] ?"), r"\1/\2/\3 "),
    (re.compile(r"(\d) ?[時时시分분] ?(?=\d)"), r"\1:"),
    (re.compile(r"[分분秒초]$"), ""),
]
_SIX_DIGITS = re.compile(r"\d{6}( +\d\d?:.*)")


def _respelled(cell: str) -> str:
    """A cell with marks for the words that `strptime` does not know: zones, and those of CJK dates."""
    for pattern, replacement in _RESPELLINGS:
        cell = pattern.sub(replacement, cell)
    start, _, zone = cell.rpartition(" ")
    return f"{start} {_HOURS_AHEAD[zone]:+03}00" if zone in _HOURS_AHEAD else cell.strip()


def formats_of(cell: str) -> list[str]:
    """The `strptime` formats that a cell with a date may be in. pandas' own guess knows too few."""
    if _ISO_START.match(cell := _respelled(cell)):
        return [ISO]
    if cell.isdecimal():
        return [_DIGITS_ONLY[len(cell)]] if len(cell) in _DIGITS_ONLY and "197" <= cell < "21" else []
    if (short := _SIX_DIGITS.fullmatch(cell)) and (rest := _time_of_day_format(short[1])):
        return [order + rest for order in ("%y%m%d", "%d%m%y", "%m%d%y")]
    if _CTIME.fullmatch(cell):
        return ["%a %b %d %H:%M:%S %Y"]
    if (wrapped := _WRAPPED.fullmatch(cell)) and (wrapped[1] or wrapped[3]):
        before, inner, after = wrapped.groups()
        return [before + form + after for form in _formats_with_date_first(inner)]
    if (turned := _TIME_FIRST.fullmatch(cell)) and (start := _time_of_day_format(turned[1])):
        return [f"{start} {form}" for form in _formats_with_date_first(turned[2])]
    return _formats_with_date_first(cell)


def _formats_with_date_first(cell: str) -> list[str]:
    if not (date := _DATE.match(cell)) or (rest := _time_of_day_format(cell[date.end() :])) is None:
        return []
    weekday = date["weekday"] and ("%a" if len(date["weekday"].strip(", ")) == 3 else "%A") + date["gap"]
    return [f"{weekday or ''}{order}{rest}" for order in _date_formats(*date.groups()[2:])]


def _date_formats(first: str | None, gap: str, second: str, other_gap: str, third: str) -> list[str]:
    if first is None:
        return ["%Y%m%d"]
    year = "%Y" if len(third) == 4 else "%y"
    if len(first) == 4 and first.isdecimal():
        orders = ["%Y %m %d" if second.isdecimal() else "%Y %b %d"]
    elif first.isalpha():
        orders = [f"%b %d {year}", f"%B %d {year}"]
    elif second.isalpha():
        orders = [f"%d %b {year}", f"%d %B {year}"]
    elif gap == ".":  # Nobody who writes dots puts the month first.
        orders = [f"%d %m {year}"]
    else:
        orders = [f"%d %m {year}", f"%m %d {year}", *["%y %m %d"] * (year == "%y" and gap in "-/")]
    return ["{0}{3}{1}{4}{2}".format(*order.split(), gap, other_gap) for order in orders]


def _time_of_day_format(text: str) -> str | None:
    if not (match := _TIME_OF_DAY.fullmatch(text)):
        return None if text else ""
    parts = [match["gap"], "%I" if match["half"] else "%H", match["mark"], "%M"]
    if match["seconds"]:
        parts.append(match["mark"] + "%S")
    if match["fraction"]:
        parts.append(match["fraction"][0] + "%f")
    if half := match["half"]:
        parts.append(half[:-2] + "%p")
    if zone := match["zone"]:
        parts.append(" " * zone.startswith(" ") + ("%Z" if zone[-3:].isalpha() and len(zone) > 2 else "%z"))
    return "".join(parts)


def has_zone(cell: str, form: str) -> bool:
    return bool(re.search(rf"[T ].*\d{_ZONE}$", _respelled(cell))) if form == ISO else "%z" in form.lower()


def parse(texts: Array, forms: list[str]) -> list[Floats]:
    """For each format, Unix seconds, as if in UTC where there is no zone. What does not fit it is NaN."""
    if all(_ENDS_IN_TIME_OF_DAY.search(form) for form in forms):
        with suppress(UnicodeError):
            results = _parse_in_halves(texts, forms)
            for seconds, form in zip(results, forms, strict=True):
                # A spreadsheet leaves out the time of day at midnight.
                failed, date = np.isnan(seconds), re.split(r"[ ,]*%[HI]", form)[0]
                if date and failed.any():
                    seconds[failed] = _by_pandas(decoded(texts[failed]), date)
            return results
    if forms == [ISO] and texts.dtype.kind == "S":
        # NumPy reads bytes several times as fast as pandas reads strings, but knows no offsets.
        marks = (plain := np.strings.rstrip(texts, b"Z")).view(np.uint8)
        if np.count_nonzero((marks == ord("-")) | (marks == ord("+")) | (marks > ord("T"))) == 2 * len(texts):
            with suppress(ValueError):
                return [seconds_of(pd.DatetimeIndex(plain.astype("datetime64[us]")))]
    return [_seconds(decoded(texts), form) for form in forms]


def _parse_in_halves(texts: Array, forms: list[str]) -> list[Floats]:
    """pandas is quick only with ISO 8601. Cut at their first colon, cells have few distinct halves."""
    hours, _, rests = np.char.partition(texts.astype(bytes), b":").T
    is_new = np.r_[True, hours[1:] != hours[:-1]]
    distinct_hours, hour_places = hours[is_new].astype(str).astype(object), is_new.cumsum() - 1
    # As integers, bytes are quicker to tell apart.
    is_short = np.strings.str_len(rests).max() <= 8
    rest_places, keys = pd.factorize(rests.astype("S8").view(np.int64) if is_short else rests.astype(object))
    examples = np.empty(len(keys), rests.dtype)
    examples[rest_places] = rests
    results = []
    for form in forms:
        start, _, end = form.partition(":")
        if start.endswith("%H") and end in ("%M", "%M:%S"):
            within_hour = _seconds("1970-01-01T00:" + examples.astype(str).astype(object), ISO)
        else:
            midnight = "1970 12:" if "%I" in start else "1970 00:"
            within_hour = _seconds(midnight + examples.astype(str).astype(object), f"%Y {start[-2:]}:{end}")
        results.append(_seconds(distinct_hours, start)[hour_places] + within_hour[rest_places])
    return results


def _seconds(texts: Array, form: str) -> Floats:
    seconds = _by_pandas(texts, form)
    if len(failed := np.flatnonzero(np.isnan(seconds))):
        # Some loggers pad their cells, use words, or end a day at 24:00.
        cells = pd.Series([_respelled(text.strip()) for text in texts[failed]], dtype=object)
        early = cells.str.replace(r"([T ])24(?=:|$)", r"\g<1>00", regex=True)
        seconds[failed] = _by_pandas(early.to_numpy(object), form) + DAY * (early != cells).to_numpy()
    return seconds


def _by_pandas(texts: Array, form: str) -> Floats:
    with suppress(OverflowError):
        times = pd.to_datetime(texts, format=form, errors="coerce", utc=True, cache=False)
        return seconds_of(times)
    return np.full(len(texts), np.nan)


def seconds_of(times: pd.DatetimeIndex) -> Floats:
    """Unix seconds, taking times with no zone to be in UTC."""
    naive = times.tz_convert(None) if times.tz else times
    seconds: Floats = (naive.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return seconds

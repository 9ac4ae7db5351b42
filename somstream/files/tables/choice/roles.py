"""What each column is for. How it behaves decides, and its name only breaks a tie."""

import re
from collections.abc import Mapping
from enum import StrEnum
from typing import Any

import numpy as np
import pandas as pd

from somstream.files.columns.calendar_fields import calendar_fields
from somstream.files.columns.clock import unix_unit
from somstream.files.columns.time_formats import formats_of
from somstream.files.spelling import Notation, folded, is_number_like, is_time, is_time_name
from somstream.files.tables.cells import (
    Cells,
    NumberForm,
    as_numbers,
    first_cells,
    first_texts,
    is_numeric,
    unit_of,
)
from somstream.files.tables.source import unnamed
from somstream.protocol.arrays import Array

MIN_ROWS_FOR_PATTERN = 10
"""Fewer rows than this can show a pattern by chance."""

_CLOCK_NAME = re.compile(
    r"(ts?|x value|elapsed( time)?|uptime|millis|micros|ticks?|ms|secs?|(milli)?seconds|minutes|hours|utc)"
    r"( (s|ms|us|sec|min|h))?"
)
_CLOCK_WORDS = re.compile(r"time|stamp|zeit|elapsed|epoch|\b(clock|date|received|created|updated)\b| at$")
_DATED = re.compile(r"\d{4}[^:]{0,16}(?<![\d:])\d\d?:\d\d(:\d\d)?(?![\d:])")
_COUNT_NAME = re.compile(
    r"|id|idx|index( level 0)?|unnamed 0|no|nr"
    r"|(row|rec|record|seq|sequence|sample|scan|cycle|frame|step|line|packet)( (id|no|nr|num|number))?"
)
_COUNTER_WORDS = re.compile(r"hours|stunden|z.hler|\b(hrs|run ?time|count(er)?|cnt|cycles|starts|total)\b")
_METER_WORDS = re.compile(r"energ|\b[kmg]? ?(wh|varh)\b")
_MIN_COUNTS, _MAX_COUNT = 20, 10  # rises, and the usual size of one
_ID_NAME = re.compile(r"id|unit|table|device|station|machine|asset|node|site|serial( (no|number))?")


class Role(StrEnum):
    NUMBER = "number"
    TIME = "time"
    ROW_NUMBER = "row number"
    COUNTER = "counter"
    ID = "id"
    TEXT = "text"
    EMPTY = "empty"


def words_of(name: str) -> str:
    """A name such as `sensorID` or `t (s)` as lower-case words."""
    return " ".join(re.findall(r"[^\W_]+", folded(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))))


def first_numbers(cells: Cells, notation: Notation, whole: bool = False) -> Array:
    values = as_numbers(cells if whole else first_cells(cells), NumberForm.of(cells, notation))
    return values[np.isfinite(values)].astype(np.float64)


def roles_of(cells: pd.DataFrame, notation: Notation) -> dict[str, Role]:
    """The role of each column, from a table's first rows."""
    roles = {name: _kind_of(name, cells[name], notation) for name in cells.columns}
    numbers = {name: first_numbers(cells[name], notation) for name in roles if roles[name] is Role.NUMBER}
    has_date = Role.TIME in roles.values() or any(map(_are_dates, numbers.values()))
    roles |= dict.fromkeys(fields_among(numbers, has_date).values(), Role.TIME)
    # A name that leaves no doubt goes first. Beside a clock, another column needs more evidence to be one.
    for name in sorted(numbers, key=lambda name: not _is_plainly_time(name)):
        if roles[name] is Role.NUMBER:
            roles[name] = _role_of_numbers(name, numbers[name], Role.TIME in roles.values())
    # What goes up by one only where a count starts again names the thing that is counted, such as an engine.
    for count in [numbers[name] for name in numbers if roles[name] is Role.ROW_NUMBER]:
        if (restarts := np.diff(count) < 0).any():
            for name in (name for name in numbers if roles[name] is Role.NUMBER):
                if np.array_equal(np.diff(numbers[name]), restarts):
                    roles[name] = Role.ID
    for name in (name for name in numbers if roles[name] is Role.NUMBER):
        # All the rows at hand, since a count may be slow, and a sensor that warms up falls again only later.
        if _is_counter(name, first_numbers(cells[name], notation, whole=True)):
            roles[name] = Role.COUNTER
    readings = [name for name in roles if roles[name] is Role.NUMBER]
    # A first column that goes up in equal steps, where nothing else does, is the axis of the others.
    may_have_axis = len(readings) > 1 and Role.TIME not in roles.values()
    if may_have_axis and [name for name in readings if _is_steady(numbers[name])] == [cells.columns[0]]:
        roles[readings[0]] = Role.TIME
    return roles


def role_of(name: str, cells: list[Any], notation: Notation) -> Role:
    """The role of a column that is seen alone, from as few as one of its cells. None of them is missing."""
    if all(type(cell) in (int, float) for cell in cells):  # pandas would take most of the time.
        numbers = np.array(cells, np.float64)
    elif (kind := _kind_of(name, column := pd.Series(cells, dtype=object), notation)) is Role.NUMBER:
        numbers = first_numbers(column, notation)
    else:
        return kind
    return _role_of_numbers(name, numbers[np.isfinite(numbers)], has_clock=False)


def _kind_of(name: str, cells: Cells, notation: Notation) -> Role:
    if cells.dtype.kind in "mM":
        return Role.TIME
    if is_numeric(cells):
        return Role.NUMBER if cells.notna().any() else Role.EMPTY
    if not (texts := first_texts(cells, notation)):
        return Role.EMPTY
    if 2 * sum(texts[text] for text in texts if _is_like_time(text)) > texts.total():
        return Role.TIME
    form = NumberForm.of(cells, notation)
    # With a third word, `on` and `off` are only two states of several.
    if form.is_switch and all(form.read(str(cell)) is not None for cell in cells.dropna().unique()):
        return Role.NUMBER
    numbers = [text for text in texts if is_number_like(text) or (form.unit and unit_of(text))]
    # A sensor may say `Shutdown` for most of the time, but it has more ways to say a number.
    if 2 * sum(map(texts.__getitem__, numbers)) >= texts.total() or len(numbers) > 0.75 * len(texts):
        return Role.NUMBER
    return Role.TIME if is_time_name(name) else Role.TEXT


def _is_like_time(text: str) -> bool:
    """Also in a form that cannot be read, so that the user is told of --time-format."""
    return is_time(text) or bool(_DATED.search(text) or (not is_number_like(text) and formats_of(text)))


def _role_of_numbers(name: str, values: Array, has_clock: bool) -> Role:
    if not len(values):
        return Role.TIME if _is_plainly_time(name) else Role.NUMBER
    words, steps = words_of(name), np.diff(values)
    moves = steps[steps != 0]
    onward = max((moves > 0).sum(), (moves < 0).sum()) / len(moves) if len(moves) else 1
    is_one_way = onward >= 0.9  # in spite of a restart
    is_whole = bool((values == np.round(values)).all())
    middle = float(np.sort(values)[len(values) // 2])
    is_date = bool(unix_unit(middle) or _are_dates(values))

    if _is_plainly_time(name) and (is_date or onward >= 0.7 or "date" in words or "stamp" in words):
        return Role.TIME
    is_clock_name = _CLOCK_NAME.fullmatch(words) and (is_date or not re.match(r"Ts?\b", name))  # temperatures
    # A few rows may rise by chance. A duration that seldom changes is a setting, if there is a clock.
    needed = min(len(steps), 1) if is_clock_name and not has_clock else max(4, has_clock * len(steps) // 2)
    rises = is_one_way and (moves > 0).sum() >= max((moves < 0).sum(), needed)
    if (is_clock_name or _CLOCK_WORDS.search(words)) and (is_date or rises):
        return Role.TIME
    # Beside a clock, what looks like a Unix time may be a meter.
    may_be_meter = has_clock and unix_unit(middle)
    if is_date and is_one_way and (_is_steady(values) if may_be_meter else len(moves) or len(values) == 1):
        return Role.TIME
    if not is_whole:
        return Role.TIME if not has_clock and _are_serial_dates(values) else Role.NUMBER
    # Packets that were lost leave many gaps, but a count never stands still.
    gaps = 0.4 * len(steps) if steps.all() else max(len(steps) // 10, 1)
    counts = (np.abs(steps) != 1).sum() <= gaps
    if is_one_way and counts and len(values) >= MIN_ROWS_FOR_PATTERN:
        return Role.ROW_NUMBER
    is_counting = is_one_way or (moves == 1).mean() >= 0.75
    if (_COUNT_NAME.fullmatch(words) or name == unnamed(0)) and is_counting and 2 * len(moves) >= len(steps):
        return Role.ROW_NUMBER
    # A reading takes most of the whole numbers in its range, and in no order.
    distinct = len(np.unique(values))
    is_like_id = is_one_way or 2 * len(moves) < len(steps) or np.ptp(values) > 10 * distinct or distinct < 10
    if words.endswith(" id") or ((_ID_NAME.fullmatch(words) or name == unnamed(0)) and is_like_id):
        return Role.ID
    return Role.NUMBER


def _is_counter(name: str, values: Array) -> bool:
    """Whether it goes up by one or a few, or in ticks of one size, and falls only to start again.

    So may a coarse sensor on a ramp, but not for long. With few rises, it also takes a counter's name,
    or a high count that keeps a beat.
    """
    steps, words = np.diff(values), words_of(name)
    ticks, falls = np.flatnonzero(steps > 0), np.flatnonzero(steps < 0)
    if len(ticks) < max(2, 4 * len(falls)) or (values[falls + 1] > values[falls] / 10).any():
        return False
    tick, pauses = steps[ticks].min(), np.diff(ticks)
    is_long = len(ticks) >= _MIN_COUNTS and len(falls) <= 1  # A level or an angle starts again more often.
    if is_long and tick == 1 and (steps == np.round(steps)).all() and np.median(steps[ticks]) <= _MAX_COUNT:
        return not _METER_WORDS.search(words)
    if len(ticks) > len(steps) / 2 or np.isclose(steps[ticks], tick).mean() < 0.75:
        return False
    keeps_beat = len(ticks) >= 4 and (np.abs(pauses / np.median(pauses) - 1) <= 0.02).mean() >= 0.75
    return is_counter_name(name) or bool(keeps_beat and tick == 1 and values[0] >= 1000)


def is_counter_name(name: str) -> bool:
    return bool(_COUNTER_WORDS.search(words_of(name)))


def _is_plainly_time(name: str) -> bool:
    return is_time_name(name) and folded(name) != "ts"  # which is also a temperature


def _is_steady(values: Array) -> bool:
    if len(values) < MIN_ROWS_FOR_PATTERN or (usual := np.median(steps := np.diff(values))) <= 0:
        return False
    return bool(np.isclose(steps, usual, rtol=1e-3, atol=0).mean() >= 0.9)


def _are_serial_dates(values: Array) -> bool:
    """Whether these are a spreadsheet's days between 2009 and 2036, with more decimals than a meter has."""
    is_fine = (np.round(values, 4) != values).mean() > 0.5
    is_rising = len(values) >= MIN_ROWS_FOR_PATTERN and (np.diff(values) > 0).all()
    return bool(is_fine and is_rising and values[0] > 40_000 and values[-1] < 50_000)


def _are_dates(values: Array) -> bool:
    """Whether all are dates in digits alone, such as 202503040600."""
    if not (len(values) and (values == np.round(values)).all() and (forms := formats_of(f"{values[0]:.0f}"))):
        return False
    texts = [f"{value:.0f}" for value in values]
    return bool(pd.to_datetime(texts, format=forms[0], errors="coerce").notna().all())


def fields_among(numbers: Mapping[str, Array], has_clock: bool = False) -> dict[str, str]:
    """The column of each calendar field."""
    return calendar_fields(numbers, {name: words_of(name) for name in numbers}, has_clock)

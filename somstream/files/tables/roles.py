"""What each column is for, judged by its name and its first cells."""

import re
from enum import StrEnum

import numpy as np

from somstream.files.spelling import Notation, folded, is_number_like, is_time, is_time_name
from somstream.files.tables.cells import Cells, as_numbers, is_numeric
from somstream.files.tables.source import unnamed
from somstream.protocol.arrays import Array

MIN_ROWS_FOR_PATTERN = 10
"""Fewer rows than this can show a pattern by chance."""

_SAMPLE_ROWS = 1000
_MAX_CLASSES = 20
_UNIX_TIMES = [(1e9 * unit, 4e9 * unit) for unit in (1, 1e3, 1e6, 1e9)]
_ROW_NAME = re.compile(
    r"#|id|idx|index|(no|nr)\.?|seq|row([ _]?(id|no|number))?|unnamed: 0|__index_level_0__"
)
_LABEL_NAME = re.compile(r"(.*[ _])?(label|class|target|category|fault|state|status|digit)|y")


class Role(StrEnum):
    NUMBER = "number"
    TIME = "time"
    ROW_NUMBER = "row number"
    TEXT = "text"
    EMPTY = "empty"


def role_of(name: str, cells: Cells, notation: Notation) -> Role:
    """A column in which at least half the cells are meant as numbers is one of numbers."""
    sample = cells.dropna().iloc[:_SAMPLE_ROWS]
    if cells.dtype.kind in "mM":
        return Role.TIME
    if not is_numeric(cells):
        texts = [text for text in map(str, sample) if not notation.is_missing(text)]
        if not texts:
            return Role.EMPTY
        if 2 * sum(map(is_time, texts)) > len(texts):
            return Role.TIME
        if 2 * sum(map(is_number_like, texts)) < len(texts):
            return Role.TIME if is_time_name(name) else Role.TEXT
    if sample.empty:
        return Role.EMPTY
    values = as_numbers(sample, notation)
    values = values[np.isfinite(values)]
    if is_time_name(name) or _is_clock(name, values):
        return Role.TIME
    return Role.ROW_NUMBER if _counts_rows(name, values) else Role.NUMBER


def _is_clock(name: str, values: Array) -> bool:
    if len(values) < MIN_ROWS_FOR_PATTERN or (np.diff(values) < 0).any() or values[0] == values[-1]:
        return False
    return name == "t" or "time" in folded(name) or any(low < values[0] < high for low, high in _UNIX_TIMES)


def _counts_rows(name: str, values: Array) -> bool:
    if not _are_whole(values):
        return False
    if _ROW_NAME.fullmatch(folded(name)) or name == unnamed(0):
        return True
    return len(values) >= MIN_ROWS_FOR_PATTERN and bool((np.diff(values) == 1).all())


def _are_whole(values: Array) -> bool:
    return bool((values == np.round(values)).all())


def looks_like_labels(name: str, cells: Cells, role: Role, notation: Notation, last: bool) -> bool:
    """Whether a column repeats a few words, or a few integers in a way that readings seldom do."""
    distinct = cells.dropna().drop_duplicates()
    if not 0 < len(distinct) <= len(cells) / 2:
        return False
    if role is Role.TEXT:
        return 1 < len(distinct) <= 5 * _MAX_CLASSES
    if role is not Role.NUMBER or len(distinct) > _MAX_CLASSES:
        return False
    values = as_numbers(distinct, notation)
    likely = last or bool(_LABEL_NAME.fullmatch(folded(name))) or set(values) == {0, 1}
    return likely and _are_whole(values)

"""A column of cells as numbers, categories, labels or text. Each distinct cell is looked at once."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from somstream.files.columns.classes import Classes
from somstream.files.spelling import Notation, decoded, folded
from somstream.protocol.arrays import Array
from somstream.protocol.samples import MAX_EXACT, Level

Cells: TypeAlias = "pd.Series[Any]"

SAMPLE_ROWS = 1000

_ON = ("on", "yes", "open", "opened", "running", "run", "active", "enabled", "ein", "an", "ja")
_OFF = ("off", "no", "closed", "close", "stopped", "stop", "inactive", "disabled", "aus", "nein")
_SWITCHES = dict.fromkeys(_ON, 1.0) | dict.fromkeys(_OFF, 0.0)
_WITH_UNIT = re.compile(
    r"\s*([-+\N{MINUS SIGN}]?\d[\d.,' ]*?)\s*((?:[^\W\d_]|[°%])(?:[^\W\d]|[°%/²³]|(?<=m)[23]){0,9})\s*"
)


@dataclass(frozen=True)
class NumberForm:
    """How one column writes its numbers."""

    notation: Notation
    unit: str | None = None
    """That which follows each number. Any other is an error, as `W` among `kW` is no small mistake."""
    is_switch: bool = False
    """Whether words such as `on` and `off` are 1 and 0. Among other numbers, they are errors."""

    @classmethod
    def of(cls, cells: Cells, notation: Notation) -> Self:
        """The form that a column's first cells show."""
        if is_numeric(cells):
            return cls(notation, is_switch=first_cells(cells).empty)
        texts = list(first_texts(cells, notation))
        units = Counter(unit for text in texts if (unit := unit_of(text)))
        # Codes such as 1A and 2B end in all sorts of letters. Units differ at most in a prefix.
        is_measured = 2 * units.total() > len(texts) and len({unit[-1] for unit in units}) == 1
        is_switch = all(notation.read(text) is None for text in texts)
        return cls(notation, units.most_common(1)[0][0] if is_measured else None, is_switch)

    def read(self, cell: str) -> float | None:
        """The number in a cell, NaN if it is missing, or None if it is neither."""
        if self.unit and (match := _WITH_UNIT.fullmatch(cell)) and match[2] == self.unit:
            cell = match[1]
        number = self.notation.read(cell)
        return _SWITCHES.get(folded(cell).rstrip(".")) if number is None and self.is_switch else number


def is_switch_word(cell: str) -> bool:
    return folded(cell).rstrip(".") in _SWITCHES


def has_switch_word(cells: Cells) -> bool:
    return not is_numeric(cells) and any(is_switch_word(str(cell)) for cell in pd.unique(as_texts(cells)))


def unit_of(cell: str) -> str | None:
    match = _WITH_UNIT.fullmatch(cell)
    return match[2] if match else None


def is_numeric(cells: Cells) -> bool:
    return cells.dtype.kind in "biuf"


def first_cells(cells: Cells) -> Cells:
    """A column's first cells that are not empty."""
    first = cells.iloc[:SAMPLE_ROWS]
    return cells.dropna().iloc[:SAMPLE_ROWS] if first.hasnans else first


def first_texts(cells: Cells, notation: Notation) -> Counter[str]:
    """How often each text is among a column's first cells that are not missing."""
    counts = Counter(map(str, first_cells(cells).tolist()))
    return Counter({text: count for text, count in counts.items() if not notation.is_missing(text)})


def as_numbers(cells: Cells, form: NumberForm | Notation) -> Array:
    """Floats, with NaN for what is missing. What is no number is infinite, so one check finds both faults."""

    def number(cell: object) -> float:
        value = cell if isinstance(cell, float) else form.read(str(cell))
        return np.inf if value is None else value

    if is_numeric(cells):
        return cells.to_numpy(np.float32 if cells.dtype == np.float32 else np.float64, na_value=np.nan)
    return _each(cells, number, np.nan, np.float64)


def level_of(cell: object, notation: Notation) -> Level | None:
    """The word or number in a category's cell, or None if it is missing."""
    number = float(cell) if isinstance(cell, float) else notation.read(str(cell))
    if number is not None and (number != number or number in notation.missing_numbers):
        return None
    # As text, a long serial number keeps its digits.
    is_word = number is None or np.isinf(number) or (number >= MAX_EXACT and str(cell).isdecimal())
    return unicodedata.normalize("NFC", str(cell).strip()) if is_word or number is None else number


def as_levels(cells: Cells, notation: Notation) -> tuple[Array, tuple[Level, ...]]:
    """Each cell's place among the column's distinct words and numbers, with NaN if it is missing."""
    places: dict[Level, int] = {}

    def place(cell: object) -> float:
        level = level_of(cell, notation)
        return np.nan if level is None else places.setdefault(level, len(places))

    return _each(cells, place, np.nan, np.float64), tuple(places)


def as_label_cells(cells: Cells, classes: Classes) -> Array:
    def label(cell: object) -> object:
        return classes.read(str(cell).lower() if isinstance(cell, bool) else str(cell))

    return _each(cells, label, None, object)


def as_texts(cells: Cells) -> Array:
    """Each cell as a string, which is empty for a missing one."""
    if cells.dtype.kind == "S":
        return decoded(cells.to_numpy())
    texts = cells.to_numpy(object)
    if pd.api.types.infer_dtype(texts, skipna=False) == "string":
        return texts
    return np.where(cells.isna(), "", cells.astype(str).to_numpy(object))


def _each(cells: Cells, convert: Callable[[object], Any], missing: Any, dtype: type) -> Array:
    codes, distinct = pd.factorize(as_texts(cells) if cells.dtype.kind == "S" else cells)
    converted: Array = np.array([*map(convert, distinct.tolist()), missing], dtype)
    return converted.take(codes)

"""A column of cells as numbers, labels or text. Each distinct cell is looked at once."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from somstream.files.spelling import Notation, read_label
from somstream.protocol.arrays import Array
from somstream.protocol.labels import Label

Cells: TypeAlias = "pd.Series[Any]"


def is_numeric(cells: Cells) -> bool:
    return cells.dtype.kind in "biuf"


def as_numbers(cells: Cells, notation: Notation) -> Array:
    """Floats, with NaN for what is missing. What is no number is infinite, so one check finds both faults."""

    def number(cell: object) -> float:
        value = cell if isinstance(cell, float) else notation.read(str(cell))
        return np.inf if value is None else value

    if is_numeric(cells):
        values = cells.to_numpy(np.float32 if cells.dtype == np.float32 else np.float64, na_value=np.nan)
    else:
        values = _each(cells, number, np.nan, np.float64)
    if notation.missing_numbers:
        values = np.where(np.isin(values, np.array(notation.missing_numbers, values.dtype)), np.nan, values)
    return values


def as_label_cells(cells: Cells) -> Array:
    def label(cell: object) -> Label | None:
        return read_label(str(cell).lower() if isinstance(cell, bool) else str(cell))

    return _each(cells, label, None, object)


def as_texts(cells: Cells) -> Array:
    """Each cell as a string, which is empty for a missing one."""
    texts = cells.to_numpy(object)
    if pd.api.types.infer_dtype(texts, skipna=False) == "string":
        return texts
    return np.where(cells.isna(), "", cells.astype(str).to_numpy(object))


def _each(cells: Cells, convert: Callable[[object], Any], missing: Any, dtype: type) -> Array:
    codes, distinct = cells.factorize()
    converted: Array = np.array([*map(convert, distinct.tolist()), missing], dtype)
    return converted.take(codes)

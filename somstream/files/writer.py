"""Results as CSV, a whole column at a time."""

from collections.abc import Sequence
from typing import Any, BinaryIO

import msgspec
import numpy as np

from somstream.files.spelling import FORMULA_STARTS, is_number_like
from somstream.protocol.arrays import Array

Column = tuple[str, Array | str]
"""A heading, and a value for each row or one text for all of them."""

_NEEDS_QUOTES = ',";\t\r'


class CsvWriter:
    """Writes the header with the first rows, and flushes, so that a pipe sees each answer at once."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._started = False

    def write(self, columns: Sequence[Column]) -> None:
        count = max(len(values) for _, values in columns if not isinstance(values, str))
        cells = [_cells(values, count) for _, values in columns] if count else []
        # A row of one missing value would be a blank line, which readers skip.
        rows = list(map(",".join, zip(*cells, strict=True)))
        if len(cells) == 1:
            rows = [row or '""' for row in rows]
        if not self._started:
            rows.insert(0, ",".join(_text_cell(heading) for heading, _ in columns))
            self._started = True
        self._stream.write("\n".join([*rows, ""]).encode(errors="replace"))
        self._stream.flush()


def spread(prefix: str, matrix: Array, names: Sequence[object] | None = None) -> list[Column]:
    """A column for each of a matrix's, headed by its name or else its number from 1."""
    names = range(1, matrix.shape[1] + 1) if names is None else names
    return [(f"{prefix}{name}", values) for name, values in zip(names, matrix.T, strict=True)]


def _cells(values: Array | str, count: int) -> list[str]:
    if isinstance(values, str):
        return [_text_cell(values)] * count
    items = values.tolist()
    if values.dtype.kind in "iuf":
        # The JSON encoder writes the shortest exact digits, many times faster than repr.
        text = msgspec.json.encode(items).decode()[1:-1]
        return (text if np.isfinite(values).all() else text.replace("null", "")).split(",")
    if _all_plain(items):
        return list(items)
    written = {item: _text_cell(item) for item in set(items)}
    return list(map(written.__getitem__, items))


def _all_plain(items: list[Any]) -> bool:
    """Whether these are all texts that can be written as they are."""
    try:
        text = "\n" + "\n".join(items)
    except TypeError:
        return False
    data = np.frombuffer((text + " ").encode(errors="replace"), np.uint8)
    starts = data[1:][data[:-1] == ord("\n")].tobytes().decode("latin-1")
    return (
        len(starts) == len(items)
        and not any(mark in text for mark in _NEEDS_QUOTES)
        and not any(mark in starts for mark in FORMULA_STARTS)
    )


def _text_cell(value: object) -> str:
    text = "" if value is None else str(value)
    if text.startswith(FORMULA_STARTS) and not (text[-1].isdigit() and is_number_like(text)):
        text = "'" + text
    if any(mark in text for mark in _NEEDS_QUOTES + "\n"):
        text = '"' + text.replace('"', '""') + '"'
    return text

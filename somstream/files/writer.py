"""Results as CSV, many rows at a time.

Python formats floats far too slowly, and so does pandas. So the cells go through
msgspec's JSON encoder as one flat list, which already has the commas and the shortest exact digits.
"""

from collections.abc import Iterable, Sequence
from typing import Any, BinaryIO, TypeVar

import numpy as np
from msgspec import Raw, json

from somstream.files.spelling import FORMULA_STARTS, is_number_like
from somstream.protocol.arrays import Array
from somstream.protocol.labels import label_keys, label_of

Column = tuple[str, Array | str]
"""A heading, and a value for each row or one text for all of them."""
Values = TypeVar("Values")

# Parts this small stay in the cache, and let the thread that reads ahead take turns.
_PART_CELLS, _MIN_PART_ROWS = 2**14, 256
_NEEDS_QUOTES = ',";\t\r\n'
# The quotes that JSON adds are deleted, so those that CSV needs travel as bytes that UTF-8 never has.
_QUOTE, _COMMA = b"\xfe", b"\xff"
_RESTORED = bytes.maketrans(_QUOTE + _COMMA, b'",')
_INFINITIES = {np.inf: Raw(b"inf"), -np.inf: Raw(b"-inf")}  # which JSON lacks


def write_csv(stream: BinaryIO, runs: Iterable[Sequence[Column]]) -> None:
    """Write the header with the first run of rows, and flush each run, so that a pipe sees it at once."""
    for number, columns in enumerate(runs):
        width = len(columns)
        count = max(len(values) for _, values in columns if not isinstance(values, str))
        # A row of one empty cell would be a blank line, which readers skip.
        empty = Raw(_QUOTE * 2 if width == 1 else b"")
        if number == 0:
            stream.write(_as_lines([_text_cell(heading, empty) for heading, _ in distinct(columns)], width))
        step = max(_PART_CELLS // width, _MIN_PART_ROWS)
        for start in range(0, count, step):
            rows = min(step, count - start)
            cells: list[Any] = [None] * (rows * width)
            for place, (_, values) in enumerate(columns):
                part = values if isinstance(values, str) else values[start : start + step]
                cells[place::width] = _cells(part, rows, empty)
            stream.write(_as_lines(cells, width))
        stream.flush()


def distinct(columns: Sequence[tuple[str, Values]]) -> list[tuple[str, Values]]:
    """Copied columns come first, so of two with one heading, the first becomes `input.HEADING`."""
    named: dict[str, Values] = {}
    for heading, values in reversed(columns):
        while heading in named:
            heading = f"input.{heading}"
        named[heading] = values
    return list(reversed(named.items()))


def _as_lines(cells: list[Any], width: int) -> memoryview:
    text = bytearray()
    json.Encoder().encode_into(cells, text)
    marks = np.frombuffer(text, np.uint8)
    marks[np.flatnonzero(marks == ord(","))[width - 1 :: width]] = marks[-1] = ord("\n")
    if any(mark in text for mark in (b'"', _QUOTE)):
        text = text.translate(_RESTORED, b'"')
    return memoryview(text)[1:]  # without the opening bracket


def matrix_columns(prefix: str, matrix: Array, names: Sequence[object] | None = None) -> list[Column]:
    """A column for each of a matrix's, headed by its name or else its number from 1."""
    names = range(1, matrix.shape[1] + 1) if names is None else names
    return [(f"{prefix}{name}", values) for name, values in zip(names, matrix.T, strict=True)]


def _cells(values: Array | str, count: int, empty: Raw) -> list[Any]:
    if isinstance(values, str):
        return [_text_cell(values, empty)] * count
    items: list[Any] = values.tolist()
    if values.dtype.kind in "iuf":
        for row in np.flatnonzero(~np.isfinite(values)).tolist():
            items[row] = _INFINITIES.get(items[row], empty)
    elif not _all_plain(items):
        keys = label_keys(items)
        written = {key: _text_cell(label_of(key), empty) for key in set(keys)}
        items = list(map(written.__getitem__, keys))
    return items


def _all_plain(items: list[Any]) -> bool:
    """Whether these are all texts that neither JSON nor CSV would alter, as times are."""
    try:
        text = "\0" + "\0".join(items) + "\0"
    except TypeError:
        return False
    if not text.isascii() or any(mark in text for mark in _NEEDS_QUOTES + "\\"):
        return False
    data = np.frombuffer(text.encode(), np.uint8)
    starts = data[np.flatnonzero(data < ord(" "))[:-1] + 1].tobytes().decode()
    return len(starts) == len(items) and not any(mark in starts for mark in (*FORMULA_STARTS, "\0"))


def _text_cell(value: object, empty: Raw) -> Raw:
    if isinstance(value, float) and value in _INFINITIES:
        return _INFINITIES[value]
    text = "" if value is None or value != value else str(value)
    if text.startswith(FORMULA_STARTS) and not (text[-1].isdigit() and is_number_like(text)):
        text = "'" + text
    data = text.encode(errors="replace")
    if any(mark in text for mark in _NEEDS_QUOTES):
        data = _QUOTE + data.replace(b'"', _QUOTE * 2).replace(b",", _COMMA) + _QUOTE
    return Raw(data) if data else empty

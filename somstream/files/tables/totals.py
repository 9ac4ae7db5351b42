"""Totals and subtotals under a caption that is not known, or under none, which their numbers give away."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from somstream.files.spelling import has_summary
from somstream.files.tables.cells import Cells, as_numbers, as_texts, is_numeric
from somstream.files.tables.dialect import Dialect
from somstream.files.tables.shape import CAPTION, Kind
from somstream.files.tables.source import Block, ReadOptions, passed_over
from somstream.protocol.arrays import Array

_MAX_FOOTER_ROWS = 10
_MIN_ROWS_FOR_RANGE = 10
_NEAR_ROWS = 1000
_CAPTIONS = re.compile(f"(?m)^{CAPTION.pattern}$")


def without_totals(blocks: Iterable[Block], dialect: Dialect, options: ReadOptions) -> Iterator[Block]:
    """The blocks, less their totals. Last rows that may be a footer are held until another row comes."""
    finder, held = _Finder(dialect, options), list[pd.DataFrame]()
    for cells, faults, notes in blocks:
        totals, closing = finder.find(cells) if len(cells) else ([], 0)
        end = len(cells) if faults else len(cells) - closing
        if end or faults:
            yield from map(Block, held)
            held = []
        held += [cells.iloc[end:].drop(totals, errors="ignore")] if end < len(cells) else []
        rows = cells.iloc[:end].drop(totals, errors="ignore") if totals else cells.iloc[:end]
        yield Block(rows, faults, [*passed_over("totals or limits", totals), *notes])
    lines = [line for part in held for line in part.index]
    yield Block(pd.DataFrame(), notes=passed_over("a footer", lines))


class _Finder:
    def __init__(self, dialect: Dialect, options: ReadOptions) -> None:
        self._shape = shape = dialect.shape
        self._notation = dialect.notation
        self._first = min(shape.times or (at for at, kind in enumerate(shape.kinds) if kind != "missing"))
        # Under a flag such as --label, a rare word is no caption.
        self._is_wary = options.learning and dialect.names[self._first] not in options.verbatim(dialect.names)
        self._sums = np.zeros(len(shape.numbers))
        self._firsts, self._values = np.empty(0, object), np.empty((len(shape.numbers), 0))
        """Of the last rows so far, since a pipe's block may be a single row."""

    def find(self, cells: pd.DataFrame) -> tuple[list[int], int]:
        """The lines of a block's totals, and how many of its last rows may be a footer."""
        shape, has_words = self._shape, _may_have_words(cells.iloc[:, self._first])
        if not has_words:  # Only its last rows can be totals, so of the others their sums are enough.
            if not shape.times:
                columns = (as_numbers(cells.iloc[:-_NEAR_ROWS, at], self._notation) for at in shape.numbers)
                self._sums += list(map(_finite_sum, columns))
            cells = cells.iloc[-_NEAR_ROWS:]
        new = np.array([as_numbers(cells.iloc[:, at], self._notation) for at in shape.numbers])
        new[np.isinf(new)] = np.nan
        texts = as_texts(cells.iloc[:, self._first]) if has_words else np.full(len(cells), "0", object)
        firsts, values = np.r_[self._firsts, texts], np.c_[self._values, new]
        self._firsts, self._values = firsts[-_NEAR_ROWS:], values[:, -_NEAR_ROWS:]
        found, closing = np.zeros(len(cells), bool), 0
        if has_words and (odd := _odd_rows(firsts, shape.kinds[self._first])).any():
            found = _subtotals(odd, firsts, values, self._is_wary)[-len(cells) :]
            closing = int(odd[-len(cells) :][::-1].cumprod().sum()) if self._is_wary else 0
        if not shape.times:
            new[:, found] = np.nan
            self._sums += np.nansum(new, 1)
            if count := _rows_from_sum(new, values, self._sums):
                found[-count], closing = True, max(closing, count)
        return list(cells.index[found]), closing


def _finite_sum(values: Array) -> float:
    with np.errstate(invalid="ignore"):
        total = float(values.sum(dtype=np.float64))
    return total if np.isfinite(total) else float(values.sum(dtype=np.float64, where=np.isfinite(values)))


def _may_have_words(cells: Cells) -> bool:
    if cells.dtype.kind == "S":
        return not np.strings.isdigit(cells.to_numpy().astype("S1")).all()
    return not is_numeric(cells)


def _odd_rows(firsts: Array, kind: Kind) -> Array:
    """The few rows that start unlike the rest: with a caption among times or ids, or with a rare word."""
    captions = set(_CAPTIONS.findall("\n".join(firsts))) - ({""} if kind == "number" else set())
    if not captions and kind != "word":
        return np.zeros(len(firsts), bool)
    codes, words = pd.factorize(firsts)
    counts = np.bincount(codes)
    # What comes twice on end is a state, or a clock that has failed.
    is_lone = ~np.isin(codes, codes[1:][codes[1:] == codes[:-1]])
    signs = [pd.Index(words).isin(captions), (2 * counts < counts.max()) & (kind == "word")]
    marks = (is_lone & sign[codes] for sign in signs)
    return np.asarray(np.any([odd & (odd.mean() <= 1 / 3) for odd in marks], axis=0))


def _subtotals(odd: Array, firsts: Array, values: Array, is_wary: bool) -> Array:
    """The `odd` rows that sum up those since the last, or if `is_wary`, that are far from the others."""
    own, plain = values[:, odd], np.where(odd, np.nan, values)
    low, high = np.fmin.reduce(plain, 1)[:, None], np.fmax.reduce(plain, 1)[:, None]
    beyond = np.fmax(low - own, own - high) / np.where(high > low, high - low, np.nan)
    sums = np.diff(np.nancumsum(plain, 1)[:, odd], prepend=0)
    are_totals = (np.isclose(own, sums, 1e-3, 0) | np.isnan(own)).all(0) & (beyond > 0).any(0)
    if is_wary and np.count_nonzero(~odd) >= _MIN_ROWS_FOR_RANGE:
        are_totals |= 2 * (beyond > 1).sum(0) >= (~np.isnan(beyond)).sum(0).clip(1)
        are_totals |= [" " in caption and has_summary(caption) for caption in firsts[odd]]
    found = odd.copy()
    found[odd] = are_totals
    return found


def _rows_from_sum(new: Array, values: Array, sums: Array) -> int:
    """How many `new` rows are left from one in which half the numbers are the sums of all above, if any."""
    last = new[:, : -_MAX_FOOTER_ROWS - 1 : -1]
    are_sums = np.isclose(last, sums[:, None] - np.nancumsum(last, 1), 1e-3, 0)
    for count in np.flatnonzero(are_sums.any(0))[::-1] + 1:
        row, above = last[:, count - 1], np.abs(values[:, :-count])
        are_far = np.abs(row) > 3 * np.fmax.reduce(above, 1, initial=0)
        if 2 * (are_sums[:, count - 1] & are_far).sum() >= np.isfinite(row).sum():
            return int(count)
    return 0

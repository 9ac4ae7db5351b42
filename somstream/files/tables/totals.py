"""Closing rows that only their numbers mark as totals, in a table with no times to tell them by."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from somstream.files.spelling import Notation
from somstream.files.tables.cells import as_numbers
from somstream.files.tables.shape import Shape, is_caption
from somstream.files.tables.source import Block, passed_over
from somstream.protocol.arrays import Array

_MAX_FOOTER_ROWS = 10
_MIN_ROWS_ABOVE = 4
_MAX_CHANCE = 1e-3
_NEAR_ROWS = 1000
_POWERS = 10.0 ** np.arange(6)[:, None]


class _Statistics:
    """Of each column, over the rows so far."""

    def __init__(self, width: int) -> None:
        self.count, self.sum, self.squares = np.zeros((3, width))
        self.low, self.high = np.full((2, width), np.nan)

    def add(self, values: Array) -> None:
        """`values` has a row for each column."""
        self.low = np.fmin(self.low, np.fmin.reduce(values, 1, initial=np.nan))
        self.high = np.fmax(self.high, np.fmax.reduce(values, 1, initial=np.nan))
        known = np.isfinite(values)
        values = np.where(known, values, 0)
        self.count += np.count_nonzero(known, 1)
        self.sum += values.sum(1)
        self.squares += np.einsum("ij,ij->i", values, values)

    def are_in(self, row: Array, has_caption: bool, near: Array) -> bool:
        """Whether each number of a row is a statistic of its column, beyond chance, given the `near` rows."""
        given = np.isfinite(row) & (self.count >= _MIN_ROWS_ABOVE)
        mean = self.sum / self.count
        scatter = self.squares - self.sum * mean
        deviations = np.sqrt(scatter / [self.count, self.count - 1])
        # Rounding explains half of the last digit that is shown.
        decimals = (row != np.round(row * _POWERS) / _POWERS).sum(0)
        slack = 0.501 * 10.0**-decimals + 1e-9 * np.abs(row)
        matches = np.abs([self.sum, mean, self.low, self.high, *deviations] - row) <= slack
        matches[0] |= np.abs(self.sum - row) < 1e-4 * np.abs(row)  # It may be of numbers with more digits.
        if not matches.any(0)[given].all():
            return False
        is_far_sum = matches[0] & (np.abs(row) > 3 * np.fmax(-self.low, self.high))
        # Many readings may be at a column's least or greatest. A statistic has only itself and its source.
        repeats = ((near == row[:, None]).sum(1) - 2) / near.shape[1]
        chances = np.clip(2 * slack / (self.high - self.low), repeats, 1)
        return bool(is_far_sum[given].any() or (has_caption and math.prod(chances[given]) < _MAX_CHANCE))


def without_totals(blocks: Iterable[Block], shape: Shape, notation: Notation) -> Iterator[Block]:
    """The blocks, less the last rows from one that sums up those above. It is held until more rows come."""
    above, held = _Statistics(len(shape.numbers)), pd.DataFrame()
    for block in blocks:
        cells = pd.concat([part for part in (held, block.cells) if len(part)] or [block.cells])
        end = len(cells)
        if end and not block.faults:
            with np.errstate(all="ignore"):
                end = _end_of_rows(cells, shape, notation, above)
        held = cells.iloc[end:]
        yield block._replace(cells=cells.iloc[:end])
    yield Block(held.iloc[:0], notes=passed_over("totals of the rows above", list(held.index)))


def _end_of_rows(cells: pd.DataFrame, shape: Shape, notation: Notation, above: _Statistics) -> int:
    values = np.array([as_numbers(cells.iloc[:, at], notation) for at in shape.numbers], np.float64)
    start = max(len(cells) - _MAX_FOOTER_ROWS, 0)
    above.add(values[:, :start])
    firsts = cells.iloc[:, min(at for at, kind in enumerate(shape.kinds) if kind != "missing")].to_numpy()
    for row in range(start, len(cells)):
        # A word that comes again is a label.
        has_caption = is_caption(str(firsts[row])) and (firsts == firsts[row]).sum() == 1
        if above.are_in(values[:, row], has_caption, values[:, -_NEAR_ROWS:]):
            return row
        above.add(values[:, row : row + 1])
    return len(cells)

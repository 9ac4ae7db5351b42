"""The shape that a table's rows share, which tells them from the titles, units and footers around them."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

from somstream.files.spelling import SUMMARY, Notation, has_summary, is_comment, is_number_like, is_time

Kind = Literal["number", "quantity", "time", "word", "missing"]

CAPTION = re.compile(r"(?:[^\d\n]|\d+%)*+")
"""Such as `Highest` or `25%`. An id has digits, as has a time that is not understood."""

_READINGS: list[Kind] = ["number", "quantity", "time"]
_QUANTITY = re.compile(r"[-+]?\d+([.,]\d+)? ?[^\d\s,;|]{1,8}")  # a number with its unit
_MIN_RISING_ROWS = 5


class SplitLine(NamedTuple):
    line: int
    cells: list[str]


class Shape:
    """The usual number of fields in some rows, and the usual kind of cell in each."""

    def __init__(self, rows: Sequence[list[str]], notation: Notation, is_spaced: bool) -> None:
        self._notation, self.is_spaced = notation, is_spaced
        kinds = [list(map(self.kind_of, cells)) for cells in reversed(rows)]
        body = [row for row in kinds if set(row).intersection(_READINGS)] or kinds
        # Titles may outnumber the rows of a short table, but most start with a word.
        widths = Counter(map(len, body)) + Counter(len(row) for row in body if row[0] != "word")
        [(self.width, _)] = widths.most_common(1)
        self.kinds: list[Kind] = []
        self.times: list[int] = []
        """The columns that give nearly every row a time."""
        for column, cells in enumerate(zip(*(row for row in body if len(row) == self.width), strict=True)):
            counts = Counter(kind for kind in cells if kind != "missing")
            # On a tie, the words are taken for faults.
            self.kinds.append(max(counts, key=lambda kind: (counts[kind], kind != "word"), default="missing"))
            if self.kinds[column] == "time" and 4 * cells.count("missing") <= len(cells):
                self.times.append(column)
        self.numbers = [column for column, kind in enumerate(self.kinds) if kind == "number"]
        self.typed = [column for column, kind in enumerate(self.kinds) if kind in _READINGS]
        self.axes = self.times or ([0] if self.kinds[0] == "number" and _rises(rows) else [])
        """The columns that tell rows apart: the times, or else a first column that rises."""

    def kind_of(self, cell: str) -> Kind:
        if is_number_like(cell):
            return "number"
        if self._notation.is_missing(cell):
            return "missing"
        if is_time(cell):
            return "time"
        return "quantity" if _QUANTITY.fullmatch(cell) else "word"

    def misfits(self, cells: list[str]) -> list[int]:
        """The columns of numbers or times in which a line has something else."""
        present = (at for at in self.typed if at < len(cells))
        return [at for at in present if self.kind_of(cells[at]) not in (self.kinds[at], "missing")]

    def has_time(self, cells: list[str]) -> bool:
        return any(is_time(cells[at]) for at in self.times if at < len(cells))

    def is_row(self, cells: list[str]) -> bool:
        """Whether a line has its time, or no caption and mostly readings where readings belong.

        A damaged row is still a row, so that it is refused and not passed over.
        """
        if self.is_remark(cells) or self.is_summary(cells):
            return False
        if self.has_time(cells):
            return True
        misfits = self.misfits(cells)
        readings = sum(self.kind_of(cells[at]) == self.kinds[at] for at in self.typed if at < len(cells))
        if len(cells) != self.width:
            return readings > 0 and not misfits
        has_caption = self.axes and all(CAPTION.fullmatch(cells[at]) for at in self.axes)
        has_caption = has_caption and (misfits if self.times else 0 in misfits)
        return readings >= len(misfits) and not has_caption

    def is_remark(self, cells: list[str]) -> bool:
        """Whether a line is a comment. In a first column of words, `% load` may start a whole row."""
        return is_comment(cells[0]) and not (self.kinds[0] == "word" and len(cells) == self.width)

    def is_summary(self, cells: list[str]) -> bool:
        """Whether a word such as `Total` stands in place of a row's time, or else of its first number."""
        if any(has_summary(cells[at]) for at in self.times if at < len(cells)):
            return True
        column = next((column for column, cell in enumerate(cells[: self.width]) if cell), 0)
        if not SUMMARY.fullmatch(cells[column]):
            return False
        return not self.has_time(cells) if self.times else self.kinds[column] != "word"


def _rises(rows: Sequence[list[str]]) -> bool:
    """Whether the first cells go up, in spite of a restart."""
    numbers = [number for number in (Notation().read(cells[0]) for cells in rows[:100]) if number is not None]
    rises = [after > before for before, after in pairwise(numbers) if after != before]
    return len(rises) >= _MIN_RISING_ROWS and sum(rises) >= 0.9 * len(rises)

"""The shape that a table's rows share, which tells them from the titles, units and footers around them."""

import re
from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from somstream.files.spelling import SUMMARY, Notation, is_number_like, is_time

_DIGITS = re.compile(r"\d(?!\d*%)")
_WITH_UNIT = re.compile(r"[-+]?\d+([.,]\d+)? ?[^\d\s,;|]{1,8}")


class SplitLine(NamedTuple):
    line: int
    cells: list[str]


class Kind(Enum):
    MISSING = auto()
    NUMBER = auto()
    NUMBER_WITH_UNIT = auto()
    TIME = auto()
    WORD = auto()


def kind_of(cell: str, notation: Notation) -> Kind:
    if is_number_like(cell):
        return Kind.NUMBER
    if notation.is_missing(cell):
        return Kind.MISSING
    if is_time(cell):
        return Kind.TIME
    return Kind.NUMBER_WITH_UNIT if _WITH_UNIT.fullmatch(cell) else Kind.WORD


class Shape:
    """The usual number of fields in some rows, and the usual kind of cell in each."""

    def __init__(self, rows: Sequence[list[str]], notation: Notation) -> None:
        self.notation = notation
        kinds = [[kind_of(cell, notation) for cell in cells] for cells in reversed(rows)]
        body = [row for row in kinds if set(row) - {Kind.WORD, Kind.MISSING}] or kinds
        # Titles may outnumber the rows of a short table, but most start with a word.
        widths: Counter[int] = Counter()
        for row in body:
            widths[len(row)] += 1 if row[0] is Kind.WORD else 2
        [(self.width, _)] = widths.most_common(1)
        self.typed: dict[int, Kind] = {}
        """The columns of numbers or times, from the left."""
        self.text: set[int] = set()
        self.times: list[int] = []
        """The columns that give nearly every row a time."""
        for column, cells in enumerate(zip(*(row for row in body if len(row) == self.width), strict=True)):
            counts = Counter(cells)
            missing, words = counts.pop(Kind.MISSING, 0), counts.pop(Kind.WORD, 0)
            if counts and counts.total() >= words:
                [(self.typed[column], _)] = counts.most_common(1)
            if (words or counts) and self.typed.get(column) is not Kind.NUMBER:
                self.text.add(column)
            if self.typed.get(column) is Kind.TIME and 4 * missing <= len(cells):
                self.times.append(column)
        self.numbers = [column for column, kind in self.typed.items() if kind is Kind.NUMBER]

    def compare(self, cells: list[str]) -> tuple[list[int], list[int]]:
        """The columns of numbers or times whose cell is of that kind, and those whose cell is another."""
        kinds = {at: kind_of(cells[at], self.notation) for at in self.typed if at < len(cells)}
        fitting = [at for at, kind in kinds.items() if kind is self.typed[at]]
        return fitting, [at for at, kind in kinds.items() if kind not in (self.typed[at], Kind.MISSING)]

    def fits(self, cells: list[str]) -> bool:
        """Whether a line has its time, or else readings and nothing else in their place."""
        fitting, others = self.compare(cells)
        return bool(set(fitting) & set(self.times) or (fitting and not others))

    def is_row(self, cells: list[str]) -> bool:
        """Whether a line is meant as a row. A damaged one is, so that it is reported and not passed over."""
        if len(cells) != self.width:
            return self.fits(cells)
        # A time that is not understood still has digits, unlike `Minimum` and `25%`.
        if self.is_summary(cells) or (self.times and not any(_DIGITS.search(cells[at]) for at in self.times)):
            return False
        fitting, others = self.compare(cells)
        return self.fits(cells) or len(fitting) >= len(others)

    def is_summary(self, cells: list[str]) -> bool:
        """Whether a word such as `Total` stands in place of a row's first number, or of its time."""
        column = next((column for column, cell in enumerate(cells) if cell), 0)
        if not SUMMARY.fullmatch(cells[column]):
            return False
        if self.times:
            return not any(at < len(cells) and is_time(cells[at]) for at in self.times)
        return column not in self.text

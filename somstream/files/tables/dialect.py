"""What the first lines of a delimited file say: its separator, header, first row and decimal mark."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import NamedTuple

from somstream.files.spelling import Notation, is_number_like, is_time, is_time_name
from somstream.files.tables.decimal_marks import find_notation
from somstream.files.tables.source import ReadOptions, numbered_names, unnamed
from somstream.files.text import Lines
from somstream.protocol.errors import BadRequest

_SEPARATORS = ["\t", ";", "|", ",", " "]  # A line that has several is split by the earliest here.
_QUOTED = re.compile(r'(?<![^\n\t;|, ])"([^"]|"")*+"')
_SAMPLE_LINES = 1000
_SAMPLE_CHARACTERS = 2**17
_MIN_SAMPLE_LINES = 20


class SplitLine(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Dialect:
    """How one delimited file is written."""

    sep: str
    names: list[str]
    named: bool
    first_line: int
    """Where the data starts."""
    required_fields: int
    """How many fields a row must have: those after are empty and unnamed."""
    text_columns: set[int]
    notation: Notation
    passed_over: list[int]
    """The lines of titles and units."""


def split_rows(lines: Lines, sep: str) -> Iterator[SplitLine]:
    """Each row's cells without their padding, and the line that it starts on."""
    text = re.sub(r" +\n", "\n", lines.text) if sep == " " else lines.text
    reader = csv.reader(io.StringIO(text), delimiter=sep, skipinitialspace=True)
    line = lines.first
    try:
        for cells in reader:
            yield SplitLine(line, [cell.strip() for cell in cells])
            line = lines.first + reader.line_num
    except csv.Error as error:
        raise BadRequest(f"line {line}: a quote is never closed, or a cell is too long ({error})") from None


def find_dialect(head: Lines, options: ReadOptions) -> Dialect:
    """The dialect of a table that starts with `head`. What the flags say is taken as it is."""
    lines = head.text.split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES]
    count = max(_MIN_SAMPLE_LINES, _SAMPLE_CHARACTERS * len(lines) // (sum(map(len, lines)) + 1))
    lines = lines[:count]
    sep = options.sep or _separator(lines)
    sample = split_rows(Lines("\n".join([*lines, ""]), head.first), sep)
    rows = [row for row in sample if any(row.cells)]
    if not rows:
        raise BadRequest("it is empty")
    first_rows = _FirstRows(rows, options.notation)
    header, start = first_rows.header_and_start(options.header)
    data = rows[start:]
    if header is None and options.header is None and start and data:
        _refuse_mismatched_header(rows[start - 1], data[0], sep)
    cells = [""] * first_rows.width if header is None else first_rows.names_in(header, data)
    if cells is None:
        raise BadRequest(
            f"its header does not have {first_rows.width} fields like its rows; give --sep or --skip"
        )
    filled = [column for row in [*data, SplitLine(0, cells)] for column, cell in enumerate(row.cells) if cell]
    return Dialect(
        sep=sep,
        names=numbered_names(first_rows.width) if header is None else _distinct_names(cells, header.line),
        named=header is not None,
        first_line=data[0].line if data else rows[-1].line + 1,
        required_fields=min(max(filled) + 1, first_rows.width),
        text_columns=first_rows.text,
        notation=find_notation(first_rows.number_cells(data), head, sep, options),
        passed_over=[row.line for row in rows[:start] if row is not header],
    )


def _separator(lines: list[str]) -> str:
    unquoted = re.sub(r"['\"]", "_", _QUOTED.sub("_", "\n".join(lines)))
    filled = [re.sub(r" +", " ", line).strip(" ") for line in unquoted.split("\n") if re.search(r"\w", line)]
    # Lines of median length are rows of data, rather than titles or totals.
    ranked = sorted([line for line in filled if re.search(r"\d", line)] or filled, key=len)
    sniffer = csv.Sniffer()
    sniffer.preferred = _SEPARATORS
    typical = ranked[len(ranked) // 2 :][: 1 + min(2, len(ranked) // 20)]
    try:
        return sniffer.sniff("\n".join(typical), "".join(_SEPARATORS)).delimiter
    except csv.Error:
        return "\t"  # There is no separator, so the table has one column.


class _FirstRows:
    """Which columns of a sample of rows hold numbers, and so which rows are not data."""

    def __init__(self, rows: list[SplitLine], notation: Notation) -> None:
        self.rows, self.notation = rows, notation
        lower = rows[len(rows) // 2 :]
        self.width = Counter(len(row.cells) for row in lower).most_common(1)[0][0]
        body = [row.cells for row in lower if len(row.cells) == self.width]
        self.numeric: set[int] = set()
        self.text: set[int] = set()
        self.times: set[int] = set()
        for column, cells in enumerate(zip(*body, strict=True)):
            if present := [cell for cell in cells if not notation.is_missing(cell)]:
                numeric = 2 * sum(map(is_number_like, present)) >= len(present)
                (self.numeric if numeric else self.text).add(column)
                if all(map(is_time, present)):
                    self.times.add(column)

    def header_and_start(self, has_header: bool | None) -> tuple[SplitLine | None, int]:
        """The header if there is one, and the index of the first row of data."""
        rows = self.rows
        first_numeric = next(
            (index for index, row in enumerate(rows) if self._is_mostly_numbers(row)), len(rows)
        )
        candidates = [
            index
            for index in range(first_numeric)
            if self._is_mostly_words(rows[index], rows[first_numeric:])
        ]
        if has_header is False or not (candidates or has_header):
            start = next((index for index, row in enumerate(rows) if self._may_be_data(row, has_header)), 0)
            if has_header is None and self._numbers_are_names(rows[start], rows[start + 1 :]):
                return rows[start], start + 1
            return None, start
        if not candidates:
            fitting = (index for index, row in enumerate(rows) if self.names_in(row, rows[index + 1 :]))
            candidates = list(islice(fitting, 1)) or [0]
        # Group names above the header repeat or leave gaps, and so do units below it.
        index = max(candidates, key=lambda index: len(set(filter(None, rows[index].cells))))
        start = index + 1
        while self.numeric and start < min(first_numeric, index + 3) and self._is_units(rows[start]):
            start += 1
        return rows[index], start

    def names_in(self, row: SplitLine, below: list[SplitLine]) -> list[str] | None:
        """The cells of a header, each above its column, or None if there are too few or too many."""
        cells = list(row.cells)
        if cells[0].startswith("#"):  # as NumPy writes a header
            first = cells[0].removeprefix("#").strip()
            cells[:1] = [first or "#"] if first or len(cells) <= self.width else []
        while len(cells) > self.width and not cells[-1]:
            cells.pop()
        if len(cells) == self.width:
            return cells
        full = [other.cells for other in below if len(other.cells) == self.width]
        rest_is_empty = bool(full) and not any(any(other[len(cells) :]) for other in full)
        if len(cells) == self.width - 1 > 1 and _are_row_names([other[0] for other in full]):
            shifted = ["", *cells]  # R leaves out the name of its column of row names.
            dated = any(is_time_name(shifted[column]) for column in self.times - {0})
            if not rest_is_empty or not cells[-1] or (dated and 0 not in self.times):
                return shifted
        return cells + [""] * (self.width - len(cells)) if rest_is_empty and len(cells) < self.width else None

    def number_cells(self, rows: list[SplitLine]) -> list[list[str]]:
        """The cells of each column of numbers."""
        return [[row.cells[at] for row in rows if at < len(row.cells)] for at in sorted(self.numeric)]

    def _numbers_in(self, row: SplitLine) -> list[str]:
        return [cell for at, cell in enumerate(row.cells) if at in self.numeric and is_number_like(cell)]

    def _is_word(self, cell: str) -> bool:
        return not (self.notation.is_missing(cell) or is_number_like(cell) or is_time(cell))

    def _is_mostly_numbers(self, row: SplitLine) -> bool:
        return len(row.cells) == self.width and 2 * len(self._numbers_in(row)) > len(self.numeric)

    def _is_mostly_words(self, row: SplitLine, below: list[SplitLine]) -> bool:
        names = self.names_in(row, below)
        if names is None or any(is_time(names[column]) for column in self.times):
            return False
        columns = self.numeric or range(self.width)
        words = sum(self._is_word(names[column]) for column in columns)
        return 2 * words > len(columns) or (words > 0 and all(names[1:]) and self._has_name_over_times(names))

    def _has_name_over_times(self, cells: list[str]) -> bool:
        return any(self._is_word(cells[column]) for column in self.times)

    def _is_units(self, row: SplitLine) -> bool:
        words = [cell for cell in row.cells if self._is_word(cell)]
        measured = any(is_number_like(cell) or is_time(cell) for cell in row.cells)
        return not measured and (bool(self.times) or len(words) > 1 or any(w[0] in "([" for w in words))

    def _may_be_data(self, row: SplitLine, has_header: bool | None) -> bool:
        """Damaged rows count, so that they are reported rather than taken for titles."""
        numbers = sum(map(is_number_like, row.cells))
        if len(row.cells) == self.width and (has_header is False or not any(map(self._is_word, row.cells))):
            return True
        return (
            self._is_mostly_numbers(row) or 2 * numbers > sum(map(bool, row.cells)) or is_time(row.cells[0])
        )

    def _numbers_are_names(self, row: SplitLine, below: list[SplitLine]) -> bool:
        """Whether a row of numbers is a header, as of numbered columns or of a spectrum."""
        if len(row.cells) != self.width:
            return False
        if self._has_name_over_times(row.cells):
            return True
        numbers = _even_steps(self._numbers_in(row))
        if not numbers or any(_even_steps(self._numbers_in(other)) for other in below[:3]):
            return False
        fractions = any(re.search(r"[.,]", cell) for other in below for cell in self._numbers_in(other))
        if len(numbers) >= 8 or (numbers[:2] in ([0, 1], [1, 2]) and len(numbers) > 2 and fractions):
            return True
        if numbers[:2] == [0, 1] and (len(numbers) > 2 or fractions):
            raise BadRequest(f"line {row.line} may be column numbers or data; give --header or --no-header")
        return False


def _even_steps(cells: list[str]) -> list[float]:
    """The numbers in `cells`, if they rise in equal steps."""
    numbers = [number for number in map(Notation().read, cells) if number is not None]
    steps = {round(after - before, 9) for before, after in pairwise(numbers)}
    return numbers if len(numbers) == len(cells) and len(steps) == 1 and min(steps) > 0 else []


def _are_row_names(cells: list[str]) -> bool:
    return len(set(cells)) == len(cells) and not any(
        re.fullmatch(r"-?\d*[.,]0*[1-9]\d*", cell) for cell in cells
    )


def _refuse_mismatched_header(above: SplitLine, first: SplitLine, sep: str) -> None:
    """Stop where the line above the data may be a header that does not fit it."""
    if above.line + 1 < first.line or above.cells[0].startswith(("#", "`", "sep=")):
        return
    names = sum(map(bool, above.cells))
    split_decimals = (
        sep == "," and len(first.cells) == 2 and all(re.fullmatch(r"-?\d+", c) for c in first.cells)
    )
    if (names > 1 and 2 * names >= len(first.cells)) or split_decimals:
        raise BadRequest(
            f"line {above.line} has {names} names, but line {first.line} has {len(first.cells)} fields when "
            f"split at {sep!r}; give --sep if that is wrong, or --skip {above.line} if it is a title"
        )


def _distinct_names(cells: list[str], line: int) -> list[str]:
    names = [" ".join(cell.split("\n")) or unnamed(position) for position, cell in enumerate(cells)]
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise BadRequest(
            f"line {line}: {count} columns are named {name!r}; rename them, or give --skip {line} --no-header"
        )
    return names

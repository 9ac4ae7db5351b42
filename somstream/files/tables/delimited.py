"""CSV, TSV and their kin, a block of lines at a time through pandas' C reader."""

import csv
import io
import re
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from somstream.files.spelling import USUAL_MISSING, is_comment, is_number_like, is_time_name
from somstream.files.tables.dialect import Dialect, find_dialect, split_rows
from somstream.files.tables.source import Block, ReadOptions, Source
from somstream.files.text import Lines, count_of
from somstream.protocol.errors import BadRequest

_TOTALS = re.compile(r"(grand |sub)?(totals?|totaal|totale|sum|summe|gesamt)\s*:?", re.IGNORECASE)


def read_delimited(head: Lines, text: Iterator[Lines], options: ReadOptions) -> Source:
    dialect = find_dialect(head, options)
    notes = []
    if dialect.passed_over:
        lines = ", ".join(map(str, dialect.passed_over))
        notes.append(f"Passed over as titles or units: line {lines}.")
    blocks = _Parser(dialect, options).blocks(lines.starting_at(dialect.first_line) for lines in text)
    return Source(blocks=blocks, notation=dialect.notation, named=dialect.named, notes=notes)


def _is_filler(cells: list[str], width: int) -> bool:
    """Blank lines, bare separators, comments and code fences. In one column, "" is a missing value."""
    if len(cells) == 1 and is_comment(cells[0]):
        return True
    return not any(cells) and len(cells) * width != 1


def _has_empty_row(cells: pd.DataFrame) -> bool:
    empty = np.ones(len(cells), bool)
    for name in cells.columns[::-1]:  # The last column is seldom text, so it is quick to check.
        empty &= cells[name].isna().to_numpy()
        if not empty.any():
            return False
    return True


class _Parser:
    def __init__(self, dialect: Dialect, options: ReadOptions) -> None:
        self.dialect = dialect
        names, missing = dialect.names, dialect.notation.missing
        verbatim = options.verbatim(names)
        self.texts = {
            name
            for column, name in enumerate(names)
            if column in dialect.text_columns or name in verbatim or is_time_name(name)
        }
        # Only a short cut: spellings that pandas is not told of are still understood, more slowly.
        absent = {case(word) for word in USUAL_MISSING for case in (str.lower, str.upper, str.title)}
        numeric = [*absent, "NaN", *(word for word in missing if not is_number_like(word))]
        self.na_values = {name: [""] if name in self.texts else numeric for name in names}
        # With all but its separators and line end deleted, every whole row is the same bytes.
        self.row_marks = (dialect.sep * (len(names) - 1) + "\n").encode()
        self.other_bytes = bytes(set(range(256)) - set(f'{dialect.sep}"\n'.encode()))

    def blocks(self, text: Iterable[Lines]) -> Iterator[Block]:
        unfinished = None
        for lines in text:
            if unfinished:
                lines = Lines(unfinished.text + lines.text, unfinished.first)
            if (cells := self._parse_regular(lines)) is not None:
                block, unfinished = Block(cells), None
            else:
                block, unfinished = self._parse_irregular(lines)
            yield Block(block.cells, {**block.faults, **self._totals(block.cells)})
        if unfinished:
            raise BadRequest(f"line {unfinished.first}: a quote is never closed")

    def _parse_regular(self, lines: Lines) -> pd.DataFrame | None:
        """The cells, if each line is one whole row. pandas itself would pad a short row in silence."""
        data = lines.text.encode()
        count = count_of("\n", data)
        if not count or self.dialect.sep == " " or not self._has_all_fields(data, count):
            return None
        try:
            cells = self._parse(data)
        except pd.errors.ParserError:
            return None
        if len(cells) != count or _has_empty_row(cells):
            return None
        return cells.set_axis(pd.RangeIndex(lines.first, lines.first + count))

    def _has_all_fields(self, data: bytes, count: int) -> bool:
        if b'"' in data:
            return data.translate(None, self.other_bytes).replace(b'""', b"") == self.row_marks * count
        # pandas refuses a row that is longer than the first, so with the right total none is short.
        sep, each = self.dialect.sep, len(self.dialect.names) - 1
        return count_of(sep, data[: data.index(b"\n")]) == each and count_of(sep, data) == each * count

    def _parse_irregular(self, lines: Lines) -> tuple[Block, Lines | None]:
        """The rows taken one by one, and any last lines that end within quotes."""
        width, required_fields = len(self.dialect.names), self.dialect.required_fields
        # The added line comes back as a row of its own, unless an open quote swallows it.
        *rows, last = split_rows(Lines(lines.text + "\n", lines.first), self.dialect.sep)
        kept, faults = {}, {}
        for line, cells in rows:
            if _is_filler(cells, width):
                continue
            if len(cells) < required_fields or any(cells[width:]):
                faults[line] = f"the table has {width} fields, and this line has {len(cells)}"
            else:
                kept[line] = cells[:width] + [""] * (width - len(cells))
        tidy = io.StringIO()
        csv.writer(tidy, delimiter=self.dialect.sep, quoting=csv.QUOTE_ALL).writerows(kept.values())
        frame = self._parse(tidy.getvalue().encode()) if kept else pd.DataFrame(columns=self.dialect.names)
        block = Block(frame.set_axis(pd.Index(list(kept), dtype=int)), faults)
        return block, lines.starting_at(last.line) if last.cells else None

    def _parse(self, data: bytes) -> pd.DataFrame:
        return pd.read_csv(
            io.BytesIO(data),
            sep=self.dialect.sep,
            header=None,
            names=self.dialect.names,
            decimal=self.dialect.notation.decimal,
            dtype=dict.fromkeys(self.texts, object),
            na_values=self.na_values,
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
        )

    def _totals(self, cells: pd.DataFrame) -> dict[int, str]:
        """A spreadsheet's closing row of sums, which would otherwise be learned as a sample."""
        for name in sorted(self.texts) if len(cells) > 1 else ():
            last = cells[name].iloc[-1]
            if isinstance(last, str) and _TOTALS.fullmatch(last) and (cells[name] == last).sum() == 1:
                return {cells.index[-1]: f"it says {last!r}, so it holds totals rather than a sample"}
        return {}

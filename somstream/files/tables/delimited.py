"""CSV, TSV and their kin, a block of lines at a time through pandas' C reader."""

import csv
import io
from collections.abc import Iterable, Iterator
from itertools import zip_longest

import numpy as np
import pandas as pd

from somstream.files.spelling import is_number_like, is_time_name
from somstream.files.tables.dialect import Dialect, find_dialect, split_rows
from somstream.files.tables.margins import Margins
from somstream.files.tables.shape import SplitLine
from somstream.files.tables.source import Block, ReadOptions, Source
from somstream.files.tables.totals import without_totals
from somstream.files.text import Lines, count_of
from somstream.protocol.errors import BadRequest
from somstream.protocol.samples import MAX_EXACT

_TIME_BYTES = 40
_MISSING = ("", "NA", "N/A", "#N/A", "NaN", "nan", "NAN", "null", "NULL", "None", "?", "-")
"""Only a short cut: spellings that pandas is not told of are still understood, more slowly."""


def read_delimited(head: Lines, text: Iterator[Lines], options: ReadOptions) -> Source:
    """The table in `text`, which starts with `head`."""
    dialect = find_dialect(head, options)
    blocks = _Parser(dialect, options).blocks(lines.starting_at(dialect.first_line) for lines in text)
    if dialect.shape.numbers:
        blocks = without_totals(blocks, dialect, options)
    return Source(blocks, dialect.notation, bool(dialect.header), notes=dialect.notes, doubt=dialect.doubt)


class _Parser:
    def __init__(self, dialect: Dialect, options: ReadOptions) -> None:
        self.dialect, self.margins = dialect, Margins(dialect)
        names, missing = dialect.names, dialect.notation.missing
        verbatim = options.verbatim(names)
        self.texts = {
            name
            for name, kind in zip_longest(names, dialect.shape.kinds)
            if kind in ("quantity", "time", "word") or name in verbatim or is_time_name(name)
        }
        numeric = [*_MISSING, *(word for word in missing if not is_number_like(word))]
        self.na_values = {name: [""] if name in self.texts else numeric for name in names}
        self._times = [names[at] for at in dialect.shape.times if names[at] not in verbatim]
        self._as_bytes: list[str] = []
        # With all but its separators and line end deleted, every whole row is the same bytes.
        self.row_marks = (dialect.sep * (dialect.shape.width - 1) + "\n").encode()
        self.other_bytes = bytes(set(range(256)) - set(f'{dialect.sep}"\n'.encode()))

    def blocks(self, text: Iterable[Lines]) -> Iterator[Block]:
        unfinished: list[Lines] = []
        for part in filter(lambda lines: lines.text, text):
            lines = Lines.join([*unfinished, part])
            if (cells := self._parse_regular(lines)) is not None:
                # The first block, by which columns are judged, has strings.
                unfinished, self._as_bytes = [], self._times
                yield Block(cells, lines.faults())
                continue
            # The added line comes back as a row of its own, unless an open quote swallows it.
            *rows, last = split_rows(Lines(lines.text + "\n", lines.first), self.dialect.sep)
            unfinished = [lines.starting_at(last.line)] if last.cells else []
            yield self._parse_irregular(*self.margins.sift(rows), lines.faults())
        if unfinished:
            raise BadRequest(f"line {unfinished[0].first}: a quote is never closed")
        yield self._parse_irregular([], *self.margins.finish())

    def _parse_regular(self, lines: Lines) -> pd.DataFrame | None:
        """The cells, if each line is one whole row. pandas itself would pad a short row in silence."""
        data = lines.text.encode()
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        if self.dialect.sep == " " or not self._has_all_fields(data, count := len(ends)):
            return None
        try:
            cells = self._parse_with_times(data)
        except pd.errors.ParserError:
            return None
        if (
            len(cells) != count
            or (cells.iloc[:, -1].hasnans and cells.isna().all(axis=1).any())
            or not self.margins.are_all_rows(lines, data, ends, cells)
        ):
            return None
        return cells.set_axis(pd.RangeIndex(lines.first, lines.first + count))

    def _has_all_fields(self, data: bytes, count: int) -> bool:
        if b'"' in data or len(self.dialect.names) > self.dialect.shape.width:
            return data.translate(None, self.other_bytes).replace(b'""', b"") == self.row_marks * count
        # pandas refuses a row that is longer than the first, so with the right total none is short.
        sep, each = self.dialect.sep, len(self.dialect.names) - 1
        return count_of(sep, data[: data.index(b"\n")]) == each and count_of(sep, data) == each * count

    def _parse_irregular(self, rows: list[SplitLine], notes: list[str], faults: dict[int, str]) -> Block:
        """The rows taken one by one."""
        width, required_fields = len(self.dialect.names), self.dialect.required_fields
        kept = {}
        for line, cells in rows:
            if len(cells) < required_fields or any(cells[width:]):
                faults.setdefault(line, f"the table has {width} fields, and this line has {len(cells)}")
            else:
                kept[line] = cells if len(cells) == width else cells[:width] + [""] * (width - len(cells))
        tidy = io.StringIO()
        csv.writer(tidy, delimiter=self.dialect.sep, quoting=csv.QUOTE_ALL).writerows(kept.values())
        frame = (
            self._parse(tidy.getvalue().encode(), {}) if kept else pd.DataFrame(columns=self.dialect.names)
        )
        return Block(frame.set_axis(pd.Index(list(kept), dtype=int)), faults, notes)

    def _parse_with_times(self, data: bytes) -> pd.DataFrame:
        """Times stay bytes, as a string for each takes a third of the time that the parsing does."""
        cells = self._parse(data, dict.fromkeys(self._as_bytes, f"S{_TIME_BYTES}"))
        for name in self._as_bytes:
            lengths = np.strings.str_len(cells[name].to_numpy())
            if lengths.min() == 0 or lengths.max() == _TIME_BYTES:  # One is missing, or may have been cut.
                return self._parse(data, {})
        return cells

    def _parse(self, data: bytes, types: dict[str, str]) -> pd.DataFrame:
        cells = pd.read_csv(
            io.BytesIO(data),
            sep=self.dialect.sep,
            header=None,
            names=self.dialect.names,
            decimal=self.dialect.notation.decimal,
            dtype=dict.fromkeys(self.texts, "object") | types,
            na_values=self.na_values,
            keep_default_na=False,
            skipinitialspace=True,
            skip_blank_lines=False,
            low_memory=False,
        )
        # A gap makes floats of integers, which would merge long serial numbers.
        floats = {name: column.to_numpy() for name, column in cells.items() if column.dtype.kind == "f"}
        long = [
            str(name) for name, values in floats.items() if np.fmax.reduce(values, initial=0) >= MAX_EXACT
        ]
        return self._parse(data, types | dict.fromkeys(long, "object")) if long else cells

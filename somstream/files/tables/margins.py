"""The lines between and below a table's rows that are not rows: repeated headers, totals and notes."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from somstream.files.spelling import COMMENT, SUMMARY, has_summary
from somstream.files.tables.cells import Cells, as_texts
from somstream.files.tables.dialect import Dialect, split_rows
from somstream.files.tables.shape import SplitLine
from somstream.files.tables.source import passed_over
from somstream.files.text import Lines
from somstream.protocol.arrays import Array, Integers

_MAX_FOOTER_LINES = 1000
_LETTERS = re.compile("[A-Za-z]{3}")


class Margins:
    """Holds back lines that are unlike rows. At the end they are a footer, but above a row they are not."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect, self.shape = dialect, dialect.shape
        header = next(split_rows(Lines(f"{dialect.header or ''}\n", 1), dialect.sep)).cells
        # Names such as 0, 1, 2 may be readings too.
        self._header = header if self.shape.misfits(header) or not self.shape.typed else None
        self._held: list[SplitLine] = []
        self._last_line = 0
        # In a column of words, one that comes again is a channel or a label, even if it is `total`.
        self._captions: Counter[str] = Counter()
        self._starts_with_words = self.shape.kinds[0] == "word"
        self._end_of_times = max(self.shape.times, default=-1) + 1
        sep = re.escape(dialect.sep)
        self._caption = re.compile(
            rf'\n[{sep}" ]*+(?=[^-\d])({COMMENT.pattern}|{SUMMARY.pattern}(?= *["{sep}]))'
        )

    def are_all_rows(self, lines: Lines, data: bytes, ends: Integers, cells: pd.DataFrame) -> bool:
        """Whether a block needs no sifting, told without a look at each row. Lines end at `ends`."""
        marks = np.frombuffer(data, np.uint8)
        if self._held or (
            marks.max() >= ord("A") and any(_has_summary(cells.iloc[:, at]) for at in self.shape.times)
        ):
            return False
        if _may_start_with_words(marks, np.append(0, ends[:-1] + 1)):
            text = "\n" + lines.text
            captions = {match[1] for match in self._caption.finditer(text)}
            undated = bool(captions) and cells.iloc[:, self.shape.times].isna().any(axis=None)
            if undated or any(self._captions[caption] < 2 for caption in captions):
                return False
            if self._header and f"\n{self.dialect.header}\n" in text:
                return False
        last = Lines(lines.text[lines.text.rfind("\n", 0, -1) + 1 :], lines.first + len(cells) - 1)
        row = next(split_rows(last, self.dialect.sep))
        if is_row := self._is_row(row.cells):
            self._last_line = row.line
        return is_row

    def sift(self, lines: list[SplitLine]) -> tuple[list[SplitLine], list[str]]:
        """The lines that are now known to be rows or faults, and a note of those that are neither."""
        lines = [
            line
            for line in lines
            if (line.cells and line.cells[0][:1].isdigit()) or not self._is_filler(line.cells)
        ]
        if self._starts_with_words:
            self._captions.update(line.cells[0] for line in lines if SUMMARY.fullmatch(line.cells[0]))
        lines = self._held + lines
        end = self._end_of_rows(lines)
        lines, self._held = lines[:end], lines[end:]
        self._last_line = lines[-1].line if lines else self._last_line
        aside: set[int] = set()
        for index, (_, cells) in enumerate(lines):
            if cells == self._header:
                aside.update(self._around(lines, index))
            elif self._may_have_caption(cells) and (self.shape.is_summary(cells) or self._is_banner(cells)):
                aside.add(index)
        notes = passed_over(
            "repeated headers, totals or notes", [lines[index].line for index in sorted(aside)]
        )
        return [line for index, line in enumerate(lines) if index not in aside] if aside else lines, notes

    def finish(self) -> tuple[list[str], dict[int, str]]:
        """Notes of the lines that no row has followed, or a fault if the first is a damaged last row."""
        line, cells = self._held[0] if self._held else (0, [])
        if line == self._last_line + 1 and self._has_words_for_numbers(cells):
            return [], {line: "it has words where the rows above have numbers"}
        return passed_over("closing notes or totals", [held.line for held in self._held]), {}

    def _has_words_for_numbers(self, cells: list[str]) -> bool:
        """Whether a line has a cell for every number, and words in more of them than a caption takes."""
        shape = self.shape
        if len(cells) != shape.width or cells == self._header or shape.is_summary(cells):
            return False
        words = [at for at in shape.misfits(cells) if at in shape.numbers and (at or shape.width == 1)]
        return bool(words) and all(cells[at] for at in shape.numbers)

    def _end_of_rows(self, lines: list[SplitLine]) -> int:
        end = next((at + 1 for at in reversed(range(len(lines))) if self._is_row(lines[at].cells)), 0)
        return end if len(lines) - end <= _MAX_FOOTER_LINES else len(lines)

    def _around(self, lines: list[SplitLine], header: int) -> range:
        """A repeated header with its titles and units, and the footer of the table above it."""
        start, stop = header, header + 1
        while start and not self._is_row(lines[start - 1].cells):
            start -= 1
        while stop < len(lines) and not self._is_row(lines[stop].cells):
            stop += 1
        return range(start, stop)

    def _is_row(self, cells: list[str]) -> bool:
        """The shape's answer, but for what only the lines above can tell."""
        is_lone_caption = self._captions[cells[0]] == 1 and not self.shape.times
        return self.shape.is_row(cells) and cells != self._header and not is_lone_caption

    def _may_have_caption(self, cells: list[str]) -> bool:
        """False for most rows, and quick to tell."""
        return not cells[0][:1].isdigit() or bool(_LETTERS.search("".join(cells[: self._end_of_times])))

    def _is_banner(self, cells: list[str]) -> bool:
        """Whether a short line starts with a phrase in place of a reading, as when a logger starts again."""
        is_phrase = " " in "".join(cells[:1]) and not cells[0][0].isdigit() and 0 in self.shape.misfits(cells)
        return is_phrase and len(cells) < self.shape.width

    def _is_filler(self, cells: list[str]) -> bool:
        """Blank lines, bare separators and comments. In one column, "" is a missing value."""
        return self.shape.is_remark(cells) if any(cells) else len(cells) * self.shape.width != 1


def _has_summary(times: Cells) -> bool:
    """Whether a cell is like `2025-03-14 Total`. Most times have too few letters to need a closer look."""
    if times.dtype.kind == "S":
        letters = np.ascontiguousarray(times.to_numpy()).view(np.uint8) >= ord("A")
        if not (letters[:-2] & letters[1:-1] & letters[2:]).any():
            return False
    rests = "\n".join(as_texts(times).tolist()).encode().translate(None, b"0123456789")
    return any(has_summary(rest.decode()) for rest in set(rests.split(b"\n")))


def _may_start_with_words(marks: Array, starts: Integers) -> bool:
    """False if every line starts like a number, which is far quicker to tell than what it starts with."""
    first = marks[starts + (marks[starts] == ord('"'))]
    return bool((((first < ord("0")) | (first > ord("9"))) & (first != ord("-"))).any())

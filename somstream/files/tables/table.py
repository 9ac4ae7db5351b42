"""A user's table in any format, read ahead in a thread and handed out in checked batches."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from queue import Queue
from threading import Thread

import numpy as np
import pandas as pd

from somstream.files.tables.cells import as_texts
from somstream.files.tables.formats import open_source
from somstream.files.tables.rows import FileRows, read_rows
from somstream.files.tables.selection import ModelNeeds, Selection, select
from somstream.files.tables.source import Block, ReadOptions, find_column
from somstream.files.text import BLOCK_BYTES, Input
from somstream.protocol.errors import BadRequest, Error

ModelKey = str | None
"""A cell of the column that names the model, or None if there is no such column."""
Chooser = Callable[[ModelKey, pd.DataFrame], Selection]

MAX_ROWS_AT_ONCE = 65_536


class BadLine(BadRequest):
    """A line that cannot be read. All the rows above it have been handed out."""

    def __init__(self, message: str, line: int) -> None:
        super().__init__(message)
        self.line = line


class Table:
    """An open file or pipe. It is read once, and only a few blocks of it are in memory at a time."""

    def __init__(self, file: Input, options: ReadOptions, say: Callable[[str], None]) -> None:
        self._file, self.name, self.options, self._say = file, file.name, options, say
        self.skipped = 0
        """How many rows lay before `from_line`."""
        self._last_line = 0
        self._selections: dict[ModelKey, Selection] = {}
        with self._naming_the_file():
            self.source = open_source(file, options)
            self._first = next((b for b in self.source.blocks if len(b.cells) or b.faults), None)
        for note in self.source.notes:
            say(note)

    @property
    def progress(self) -> float | None:
        """The share that has been read, or None for a pipe."""
        if self.source.rows:
            return self._last_line / self.source.rows
        return self._file.position / self._file.size if self._file.size else None

    def is_at(self, path: str) -> bool:
        """Whether `path` is the file that is being read."""
        return self._file.path is not None and Path(path).exists() and self._file.path.samefile(path)

    def select(self, needs: ModelNeeds, rows: pd.DataFrame) -> Selection:
        """The columns for a model whose first rows these are."""
        assert self._first is not None
        cells = rows if self.source.sparse else self._first.cells
        if self.source.sparse and self.options.model_column:
            # Each device has its own keys. A null is a key that is there.
            kept = cells.notna().any() | cells.map(lambda cell: cell is None).any()
            cells = cells.loc[:, kept | cells.columns.isin(self.options.verbatim(list(cells.columns)))]
        whole = (self._file.size or BLOCK_BYTES) < BLOCK_BYTES and self.source.rows in (None, len(cells))
        return select(cells, self.source, self.options, needs, whole)

    def batches(
        self, choose: Chooser, max_rows: int = MAX_ROWS_AT_ONCE
    ) -> Iterator[dict[ModelKey, FileRows]]:
        """For each run of rows, a batch for each key in it. `choose` is asked once for each key."""
        if self._first is None:
            raise BadRequest(f"{self.name}: it has no rows of data")
        start = self.options.from_line
        for block in self._read_ahead(chain([self._first], self.source.blocks)):
            self.skipped += int(block.cells.index.searchsorted(start))
            bad = min((line for line in block.faults if line >= start), default=None)
            cells = block.cells.loc[start:bad]
            for row in range(0, len(cells), max_rows):
                faults = {} if bad is None else {bad: block.faults[bad]}
                yield from self._until_fault(cells.iloc[row : row + max_rows], choose, faults)
            if bad is not None:
                raise self.bad_line(bad, block.faults[bad])

    def _until_fault(
        self, cells: pd.DataFrame, choose: Chooser, faults: dict[int, str]
    ) -> Iterator[dict[ModelKey, FileRows]]:
        """The batches of the rows above the first fault, and then that fault."""
        batches = {}
        for key, group in self._groups(cells, faults):
            try:
                selection = self._selection(key, group, choose)
            except BadRequest as error:
                if key is None:
                    raise BadRequest(f"{self.name}: {error}") from None
                faults[group.index[0]] = str(error)
                break
            batches[key], found = read_rows(group, selection, self.source.notation)
            faults = found | faults
        self._last_line = cells.index[-1]
        end = min([*faults, self._last_line + 1])
        batches = {key: rows.part(0, int(rows.lines.searchsorted(end))) for key, rows in batches.items()}
        if batches := {key: rows for key, rows in batches.items() if len(rows)}:
            yield batches
        if end <= self._last_line:
            raise self.bad_line(end, faults[end])

    def bad_line(self, line: int, fault: str) -> BadLine:
        return BadLine(f"{self.name}, {self.source.unit} {line}: {fault}", int(line))

    def _groups(self, cells: pd.DataFrame, faults: dict[int, str]) -> Iterator[tuple[ModelKey, pd.DataFrame]]:
        given = self.options.model_column
        if given is None:
            yield None, cells
            return
        try:
            keys = as_texts(cells[find_column(list(cells.columns), given, "--model-column")])
        except BadRequest as error:
            faults[cells.index[0]] = str(error)
            return
        for key, rows in cells.groupby(np.array([key.strip() for key in keys], object), sort=False):
            if key:
                yield str(key), rows
            else:
                faults[rows.index[0]] = f"column {given!r} is empty, so the row belongs to no model"

    def _selection(self, key: ModelKey, rows: pd.DataFrame, choose: Chooser) -> Selection:
        if key not in self._selections:
            self._selections[key] = choose(key, rows)
        selection = self._selections[key]
        new = set(rows.columns) - {*selection.columns, *selection.left_out} if self.source.sparse else ()
        for name in sorted(new):
            cells = rows[name].dropna().drop_duplicates().items()
            lines = (line for line, cell in cells if not self.source.notation.is_missing(str(cell)))
            if line := next(lines, None):
                selection.left_out[name] = "not a feature of the model"
                self._say(f"Left out from line {line} on: {name!r} (not a feature of the model).")
        return selection

    def _read_ahead(self, blocks: Iterator[Block]) -> Iterator[Block]:
        """Parse the next block while the caller waits for the daemon."""
        ready: Queue[Block | Exception | None] = Queue(1)

        def read() -> None:
            try:
                with self._naming_the_file():
                    for block in blocks:
                        ready.put(block)
                ready.put(None)
            except Exception as error:
                ready.put(error)

        # Not an executor, which at exit would wait for a pipe that stays silent.
        Thread(target=read, name="somstream-reader", daemon=True).start()
        while (item := ready.get()) is not None:
            if isinstance(item, Exception):
                raise item
            yield item

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except Error as error:
            if error.message.startswith(self.name):
                raise
            joint = ", " if error.message.startswith(("line ", "row ")) else ": "
            raise type(error)(f"{self.name}{joint}{error.message}") from None


def read_table(
    path: str | os.PathLike[str], options: ReadOptions, say: Callable[[str], None], max_rows: int
) -> FileRows:
    """A file's first rows, from the columns that `feed` would choose for a new model."""
    parts: list[FileRows] = []

    def choose(_: ModelKey, cells: pd.DataFrame) -> Selection:
        selection = table.select(ModelNeeds(), cells)
        for note in selection.notes():
            say(note)
        return selection

    with Input(path) as file:
        table = Table(file, options, say)
        for batches in table.batches(choose):
            parts += batches.values()
            if sum(map(len, parts)) >= max_rows:
                break
    if not parts:
        raise BadRequest(f"{table.name}: it has no rows of data")
    return FileRows.join(parts).part(0, max_rows)

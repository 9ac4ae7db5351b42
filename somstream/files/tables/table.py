"""A user's table in any format, read ahead in a thread and handed out in checked batches."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, cached_property
from itertools import chain, islice
from pathlib import Path
from queue import Empty, Queue
from threading import Thread
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd

from somstream.files.growing import GrowingInput
from somstream.files.tables.cells import as_texts
from somstream.files.tables.choice.flags import TableOptions
from somstream.files.tables.choice.selection import ModelNeeds, Selection, how_to_add, select
from somstream.files.tables.choice.survey import Survey
from somstream.files.tables.formats import open_source
from somstream.files.tables.rows import FileRows, RowReader
from somstream.files.tables.source import Block, ReadOptions, Source, find_column
from somstream.files.tables.tags import TagTable
from somstream.files.text import BLOCK_BYTES, Input
from somstream.protocol.errors import BadRequest

ModelKey = str | None
"""A cell of the column that names the model, or None if there is no such column."""
Chooser = Callable[[ModelKey, pd.DataFrame], Selection]

Item = TypeVar("Item")

MAX_ROWS_AT_ONCE = 65_536

_POLL_SECONDS = 0.2


class BadLine(BadRequest):
    """A line that cannot be read. All the rows above it have been handed out."""

    def __init__(self, message: str, line: int) -> None:
        super().__init__(message)
        self.line = line


class _Start(NamedTuple):
    source: Source
    first: Block | None
    tags: TagTable | None


class Table:
    """A file or pipe. It is read once, and only a few blocks of it are in memory at a time.

    Nothing is read until it is needed, and until then `options` may be replaced.
    """

    def __init__(self, file: Input, options: ReadOptions, say: Callable[[str], None]) -> None:
        self._file, self.name, self._say = file, file.name, say
        self._tell_once = cache(say)
        self.options = TableOptions(**vars(options))
        self.is_pipe = file.size is None
        self.skipped = 0
        """How many rows lay before `from_line`."""
        self._last_line = 0
        self._readers: dict[ModelKey, RowReader] = {}
        self._survey: Survey | None = None
        self._selections: dict[str, Selection] = {}

    @cached_property
    def _start(self) -> _Start:
        with self._file.named_in_errors():
            source = open_source(self._file, self.options)
            for note in source.notes:
                self._say(note)
            first = self._first_block(source)
            if not (self.options.tag and first):
                return _Start(source, first, None)
            tags = TagTable(source, first, self.options, not self.is_pipe, self._tell_once)
            self.options = tags.options
            return _Start(tags.source, self._first_block(tags.source), tags)

    def _first_block(self, source: Source) -> Block | None:
        for block in source.blocks:
            if len(block.cells) or block.faults:
                return block
            for note in block.notes:
                self._say(note)
        return None

    @property
    def source(self) -> Source:
        return self._start.source

    @property
    def progress(self) -> float | None:
        """The share that has been read, or None for a pipe."""
        if self.source.rows:
            return self._last_line / self.source.rows
        return self._file.position / self._file.size if self._file.size and not self._start.tags else None

    @property
    def has_unfinished_line(self) -> bool:
        """Whether a growing log's last line was left unread. It is known once the rest has been read."""
        return isinstance(self._file, GrowingInput) and self._file.has_unfinished_line

    @property
    def _is_one_block(self) -> bool:
        source, first, tags = self._start
        is_small = (self._file.size or BLOCK_BYTES) < BLOCK_BYTES and not (tags or self.options.only_new)
        return is_small and first is not None and source.rows in (None, len(first.cells))

    @property
    def tags(self) -> TagTable | None:
        return self._start.tags

    def is_at(self, path: str) -> bool:
        """Whether `path` is the file that is being read."""
        return self._file.path is not None and Path(path).exists() and self._file.path.samefile(path)

    def select(self, needs: ModelNeeds, rows: pd.DataFrame) -> Selection:
        """The columns for a model whose first rows these are."""
        source, first, tags = self._start
        assert first is not None
        whole = self._is_one_block or bool(self.options.only_new and 0 < (self._file.size or 0) < BLOCK_BYTES)
        if source.sparse and self.options.model_column:
            # Each device has its own keys. A null is a key that is there.
            kept = rows.notna().any() | rows.map(lambda cell: cell is None).any()
            rows = rows.loc[:, kept | rows.columns.isin(self.options.verbatim(list(rows.columns)))]
        if source.sparse or tags:
            return select(Survey(rows, source, self.options, whole and not tags), needs)
        self._survey = self._survey or Survey(first.cells, source, self.options, whole)
        if (key := repr(needs)) not in self._selections:  # The models of a fleet mostly need the same.
            self._selections[key] = select(self._survey, needs)
        selection = self._selections[key]
        return replace(selection, clock=selection.clock and self._survey.new_clock())

    def batches(
        self, choose: Chooser, max_rows: int = MAX_ROWS_AT_ONCE
    ) -> Iterator[dict[ModelKey, FileRows]]:
        """For each run of rows, a batch for each key in it. `choose` is asked once for each key."""
        runs = self._runs(choose, max_rows)
        yield from islice(runs, 1)
        # With one model, nothing is left to choose, so its batches too can be made while the caller waits.
        yield from runs if self.options.model_column else self._read_ahead(runs)

    def _runs(self, choose: Chooser, max_rows: int) -> Iterator[dict[ModelKey, FileRows]]:
        if (first := self._start.first) is None:
            raise BadRequest(f"{self.name}: it has no rows of data")
        start = self.options.from_line
        is_all = self._is_one_block and len(first.cells) <= max_rows
        for block in self._read_ahead(chain([first], self.source.blocks)):
            for note in block.notes:
                self._say(note)
            self.skipped += int(block.cells.index.searchsorted(start))
            bad = min((line for line in block.faults if line >= start), default=None)
            cells = block.cells.loc[start:bad]
            for row in range(0, len(cells), max_rows):
                faults = {} if bad is None else {bad: block.faults[bad]}
                yield from self._until_fault(cells.iloc[row : row + max_rows], choose, faults, is_all)
            if bad is not None:
                raise self.bad_line(bad, block.faults[bad])

    def _until_fault(
        self, cells: pd.DataFrame, choose: Chooser, faults: dict[int, str], is_all: bool
    ) -> Iterator[dict[ModelKey, FileRows]]:
        """The batches of the rows above the first fault, and then that fault."""
        batches = {}
        for key, group in self._groups(cells, faults):
            try:
                reader = self._reader(key, group, choose)
            except BadRequest as error:
                if key is None:
                    raise BadRequest(f"{self.name}: {error}") from None
                faults[group.index[0]] = str(error)
                break
            batches[key], found = reader.read(group, is_all)
            faults |= found | faults  # In place, as `_groups` adds to it too.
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

    def _reader(self, key: ModelKey, rows: pd.DataFrame, choose: Chooser) -> RowReader:
        if key not in self._readers:
            self._readers[key] = RowReader(
                choose(key, rows), self.source.notation, self.options, self._tell_once
            )
        selection = self._readers[key].selection
        may_grow = self.source.sparse or self.options.tag
        new = set(rows.columns) - {*selection.columns, *selection.left_out} if may_grow else ()
        for name in sorted(new):
            cells = rows[name].dropna().drop_duplicates().items()
            lines = (line for line, cell in cells if not self.source.notation.is_missing(str(cell)))
            if line := next(lines, None):
                selection.left_out[name] = reason = "not a feature of the model"
                self._say(how_to_add([name]))
                self._say(f"Left out from {self.source.unit} {line} on: {name!r} ({reason}).")
        return self._readers[key]

    def _read_ahead(self, items: Iterator[Item]) -> Iterator[Item]:
        """Make the next item while the caller waits for the daemon."""
        ready: Queue[Item | Exception | None] = Queue(1)

        def read() -> None:
            try:
                with self._file.named_in_errors():
                    for item in items:
                        ready.put(item)
                ready.put(None)
            except Exception as error:
                ready.put(error)

        # Not an executor, which at exit would wait for a pipe that stays silent.
        Thread(target=read, name="somstream-reader", daemon=True).start()
        while True:
            try:
                item = ready.get(timeout=_POLL_SECONDS)  # On Windows, Ctrl-C cannot end a wait with no limit.
            except Empty:
                continue
            if item is None:
                return
            if isinstance(item, Exception):
                raise item
            yield item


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
        table.options = replace(table.options, wait_for_rows=table.is_pipe)
        for batches in table.batches(choose):
            parts += batches.values()
            if sum(map(len, parts)) >= max_rows:
                break
    if not parts:
        raise BadRequest(f"{table.name}: it has no rows of data")
    return FileRows.join(parts).part(0, max_rows)

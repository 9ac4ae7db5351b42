"""`feed --only-new`: the rows of a growing log that each model has not learned yet."""

import time

import numpy as np

from somstream.cli.printing import tell
from somstream.cli.router import Target
from somstream.files.columns.time_formats import DAY
from somstream.files.tables.rows import FileRows
from somstream.files.tables.table import Table
from somstream.protocol.errors import BadRequest
from somstream.protocol.times import NewRows, TimeMark


class OnlyNew:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._known: dict[Target, NewRows] = {}
        self._latest: dict[Target, float] = {}
        self.skipped = 0

    def among(self, run: dict[Target, FileRows]) -> dict[Target, FileRows]:
        """None of a run that goes back in time is let through: one late row would hide all earlier ones."""
        new = {}
        for target, rows in run.items():
            self._require_order(target, rows)
            if target not in self._known:
                self._known[target] = NewRows(self._mark(target))
            places = self._known[target].among(rows.batch.samples, rows.batch.times)
            self.skipped += len(rows) - len(places)
            if len(places):
                new[target] = rows if len(places) == len(rows) else rows.take(places)
        return new

    def _mark(self, target: Target) -> TimeMark:
        mark = target.model.mark() if target.seen else TimeMark()
        if target.seen and mark.time is None:
            tell(f"{target.model.name} has learned no rows with a time, so all of these count as new.")
        return mark

    def _require_order(self, target: Target, rows: FileRows) -> None:
        table, times = self._table, rows.batch.times
        if times is None:
            raise BadRequest(f"{table.name}: --only-new needs each row's date and time; see --time")
        for row in np.flatnonzero(np.diff(times, prepend=self._latest.get(target, times[0])) < 0)[:1]:
            raise BadRequest(
                f"{table.name}, {table.source.unit} {rows.lines[row]}: its time runs backwards, so "
                "--only-new cannot tell which rows are new; sort the file, or if the clocks went back, give "
                f"--timezone. If that one time is wrong, give --from-line {rows.lines[row] + 1}"
            )
        for row in np.flatnonzero(times > time.time() + DAY)[:1]:
            raise BadRequest(
                f"{table.name}, {table.source.unit} {rows.lines[row]}: its time, "
                f"{np.datetime64(int(times[row]), 's')}, is over a day ahead, so --only-new would learn it "
                "every time; see --time and --time-format"
            )
        self._latest[target] = times[-1]

"""`feed --only-new`: the rows of a growing log that each model has not learned yet."""

import time
from typing import Any

import numpy as np
import pandas as pd

from somstream.cli.printing import tell
from somstream.cli.router import ModelState, Target
from somstream.client import RemoteModel
from somstream.files.columns.time_formats import DAY
from somstream.files.tables.choice.selection import ModelNeeds
from somstream.files.tables.rows import FileRows
from somstream.files.tables.source import same_names
from somstream.files.tables.table import Table
from somstream.protocol.errors import BadRequest, Forbidden
from somstream.protocol.samples import listed
from somstream.protocol.times import NewRows, TimeMark


class OnlyNew:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._known: dict[Target, NewRows] = {}
        self._latest: dict[Target, float] = {}
        self.skipped = 0

    def add_tags(self, model: RemoteModel, state: ModelState, cells: pd.DataFrame) -> bool:
        """Give a model the tags that began after its last row, as one feed of the whole log would have.

        An older tag that it lacks was left out on purpose. Returns whether the model has changed.
        """
        tags, features = self._table.tags, state.options.get("features")
        if not (tags and features) or self._table.options.columns or (latest := model.mark().time) is None:
            return False
        known = same_names(list(cells.columns), features).values()
        if not (late := [name for name in tags.tags_from(latest, cells) if name not in known]):
            return False
        selection = self._table.select(ModelNeeds(), cells)
        if not (new := [name for name in late if name in selection.columns]):
            return False
        types: dict[str, Any] = {name: kind for name, kind in selection.types.items() if name in new}
        try:
            model.configure(features=new, types=(state.options.get("types") or {}) | types)
        except (BadRequest, Forbidden) as error:
            tell(f"{model.name} goes on without the new tag {listed(new)}: {error}.")
            return False
        tell(f"New in {model.name}: {listed(new)}.")
        return True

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

"""The way from a table's rows to models: one model, or one for each value of a column."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from somstream.cli.printing import tell
from somstream.client import Client, RemoteModel
from somstream.files.tables.rows import FileRows
from somstream.files.tables.selection import ModelNeeds, Selection
from somstream.files.tables.signals import EpisodeCutter
from somstream.files.tables.table import MAX_ROWS_AT_ONCE, ModelKey, Table
from somstream.protocol.errors import BadRequest


@dataclass(eq=False)
class Target:
    """A model that rows go to, with its cutter if it takes a signal."""

    model: RemoteModel
    kind: str
    options: dict[str, Any]
    cutter: EpisodeCutter | None
    version: str | None = None
    """The version that answered its first rows, and so must answer the rest."""
    first_line: int = 0
    """That of the first row that it was given, once there is one."""


class Router:
    """Sorts a table's rows by model, and cuts them into episodes for a model that takes a signal."""

    def __init__(self, client: Client, name: str, table: Table) -> None:
        self._client, self._table = client, table
        self._name = name if table.options.model_column is None or "{}" in name else name + ".{}"
        self._notes_told: set[str] = set()
        self.targets: dict[ModelKey, Target] = {}

    def batches(self, max_rows: int = MAX_ROWS_AT_ONCE) -> Iterator[dict[Target, FileRows]]:
        """For each run of rows, the samples or episodes that it holds for each model."""
        any_given = False
        for batches in self._table.batches(self._add_target, max_rows):
            ready = {}
            for key, all_rows in batches.items():
                target = self.targets[key]
                if not (rows := self._wanted(target, all_rows)):
                    continue
                target.first_line = target.first_line or int(rows.lines[0])
                if cut := target.cutter.cut(rows) if target.cutter else rows:
                    ready[target] = cut
            if ready:
                any_given = True
                yield ready
        if not any_given:
            spans = [target.cutter.span for target in self.targets.values() if target.cutter]
            if spans:
                raise BadRequest(f"{self._table.name}: it is shorter than one episode, {spans[0]} samples")
            raise BadRequest(f"{self._table.name}: it has no rows after --from-line")

    def _wanted(self, target: Target, rows: FileRows) -> FileRows:
        """Those of a model's rows that it is to get."""
        return rows

    def _describe(self, model: RemoteModel, cells: pd.DataFrame) -> tuple[str, dict[str, Any]]:
        """The kind and options of a model. `feed` chooses those of a new one from `cells`, its first rows."""
        description = model.describe()
        return description.kind, description.options

    def _add_target(self, key: ModelKey, cells: pd.DataFrame) -> Selection:
        model = self._client.model(self._name if key is None else self._name.replace("{}", key))
        kind, options = self._describe(model, cells)
        rate, needed = self._table.source.sample_rate, options.get("sample_rate")
        if rate and needed and rate != needed:
            raise BadRequest(f"its sample rate is {rate} Hz, but the model's is {needed:g} Hz; resample it")
        selection = self._table.select(ModelNeeds.of(kind, options), cells)
        for note in selection.notes():
            if note not in self._notes_told:  # The models of one file mostly have the same columns.
                self._notes_told.add(note)
                tell(note if key is None else f"{model.name}: {note}")
        cutter = None
        if selection.needs.signal:
            start = self._table.skipped if key is None else 0
            cutter = EpisodeCutter(options["window"], options["hop"], options["episode"], start)
        self.targets[key] = Target(model, kind, options, cutter)
        return selection

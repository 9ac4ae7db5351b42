"""The way from a table's rows to models: one model, or one for each value of a column."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from somstream.cli.printing import tell
from somstream.client import Client, RemoteModel
from somstream.files.batches import Batch
from somstream.files.selection import Selection, Wanted
from somstream.files.signals import Cutter
from somstream.files.table import MOST_ROWS, Key, Table
from somstream.protocol.errors import BadRequest

Planner = Callable[[RemoteModel, pd.DataFrame], tuple[str, dict[str, Any]]]
"""Gives the kind and options of a model, which may not exist yet, and whose first rows these are."""


@dataclass(eq=False)
class Route:
    model: RemoteModel
    kind: str
    options: dict[str, Any]
    selection: Selection
    cutter: Cutter | None


class Router:
    def __init__(self, client: Client, name: str, table: Table, plan: Planner) -> None:
        self._client, self._table, self._plan = client, table, plan
        self._name = name if table.options.model_column is None or "{}" in name else name + ".{}"
        self._said: set[str] = set()
        self.routes: dict[Key, Route] = {}

    def batches(self, most_rows: int = MOST_ROWS) -> Iterator[dict[Route, Batch]]:
        """For each run of rows, the samples or episodes that it holds for each model."""
        any_given = False
        for batches in self._table.batches(self._open, most_rows):
            ready = {}
            for key, batch in batches.items():
                route = self.routes[key]
                if cut := route.cutter.cut(batch) if route.cutter else batch:
                    ready[route] = cut
            if ready:
                any_given = True
                yield ready
        if not any_given:
            spans = [route.cutter.span for route in self.routes.values() if route.cutter]
            lack = (
                f"is shorter than one episode, {spans[0]} samples"
                if spans
                else "has no rows after --from-line"
            )
            raise BadRequest(f"{self._table.name}: it {lack}")

    def _open(self, key: Key, rows: pd.DataFrame) -> Selection:
        model = self._client.model(self._name if key is None else self._name.replace("{}", key))
        kind, options = self._plan(model, rows)
        rate, needed = self._table.source.sample_rate, options.get("sample_rate")
        if rate and needed and rate != needed:
            raise BadRequest(f"its sample rate is {rate} Hz, but the model's is {needed:g} Hz; resample it")
        selection = self._table.select(Wanted.of(kind, options), rows)
        for note in selection.notes():
            if note not in self._said:  # A fleet's models mostly have the same columns.
                self._said.add(note)
                tell(note if key is None else f"{model.name}: {note}")
        cutter = None
        if selection.wanted.signal:
            start = self._table.skipped if key is None else 0
            cutter = Cutter(options["window"], options["hop"], options["episode"], start)
        self.routes[key] = Route(model, kind, options, selection, cutter)
        return selection

"""One run of feed, which always knows how much was learned and where to go on."""

from typing import Any

import click
import numpy as np
import pandas as pd

from somstream.cli.printing import tell
from somstream.cli.progress import counted, showing_progress
from somstream.cli.routes import Route, Router
from somstream.client import Client, RemoteModel
from somstream.files.batches import Batch
from somstream.files.selection import Wanted
from somstream.files.table import BadLine, Table
from somstream.protocol.errors import BadRequest, Error, OutcomeUnknown, UnknownModel
from somstream.protocol.options import options_to_wire, parse_options
from somstream.protocol.samples import listed
from somstream.protocol.signal import default_cut

_INTERRUPTED = 130


class Feeding:
    def __init__(
        self, client: Client, name: str, table: Table, kind: str | None, options: dict[str, Any]
    ) -> None:
        self._client, self._table, self._kind, self._options = client, table, kind, options
        self._router = Router(client, name, table, self._plan)
        self._to_create: dict[str, dict[str, Any]] = {}
        self._learned: dict[Route, int] = {}
        self._empty = 0
        self._next_line = table.options.from_line
        """Every row above this has been learned."""
        self._ahead: list[str] = []
        """The models that have also learned their rows of the run that starts there."""
        self._in_flight = 0

    def run(self) -> None:
        try:
            with showing_progress() as report:
                for batches in self._router.batches():
                    for route, batch in batches.items():
                        self._learn(route, batch)
                        self._ahead.append(route.model.name)
                    self._next_line, self._ahead = max(_line_after(*pair) for pair in batches.items()), []
                    report(f"Learned {self._amount()}", self._table.progress)
        except KeyboardInterrupt:
            # The usual way to end an endless pipe, so what was learned is published.
            tell(f"Interrupted. {self._way_on(None)}")
            self._publish()
            raise click.exceptions.Exit(_INTERRUPTED) from None
        except (Error, OSError) as error:
            raise click.ClickException(f"{str(error).rstrip('.')}. {self._way_on(error)}") from None
        if not any(self._learned.values()):
            raise BadRequest(f"{self._table.name}: every value is missing, so nothing was learned")
        self._publish()

    def _plan(self, model: RemoteModel, rows: pd.DataFrame) -> tuple[str, dict[str, Any]]:
        try:
            description = model.describe()
        except UnknownModel:
            kind, options = self._plan_new(rows)
            self._to_create[model.name] = options
            return kind, options_to_wire(parse_options(kind, options))
        if self._kind or self._options:  # It changes nothing, and refuses any that differ.
            self._client.create(model.name, self._kind or description.kind, **self._options)
        return description.kind, description.options

    def _plan_new(self, rows: pd.DataFrame) -> tuple[str, dict[str, Any]]:
        rate, options = self._table.source.sample_rate, self._options
        kind = self._kind or ("assom" if rate else "som")
        if kind == "assom" and (
            rate or "window" in options or len(self._table.select(Wanted(), rows).columns) == 1
        ):
            given: Any = parse_options(kind, options)
            options = {**default_cut(given.window or given.dim), "sample_rate": rate, **options}
        return kind, options

    def _learn(self, route: Route, batch: Batch) -> None:
        if route.kind == "lvq" and batch.labels is None:
            raise BadRequest("an lvq learns from labels; give --label COLUMN")
        if (options := self._to_create.pop(route.model.name, None)) is not None:
            self._client.create(route.model.name, route.kind, **options)
        self._in_flight = len(batch)
        try:
            route.model.learn(y=batch.labels, **batch.arguments)
        except Error as error:
            done = error.details.get("learned", 0)
            self._in_flight = len(batch) - done if isinstance(error, OutcomeUnknown) else 0
            if done:
                self._count(route, batch[:done])
                if len(self._router.routes) == 1:
                    self._next_line = int(batch.lines[done])
                else:
                    self._ahead.append(f"{route.model.name} above line {batch.lines[done]}")
            raise
        self._in_flight = 0
        self._count(route, batch)

    def _count(self, route: Route, batch: Batch) -> None:
        values = batch.values
        empty = 0 if route.cutter else int(np.isnan(values[np.isnan(values[:, 0])]).all(1).sum())
        self._learned[route] = self._learned.get(route, 0) + len(batch) - empty
        self._empty += empty

    def _amount(self) -> str:
        return _counted_for(next(iter(self._learned), None), sum(self._learned.values()))

    def _way_on(self, error: Exception | None) -> str:
        """How much was learned, and how to go on without repeating it."""
        if not (self._learned or self._in_flight):
            return "Nothing was learned."
        learned, unit = f"Learned {self._amount()}", self._table.source.unit
        if self._in_flight:
            return (
                f"{learned}, and perhaps some of the next {self._in_flight:,}, from {unit} "
                f"{max(self._next_line, 1)}; `somstream describe` tells, and --from-line goes on."
            )
        if isinstance(error, BadLine):
            # A signal's last samples wait for the rest of their episode.
            line = self._next_line if any(route.cutter for route in self._learned) else error.line
            return (
                f"{learned}. To go on, run again with --from-line {line} once that is put right, "
                f"or with --from-line {error.line + 1} to leave it out."
            )
        ahead = f" That repeats some rows for {listed(self._ahead)}." if self._ahead else ""
        return f"{learned}. To go on, run again with --from-line {self._next_line}.{ahead}"

    def _publish(self) -> None:
        if self._empty:
            tell(f"Not learned: {counted(self._empty, 'row')} in which every value is missing.")
        for route, count in self._learned.items():
            if count:
                version = route.model.publish()
                tell(f"{route.model.name} learned {_counted_for(route, count)}; published {version}.")


def _counted_for(route: Route | None, count: int) -> str:
    return counted(count, "episode" if route and route.cutter else "row")


def _line_after(route: Route, batch: Batch) -> int:
    return route.cutter.next_line if route.cutter else int(batch.lines[-1]) + 1

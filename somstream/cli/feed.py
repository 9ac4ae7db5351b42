"""The feed command, which always knows how much was learned and at which line to resume."""

from collections import Counter
from typing import Any

import click
import numpy as np
import pandas as pd

from somstream.cli.options import model_command, with_settings
from somstream.cli.printing import counted, showing_progress, tell
from somstream.cli.reading import with_table
from somstream.cli.router import Router, Target
from somstream.client import Client, RemoteModel
from somstream.files.tables.rows import FileRows
from somstream.files.tables.selection import ModelNeeds
from somstream.files.tables.table import BadLine, Table
from somstream.protocol.errors import BadRequest, Error, OutcomeUnknown, UnknownModel
from somstream.protocol.options import KINDS, options_to_wire, parse_options
from somstream.protocol.samples import listed
from somstream.protocol.signal import default_cut

_EXIT_INTERRUPTED = 130


@model_command
@click.option(
    "--kind", type=click.Choice(list(KINDS)), help="For a new model.  [default: som, or assom for a WAV file]"
)
@with_settings
@with_table
def feed(client: Client, model: str, table: Table, kind: str | None, options: dict[str, Any]) -> None:
    """Teach a model the rows of a file, and publish a version.

    The model is created if need be. FILE is CSV or the like, JSON Lines, Parquet, .npy, SOM_PAK data
    or WAV; - is standard input, which is learned as it arrives.
    """
    _Feed(client, model, table, kind, options).run()


class _Feed(Router):
    """A router that creates the models it lacks, and teaches each its rows."""

    def __init__(
        self, client: Client, name: str, table: Table, kind: str | None, options: dict[str, Any]
    ) -> None:
        super().__init__(client, name, table)
        self._kind, self._options = kind, options
        self._to_create: dict[str, dict[str, Any]] = {}
        self._learned: Counter[Target] = Counter()
        self._empty_rows = 0
        self._next_line = table.options.from_line
        """Every row above this has been learned."""
        self._models_ahead: list[str] = []
        """The models that have also learned their rows of the run that starts there."""
        self._in_flight = 0
        """How many rows were sent and not acknowledged, and so may have been learned."""

    def run(self) -> None:
        try:
            with showing_progress() as report:
                for batches in self.batches():
                    for target, rows in batches.items():
                        self._learn(target, rows)
                        self._models_ahead.append(target.model.name)
                    self._next_line = max(_line_after(*pair) for pair in batches.items())
                    self._models_ahead = []
                    report(f"Learned {self._amount()}", self._table.progress)
        except KeyboardInterrupt:
            # The usual way to end an endless pipe, so what was learned is published.
            tell(f"Interrupted. {self._how_to_resume(None)}")
            self._publish()
            raise click.exceptions.Exit(_EXIT_INTERRUPTED) from None
        except (Error, OSError) as error:
            raise click.ClickException(f"{str(error).rstrip('.')}. {self._how_to_resume(error)}") from None
        if not any(self._learned.values()):
            raise BadRequest(f"{self._table.name}: every value is missing, so nothing was learned")
        self._publish()

    def _describe(self, model: RemoteModel, cells: pd.DataFrame) -> tuple[str, dict[str, Any]]:
        """A new model is created only with its first good rows, so that a mistake leaves none behind."""
        try:
            description = model.describe()
        except UnknownModel:
            kind, options = self._choose_for_new(cells)
            self._to_create[model.name] = options
            return kind, options_to_wire(parse_options(kind, options))
        if self._kind or self._options:  # It changes nothing, and refuses any that differ.
            self._client.create(model.name, self._kind or description.kind, **self._options)
        return description.kind, description.options

    def _choose_for_new(self, cells: pd.DataFrame) -> tuple[str, dict[str, Any]]:
        rate, options = self._table.source.sample_rate, self._options
        kind = self._kind or ("assom" if rate else "som")
        if kind == "assom" and (
            rate or "window" in options or len(self._table.select(ModelNeeds(), cells).columns) == 1
        ):
            given: Any = parse_options(kind, options)
            options = {**default_cut(given.window or given.dim), "sample_rate": rate, **options}
        return kind, options

    def _learn(self, target: Target, rows: FileRows) -> None:
        if target.kind == "lvq" and rows.batch.labels is None:
            raise BadRequest("an lvq learns from labels; give --label COLUMN")
        if (options := self._to_create.pop(target.model.name, None)) is not None:
            self._client.create(target.model.name, target.kind, **options)
        self._in_flight = len(rows)
        try:
            target.model.learn(y=rows.batch.labels, **rows.arguments)
        except Error as error:
            done = error.details.get("learned", 0)
            self._in_flight = len(rows) - done if isinstance(error, OutcomeUnknown) else 0
            if done:
                self._count(target, rows.part(0, done))
                if len(self.targets) == 1:
                    self._next_line = int(rows.lines[done])
                else:
                    self._models_ahead.append(f"{target.model.name} above line {rows.lines[done]}")
            raise
        self._in_flight = 0
        self._count(target, rows)

    def _count(self, target: Target, rows: FileRows) -> None:
        values = rows.batch.samples.values
        empty = 0 if target.cutter else int(np.isnan(values[np.isnan(values[:, 0])]).all(1).sum())
        self._learned[target] += len(rows) - empty
        self._empty_rows += empty

    def _amount(self) -> str:
        return _counted_for(next(iter(self._learned), None), self._learned.total())

    def _how_to_resume(self, error: Exception | None) -> str:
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
            line = self._next_line if any(target.cutter for target in self._learned) else error.line
            return (
                f"{learned}. To go on, run again with --from-line {line} once that is put right, "
                f"or with --from-line {error.line + 1} to leave it out."
            )
        ahead = f" That repeats some rows for {listed(self._models_ahead)}." if self._models_ahead else ""
        return f"{learned}. To go on, run again with --from-line {self._next_line}.{ahead}"

    def _publish(self) -> None:
        if self._empty_rows:
            tell(f"Not learned: {counted(self._empty_rows, 'row')} in which every value is missing.")
        for target, count in self._learned.items():
            if count:
                version = target.model.publish()
                tell(f"{target.model.name} learned {_counted_for(target, count)}; published {version}.")


def _counted_for(target: Target | None, count: int) -> str:
    return counted(count, "episode" if target and target.cutter else "row")


def _line_after(target: Target, rows: FileRows) -> int:
    return target.cutter.next_line if target.cutter else int(rows.lines[-1]) + 1

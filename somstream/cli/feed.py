"""The feed command, which always knows how much was learned and at which line to resume."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import click
import numpy as np
import pandas as pd

from somstream.cli.options import model_command, with_settings
from somstream.cli.pace import Pace
from somstream.cli.printing import counted, showing_progress, tell
from somstream.cli.reading import with_table
from somstream.cli.router import Router, Target
from somstream.cli.stopping import Stop, Stopped, with_stop
from somstream.client import Client, RemoteModel
from somstream.files.tables.rows import FileRows
from somstream.files.tables.selection import ModelNeeds
from somstream.files.tables.table import BadLine, Table
from somstream.protocol.errors import BadRequest, Error, OutcomeUnknown, UnknownModel
from somstream.protocol.options import KINDS, options_to_wire, parse_options
from somstream.protocol.signal import default_cut


def _read_starts(ctx: click.Context, param: click.Parameter, pairs: tuple[str, ...]) -> dict[str, int]:
    try:
        return {name: int(line) for name, line in (pair.split("=") for pair in pairs)}
    except ValueError:
        raise click.BadParameter("give MODEL=LINE, such as pump.7=1200") from None


@model_command
@click.option(
    "--kind", type=click.Choice(list(KINDS)), help="For a new model.  [default: som, or assom for a WAV file]"
)
@click.option(
    "--model-from",
    "starts",
    metavar="MODEL=N",
    multiple=True,
    callback=_read_starts,
    help="With --model-column: start this model at line N, not at --from-line. May be repeated.",
)
@with_settings
@with_stop
@with_table
def feed(client: Client, model: str, table: Table, **arguments: Any) -> None:
    """Teach a model the rows of a file, and publish a version.

    The model is created if need be. FILE is CSV or the like, JSON Lines, Parquet, .npy, SOM_PAK data
    or WAV; - is standard input, which is learned as it arrives.

    At Ctrl-C or SIGTERM it waits for the rows that it has sent, publishes, and says where to go on.
    """
    _Feed(client, model, table, **arguments).run()


class _Feed(Router):
    """A router that creates the models it lacks, and teaches each its rows."""

    def __init__(
        self,
        client: Client,
        name: str,
        table: Table,
        kind: str | None,
        options: dict[str, Any],
        starts: dict[str, int],
        stop: Stop,
    ) -> None:
        super().__init__(client, name, table)
        self._kind, self._options, self._stop = kind, options, stop
        self._to_create: dict[str, dict[str, Any]] = {}
        self._learned: Counter[Target] = Counter()
        self._empty_rows = 0
        self._pace = Pace()
        self._from_line, self._starts = table.options.from_line, starts
        table.options = replace(table.options, from_line=min([self._from_line, *starts.values()]))
        self._next_line = self._from_line
        """Where another run would go on."""
        self._own_next_lines: dict[Target, int] = {}
        """The same for each model. It differs if a step failed halfway, or if the model takes a signal."""
        self._in_flight = 0
        """How many rows were sent and not acknowledged, and so may have been learned."""

    def run(self) -> None:
        try:
            with showing_progress() as report:
                for run in self._runs():
                    self._learn_run(run)
                    report(f"Learned {self._amount()}", self._table.progress)
        except Stopped:
            # The usual way to end an endless pipe, so what was learned is published.
            try:
                tell(f"Interrupted. {self._how_to_resume(None)}")
            finally:  # Ctrl-C may also have ended the program that reads these messages.
                self._publish()
            raise click.exceptions.Exit(self._stop.status) from None
        except (Error, OSError) as error:
            raise click.ClickException(f"{str(error).rstrip('.')}. {self._how_to_resume(error)}") from None
        if not any(self._learned.values()):
            raise BadRequest(f"{self._table.name}: every value is missing, so nothing was learned")
        self._publish()

    def _runs(self) -> Iterator[dict[Target, FileRows]]:
        runs = self.batches()
        while True:
            with self._stop.at_once():
                run = next(runs, None)
            if run is None:
                return
            yield run

    def _wanted(self, target: Target, rows: FileRows) -> FileRows:
        start = self._starts.get(target.model.name, self._from_line)
        return rows if start <= rows.lines[0] else rows.part(int(rows.lines.searchsorted(start)), len(rows))

    def _learn_run(self, run: dict[Target, FileRows]) -> None:
        """In short steps, each of which takes all models to the same line."""
        for target in self.targets.values():
            if target.cutter and target.first_line:
                self._own_next_lines.setdefault(target, target.first_line)
        ends = {target: _line_after(target, rows) for target, rows in run.items()}
        left = dict(run)
        while left:
            self._next_line = min(int(rows.lines[0]) for rows in left.values())
            self._stop.check()
            counts = self._pace.next_step(left)
            for target, count in counts.items():
                rows = left.pop(target)
                self._learn(target, rows.part(0, count), len(counts))
                if count < len(rows):
                    left[target] = rows.part(count, len(rows))
                    self._own_next_lines[target] = _line_between(target, rows, count)
                else:
                    self._own_next_lines[target] = ends[target]
        # A signal's last samples wait for the rest of their episode.
        waiting = [ends[target] for target in counts if target.cutter]
        self._next_line = min(waiting) if waiting else max(ends.values())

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

    def _learn(self, target: Target, rows: FileRows, models_in_step: int) -> None:
        if target.kind == "lvq" and rows.batch.labels is None:
            raise BadRequest("an lvq learns from labels; give --label COLUMN")
        if (options := self._to_create.pop(target.model.name, None)) is not None:
            with self._stop.if_pressed():
                self._client.create(target.model.name, target.kind, **options)
        started = time.perf_counter()
        try:
            with self._stop.if_pressed():
                self._in_flight = len(rows)
                target.model.learn(y=rows.batch.labels, **rows.arguments)
        except Error as error:
            done = error.details.get("learned", 0)
            self._in_flight = len(rows) - done if isinstance(error, OutcomeUnknown) else 0
            if done:
                self._count(target, rows.part(0, done))
                self._own_next_lines[target] = _line_between(target, rows, done)
                if len(self.targets) == 1:
                    self._next_line = int(rows.lines[done])
            raise
        self._in_flight = 0
        self._pace.note(target, len(rows), time.perf_counter() - started, models_in_step)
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
        learned = f"Learned {self._amount()}"
        if self._in_flight:
            return (
                f"{learned}, and the daemon may have learned, or may yet learn, some of the next "
                f"{self._in_flight:,}. Running again with {self._flags(self._next_line)} loses none, but may "
                "repeat those."
            )
        if isinstance(error, BadLine):
            # A signal's last samples wait for the rest of their episode.
            line = self._next_line if any(target.cutter for target in self._learned) else error.line
            return (
                f"{learned}. To go on, run again with {self._flags(line)} once that is put right, "
                f"or with {self._flags(error.line + 1, going_back=False)} to leave it out."
            )
        return f"{learned}. To go on, run again with {self._flags(self._next_line)}."

    def _flags(self, line: int, going_back: bool = True) -> str:
        """--from-line, and --model-from for each model for which that line would repeat or skip rows."""
        line = max(line, self._from_line)  # Models that have had no rows yet still start there.
        starts = dict(self._starts)
        for target, own in self._own_next_lines.items():
            # Any model but a signal's has had all of its rows above where the reading stands.
            starts[target.model.name] = own if target.cutter else max(own, min(self._next_line, line))
        signals = {target.model.name for target in self.targets.values() if target.cutter}
        flags = [f"--from-line {line}"]
        for name, own in starts.items():
            is_behind = own < line and going_back and (name in signals or self._next_line < self._from_line)
            if own > line or is_behind:
                flags.append(f"--model-from {name}={own}")
        return " ".join(flags)

    def _publish(self) -> None:
        news = []
        if self._empty_rows:
            news.append(f"Not learned: {counted(self._empty_rows, 'row')} in which every value is missing.")
        try:
            with self._stop.if_pressed():
                for target, count in (+self._learned).items():
                    version = target.model.publish()
                    news.append(
                        f"{target.model.name} learned {_counted_for(target, count)}; published {version}."
                    )
        except Stopped:
            news.append("Stopped before all was published; `somstream publish` does that.")
            raise click.exceptions.Exit(self._stop.status) from None
        finally:
            for line in news:
                tell(line)


def _counted_for(target: Target | None, count: int) -> str:
    return counted(count, "episode" if target and target.cutter else "row")


def _line_between(target: Target, rows: FileRows, count: int) -> int:
    """Where a model goes on once it has learned the first `count` of `rows`."""
    return int(rows.lines[count] if target.cutter else rows.lines[count - 1] + 1)


def _line_after(target: Target, rows: FileRows) -> int:
    return target.cutter.next_line if target.cutter else int(rows.lines[-1]) + 1

"""The feed command, which always knows how much was learned and at which line to resume."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import click
import numpy as np
import pandas as pd

from somstream.cli.only_new import OnlyNew
from somstream.cli.options import model_command, with_settings
from somstream.cli.pace import Pace
from somstream.cli.printing import NO_NOVELTY, SAMPLES_FOR_NOVELTY, showing_progress, tell
from somstream.cli.reading import with_placeholders, with_table
from somstream.cli.router import ModelState, Router, Target
from somstream.cli.stopping import Stop, Stopped, with_stop
from somstream.client import Client, RemoteModel
from somstream.files.tables.choice.selection import ModelNeeds, Selection
from somstream.files.tables.rows import FileRows
from somstream.files.tables.signals import signal_options
from somstream.files.tables.table import BadLine, Table
from somstream.protocol.errors import BadRequest, Error, Forbidden, OutcomeUnknown, UnknownModel
from somstream.protocol.options import KINDS, options_to_wire, parse_options
from somstream.protocol.wording import counted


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
@click.option("--only-new", is_flag=True, help="Pass over the rows that were learned before, by their time.")
@with_placeholders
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
        super().__init__(client, name, table, timed=True)
        self._kind, self._options, self._stop = kind, options, stop
        self._to_create: dict[str, dict[str, Any]] = {}
        self._learned: Counter[Target] = Counter()
        self._empty_rows = 0
        self._pace = Pace()
        self._only_new = OnlyNew(table) if table.options.only_new else None
        self._from_line, self._starts = table.options.from_line, starts
        table.options = replace(
            table.options, from_line=min([self._from_line, *starts.values()]), learning=True
        )
        table.options = replace(table.options, wait_for_rows=table.is_pipe and self._is_new())
        self._next_line = self._from_line
        """Where another run would go on."""
        self._own_next_lines: dict[Target, int] = {}
        """The same for each model. It differs if a step failed halfway, or if the model takes a signal."""
        self._in_flight = 0
        """How many rows were sent and not acknowledged, and so may have been learned."""

    def _is_new(self) -> bool:
        """Whether the columns are still to be chosen."""
        if self._options.get("features"):
            return False
        if self._table.options.model_column:
            return not self._existing()
        try:
            return not self._client.model(self._name).describe().options.get("dim")
        except UnknownModel:
            return True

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
        if self._table.has_unfinished_line:
            tell("The last line has no line end, so it is left for the next run.")
        if self._only_new and self._only_new.skipped:
            tell(f"Passed over as learned before: {counted(self._only_new.skipped, 'row')}.")
            if not self._learned:
                tell("Nothing is new.")
        elif not any(self._learned.values()):
            raise BadRequest(f"{self._table.name}: every value is missing, so nothing was learned")
        self._publish()

    def _runs(self) -> Iterator[dict[Target, FileRows]]:
        runs = self.batches()
        while True:
            with self._stop.at_once():
                run = next(runs, None)
            if run is None:
                return
            if run := self._only_new.among(run) if self._only_new else run:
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

    def _describe(self, model: RemoteModel, cells: pd.DataFrame) -> ModelState:
        """A new model is created only with its first good rows, so that a mistake leaves none behind."""
        try:
            state = super()._describe(model, cells)
        except UnknownModel:
            rate = self._table.source.sample_rate
            kind = self._kind or ("assom" if rate else "som")
            one_column = kind == "assom" and len(self._table.select(ModelNeeds(), cells).columns) == 1
            options = self._to_create[model.name] = signal_options(kind, self._options, rate, one_column)
            return ModelState(kind, options_to_wire(parse_options(kind, options)), is_new=True)
        if self._kind or self._options:  # It changes nothing, and refuses any that differ.
            self._client.create(model.name, self._kind or state.kind, **self._options)
        if (
            self._only_new
            and not self._options.get("features")
            and self._only_new.add_tags(model, state, cells)
        ):
            return super()._describe(model, cells)
        return state

    def _check(self, selection: Selection, state: ModelState) -> None:
        super()._check(selection, state)
        selection.times = []  # There is no output to copy them to.

    def _learn(self, target: Target, rows: FileRows, models_in_step: int) -> None:
        if target.kind == "lvq" and rows.batch.labels is None:
            raise BadRequest("an lvq learns from labels; give --label COLUMN")
        with self._stop.if_pressed():
            self._prepare(target, rows)
        started = time.perf_counter()
        try:
            with self._stop.if_pressed():
                self._in_flight = len(rows)
                target.model.learn(y=rows.batch.labels, time=rows.batch.times, **rows.arguments)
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

    def _prepare(self, target: Target, rows: FileRows) -> None:
        """Create the model, or tell it what the rows have shown, before it learns any of them."""
        selection, options, changes = target.selection, target.options, dict[str, Any]()
        if selection.features and not options.get("features") and options.get("dim"):
            changes["features"] = list(selection.features)
        if target.kind != "assom" and not target.cutter:
            keys = dict(zip(selection.columns, selection.keys, strict=True))
            types = {**selection.needs.types, **{keys[name]: kind for name, kind in selection.types.items()}}
            found = {"types": types, "missing": rows.missing}
            changes |= {name: value for name, value in found.items() if value != (options.get(name) or {})}
        if (new := self._to_create.pop(target.model.name, None)) is not None:
            self._client.create(target.model.name, target.kind, **new | changes)
        elif changes:
            try:
                target.model.configure(**changes)
            except Forbidden:
                if "types" in changes:
                    raise
                tell(f"{target.model.name} will not remember what is missing: this key may not configure it.")
        options |= changes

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
        if self._only_new and not isinstance(error, BadLine):
            return f"{learned}. To go on, run the same command again."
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
                if any(
                    0 < count < SAMPLES_FOR_NOVELTY - target.seen for target, count in self._learned.items()
                ):
                    news.insert(0, NO_NOVELTY)
        except Stopped:
            news.append("Stopped before all was published; `somstream publish` does that.")
            raise click.exceptions.Exit(self._stop.status) from None
        finally:
            for line in news:
                tell(line)


def _counted_for(target: Target | None, count: int) -> str:
    return counted(count, target.cutter.noun if target and target.cutter else "row")


def _line_between(target: Target, rows: FileRows, count: int) -> int:
    """Where a model goes on once it has learned the first `count` of `rows`."""
    return int(rows.lines[count] if target.cutter else rows.lines[count - 1] + 1)


def _line_after(target: Target, rows: FileRows) -> int:
    return target.cutter.next_line if target.cutter else int(rows.lines[-1]) + 1

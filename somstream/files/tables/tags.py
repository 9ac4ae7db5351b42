"""A table with one reading a row, as one with a sample a row and a column for each tag."""

import re
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import chain, zip_longest
from typing import cast

import numpy as np
import pandas as pd

from somstream.files.columns.clock import Clock
from somstream.files.columns.joiner import Joined, Joiner
from somstream.files.columns.rates import Rate, counter_of, rate_name
from somstream.files.spelling import NO_READING, Notation
from somstream.files.tables.cells import Cells, NumberForm, as_numbers, as_texts, is_numeric
from somstream.files.tables.choice import hints
from somstream.files.tables.choice.flags import TableOptions
from somstream.files.tables.choice.roles import words_of
from somstream.files.tables.choice.survey import Survey
from somstream.files.tables.rows import time_fault
from somstream.files.tables.source import Block, Source, find_column, find_columns, same_name
from somstream.protocol.arrays import Array
from somstream.protocol.errors import BadRequest, TooLarge
from somstream.protocol.samples import MAX_EXACT

MAX_TAGS = 10_000
MAX_LATENESS = 60.0  # seconds
BAD_QUALITY = re.compile(r"(?i)\s*bad")
_PART_CELLS = 2**21


class TagTable:
    """A file is read to its end first, so its rows may be in any order. A pipe's must be in that of time."""

    def __init__(
        self, source: Source, first: Block, options: TableOptions, is_file: bool, say: Callable[[str], None]
    ) -> None:
        self._source, self._options, self._is_file, self._say = source, options, is_file, say
        self._notation = replace(source.notation, missing=(*source.notation.missing, *NO_READING))
        # The other flags name tags, which are not columns yet.
        own = TableOptions(
            time=options.time,
            time_format=options.time_format,
            timezone=options.timezone,
            model_column=options.model_column,
        )
        survey, names = Survey(first.cells, source, own, False), list(first.cells.columns)
        self._tag_columns = find_columns(names, options.tag, "--tag")
        self._model = options.model_column and find_column(names, options.model_column, "--model-column")
        roles = {name: role for name, role in survey.roles.items() if name not in self._tag_columns}
        value = (
            find_column(names, options.value, "--value")
            if options.value
            else hints.value_column(first.cells, roles)
        )
        if value is None:
            raise BadRequest("it is not clear which column has the readings; name it with --value")
        if survey.new_clock() is None:
            raise BadRequest(
                "--tag joins readings by their time, and it has none; see --time and --time-format"
            )
        self._quality = [name for name in names if words_of(name).endswith("quality")]
        self._value, self._clock = value, cast(Clock, survey.new_clock())
        self._time_column = " ".join(self._clock.columns)
        self._tags: dict[str, dict[str, int]] = defaultdict(dict)
        """For each model, or for "" if there is but one, the place of each tag, in the order of the table."""
        self._since: dict[tuple[str, int], float] = {}
        """For `only_new`: the time of each model's and tag's first number."""
        self._rates: dict[tuple[str, int], Rate] = defaultdict(Rate)
        parts = filter(len, map(self._readings, chain([first], source.blocks)))
        readings = self._in_order(parts) if is_file else self._as_they_come(parts)
        self.source = Source(blocks=self._blocks(readings), notation=source.notation, unit="sample")
        self.options = replace(
            options,
            time=(self._time_column,),
            time_format=None,
            timezone=None,
            model_column=self._model,
            counter=(),
        )
        """The flags, as they apply to the joined table."""

    def tags_from(self, time: float, rows: pd.DataFrame) -> list[str]:
        """The columns of a model's `rows` whose numbers begin at `time` or later, if the table is older."""
        model = rows[self._model].iloc[0] if self._model else ""
        since = {name: self._since.get((model, tag)) for tag, name in enumerate(self._columns(model))}
        late = [name for name, first in since.items() if first is not None and first >= time]
        return late if any(first is not None and first < time for first in since.values()) else []

    def _columns(self, model: str) -> list[str]:
        tags = list(self._tags[model].items())
        return [rate_name(name, timed=True) if (model, tag) in self._rates else name for name, tag in tags]

    def _readings(self, block: Block) -> pd.DataFrame:
        for note in block.notes:
            self._say(note)
        for line in sorted(block.faults)[:1]:
            raise BadRequest(f"{self._source.unit} {line}: {block.faults[line]}")
        if not len(block.cells):
            return block.cells
        needed = {
            *self._tag_columns,
            *self._quality,
            self._value,
            *self._clock.columns,
            *filter(None, [self._model]),
        }
        cells = block.cells.reindex(columns=list(needed))
        times = self._clock.read(cells)
        for row in np.flatnonzero(np.isnan(times))[:1]:
            fault = time_fault(self._clock, cells.iloc[row:], "--tag")
            raise BadRequest(f"{self._source.unit} {cells.index[row]}: {fault}")
        models = self._names(cells, self._model) if self._model else ""
        tags = self._names(cells, self._tag_columns[0])
        for name in self._tag_columns[1:]:
            tags = tags + "." + self._names(cells, name)
        readings = pd.DataFrame({"time": times, "model": models, "tag": tags}, cells.index)
        pairs = readings.groupby(["model", "tag"], sort=False).ngroup().to_numpy()
        distinct = readings[["model", "tag"]].drop_duplicates().itertuples(index=False)
        readings["tag"] = np.array([self._place(model, tag) for model, tag in distinct])[pairs]
        values = cells[self._value]
        for name in self._quality:  # Historians go on writing a number, such as 0, when they have none.
            if not is_numeric(cells[name]):
                values = values.mask(cells[name].astype(str).str.match(BAD_QUALITY.pattern))
        readings["value"] = self._values(values)
        if self._options.only_new:
            numbers = readings[np.isfinite(as_numbers(values, NumberForm(self._notation, is_switch=True)))]
            for model, tag, time in numbers.groupby(["model", "tag"])["time"].min().reset_index().to_numpy():
                self._since[model, tag] = min(time, self._since.get((model, tag), time))
        return readings

    def _names(self, cells: pd.DataFrame, column: str) -> Array:
        codes, distinct = pd.factorize(as_texts(cells[column]))
        names = np.array([name.strip() for name in distinct], object)[codes]
        for line in cells.index[names == ""][:1]:
            raise BadRequest(f"{self._source.unit} {line}: column {column!r} is empty")
        return names

    def _place(self, model: str, tag: str) -> int:
        if tag not in (tags := self._tags[model]):
            if len(tags) == MAX_TAGS or tag in (self._time_column, self._model):
                raise TooLarge(
                    f"it has over {MAX_TAGS:,} tags, or one with the name of a column; check --tag"
                )
            tags[tag] = len(tags)
        return tags[tag]

    def _values(self, cells: Cells) -> Array:
        """Numbers, with NaN for what is missing. Words and long numbers stay text, for a column's rules."""
        values = as_numbers(cells, self._notation)
        is_text = np.abs(values) >= MAX_EXACT
        return np.where(is_text, as_texts(cells), values.astype(object)) if is_text.any() else values

    def _in_order(self, parts: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        # SQLite sorts in temporary files, so memory does not grow with the table.
        with closing(sqlite3.connect("", check_same_thread=False)) as store:
            store.execute("CREATE TABLE readings (time, model, tag, value)")
            for part in parts:
                rows = zip(*(part[name].tolist() for name in part.columns), strict=True)
                store.executemany("INSERT INTO readings VALUES (?, ?, ?, ?)", rows)
            size = _PART_CELLS // max([32, *map(len, self._tags.values())])
            found = store.execute("SELECT * FROM readings ORDER BY time, rowid")
            while some := found.fetchmany(size):
                yield pd.DataFrame(some, columns=["time", "model", "tag", "value"])

    def _as_they_come(self, parts: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        latest = -np.inf
        for part in parts:
            for line in part.index[part["time"] < latest - max(MAX_LATENESS, self._options.every or 0)][:1]:
                raise BadRequest(
                    f"{self._source.unit} {line}: its time runs backwards, and only a file can be sorted; "
                    "give the file's name in place of -"
                )
            latest = max(latest, part["time"].max())
            yield part.sort_values("time", kind="stable")

    def _blocks(self, readings: Iterable[pd.DataFrame]) -> Iterator[Block]:
        joiners: dict[str, Joiner] = {}
        line = 1
        for part in chain(readings, [None]):
            if part is None:
                samples = {
                    model: joiner.close() for model, joiner in joiners.items() if self._may_close(joiner)
                }
            else:
                samples = {}
                for key, own in part.groupby("model", sort=False):
                    if (model := str(key)) not in joiners:
                        joiners[model] = Joiner(self._options.every)
                    times, tags = own["time"].to_numpy(), own["tag"].to_numpy()
                    samples[model] = joiners[model].add(times, tags, self._with_rates(model, own))
            for model, joined in samples.items():
                if count := len(joined.times):
                    yield Block(
                        self._frame(model, joined).set_axis(pd.RangeIndex(line, line := line + count))
                    )

    def _may_close(self, joiner: Joiner) -> bool:
        if waits := self._options.only_new and joiner.expects_more:
            self._say("The last sample may get more readings, so it is left for the next run.")
        return not waits

    def _with_rates(self, model: str, readings: pd.DataFrame) -> Array:
        """The values. A counter's rate is taken between its own readings, and then held like any value."""
        values, names = readings["value"].to_numpy(copy=True), list(self._tags[model])
        if values.dtype == object:
            values[pd.isna(values)] = np.nan
        given = self._options.counter
        if self._model or not self._is_file:  # The tag may be another model's, or still to come.
            given = tuple(tag for text in given for tag in text.split(",") if same_name(names, tag))
        own = self._options.model_options(model)
        features, remembered = own.get("features") or (), own.get("missing") or {}
        rates = [feature for feature in features if counter_of(feature) and not same_name(names, feature)]
        given += tuple(tag for tag in map(counter_of, rates) if tag and same_name(names, tag))
        for name in find_columns(names, given, "--counter"):
            rows = (readings["tag"] == (tag := self._tags[model][name])).to_numpy()
            texts = [text for column, text in self._options.missing_in if same_name([name], column)]
            missing = Notation(missing=(*self._options.missing, *texts)).missing_numbers
            counts = pd.to_numeric(values[rows], errors="coerce").astype(np.float64)
            counts[np.isin(counts, [*missing, *remembered.get(rate_name(name, timed=True), ())])] = np.nan
            values[rows] = self._rates[model, tag].of(counts, readings["time"].to_numpy()[rows])
        return values

    def _frame(self, model: str, joined: Joined) -> pd.DataFrame:
        ticks = np.round(joined.times * 1e6).astype("datetime64[us]")
        times = np.strings.replace(np.datetime_as_string(ticks, timezone="UTC"), ".000000", "").astype(object)
        front = {self._time_column: times} | ({self._model: model} if self._model else {})
        # A tag whose first reading is still to come has a column too, so that a file's are all features.
        columns = dict(zip_longest(self._columns(model), joined.columns, fillvalue=np.nan))
        return pd.DataFrame(front | columns).infer_objects()

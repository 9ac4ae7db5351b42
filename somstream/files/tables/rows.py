"""The selected columns of some rows of a file, as a batch for a model."""

import shlex
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from somstream.files.columns.classes import Classes
from somstream.files.columns.clock import Clock
from somstream.files.columns.lookalikes import Lookalikes
from somstream.files.columns.placeholders import Placeholders
from somstream.files.columns.rates import Rate
from somstream.files.spelling import NO_READING, Notation, folded, is_number_like
from somstream.files.tables.cells import (
    NumberForm,
    as_label_cells,
    as_levels,
    as_numbers,
    as_texts,
    has_switch_word,
    is_switch_word,
    unit_of,
)
from somstream.files.tables.choice.flags import TableOptions
from somstream.files.tables.choice.selection import Selection
from somstream.protocol.arrays import Array, Floats, Integers
from somstream.protocol.batch import Batch
from somstream.protocol.labels import Label
from somstream.protocol.limits import MAX_MAGNITUDE, MAX_NAME_LENGTH
from somstream.protocol.samples import Samples, listed


@dataclass(frozen=True)
class FileRows:
    """A batch for one model, and what only the file knows about each of its samples or episodes."""

    batch: Batch
    lines: Integers
    time_columns: dict[str, Array]
    """As the file spells them, to be copied in front of the answers."""
    starts: Integers | None = None
    """Where each episode begins in its signal, in samples from 0."""
    missing: Mapping[str, list[float]] = field(default_factory=dict)
    """The model's option `missing`, with the placeholders that have shown by the end of these rows."""

    def __len__(self) -> int:
        return len(self.lines)

    def part(self, start: int, stop: int) -> "FileRows":
        return self._with(self.batch.part(start, stop), slice(start, stop))

    def take(self, rows: Integers) -> "FileRows":
        return self._with(self.batch.take(rows), rows)

    def _with(self, batch: Batch, rows: slice | Integers) -> "FileRows":
        texts = {name: cells[rows] for name, cells in self.time_columns.items()}
        starts = None if self.starts is None else self.starts[rows]
        return FileRows(batch, self.lines[rows], texts, starts, self.missing)

    @staticmethod
    def join(parts: Sequence["FileRows"]) -> "FileRows":
        names = parts[0].time_columns
        return FileRows(
            Batch.join([part.batch for part in parts]),
            np.concatenate([part.lines for part in parts]),
            {name: np.concatenate([part.time_columns[name] for part in parts]) for name in names},
            None if parts[0].starts is None else np.concatenate([part.starts for part in parts]),
            parts[-1].missing,
        )

    @property
    def leading_columns(self) -> list[tuple[str, Array]]:
        """The text that goes in front of the answers."""
        start = [] if self.starts is None else [("start", self.starts.astype(str))]
        return [*self.time_columns.items(), *start]

    @property
    def arguments(self) -> dict[str, Any]:
        """The samples as keyword arguments of `learn`, `encode` and `classify`."""
        samples = self.batch.samples
        if samples.levels:
            return {"x": samples}
        if samples.offsets is None:
            return {"x": samples.values, "features": samples.features}
        return {"episodes": samples.values.reshape(len(self), -1, samples.values.shape[1])}


class RowReader:
    """Reads one model's rows, in order: counters, clocks and placeholders depend on the rows above."""

    def __init__(
        self, selection: Selection, notation: Notation, options: TableOptions, say: Callable[[str], None]
    ) -> None:
        self.selection, self._options, self._say = selection, options, say
        self._plain = NumberForm(notation)
        self._forms = [selection.forms.get(name, self._plain) for name in selection.columns]
        self._classes = Classes(selection.needs.classes)
        self._rates = {selection.columns.index(name): Rate() for name in selection.counters}
        self._needs_times = any(selection.counters.values())
        needs, given = selection.needs, notation.missing_numbers
        self._categories = {
            place: Lookalikes(needs.words.get(key, ()))
            for place, (name, key) in enumerate(zip(selection.columns, selection.keys, strict=True))
            if selection.types.get(name) == "category"
        }
        self._label_lookalikes = Lookalikes(needs.classes)
        known = {
            place: {*needs.missing.get(key, ()), *(set(form.notation.missing_numbers) - set(given))}
            for place, (key, form) in enumerate(zip(selection.keys, self._forms, strict=True))
        }
        watched = range(len(known)) if options.find_placeholders and not needs.complete else ()
        self._placeholders = Placeholders(known, given, watched)
        self._missing_words: set[str] = set()
        self._switches: set[int] = set()
        """The places that have had `on` or `off`, or the like."""
        self._has_told_of_times = False

    def _missing(self) -> dict[str, list[float]]:
        missing = {key: list(numbers) for key, numbers in self.selection.needs.missing.items()}
        for place, key in enumerate(self.selection.keys):
            if numbers := sorted(self._placeholders.found.get(place, ())):
                missing[key] = numbers
        return missing

    def read(self, cells: pd.DataFrame, is_all: bool) -> tuple[FileRows, dict[int, str]]:
        """The rows, and by line number the first fault of each kind in them. `is_all`: no more follow."""
        selection, faults = self.selection, dict[int, str]()
        wanted = {*selection.columns, *selection.times, *selection.provisional}
        wanted |= {*filter(None, [selection.label]), *(selection.clock.columns if selection.clock else ())}
        if absent := wanted - set(cells.columns):
            cells = cells.reindex(columns=[*cells.columns, *absent])
        times = self._times(cells, faults)
        batch = Batch(self._samples(cells, times, is_all, faults), self._labels(cells, faults), times)
        for name in selection.provisional:
            if (numbers := np.isfinite(as_numbers(cells[name], self._plain))).any():
                shown = selection.shown(name)
                faults[cells.index[int(numbers.argmax())]] = (
                    f"column {shown} has a number, but was left out as {selection.left_out[name]} on the "
                    f"first lines; give --ignore {shown}, or start a new model with --columns"
                )
        copied = {name: as_texts(cells[name]) for name in selection.times}
        return FileRows(batch, cells.index.to_numpy(), copied, missing=self._missing()), faults

    def _times(self, cells: pd.DataFrame, faults: dict[int, str]) -> Floats | None:
        if (clock := self.selection.clock) is None:
            return None
        times = clock.read(cells)
        if not (unknown := np.isnan(times)).any():
            return times
        line, row = cells.index[unknown][0], cells.iloc[unknown.argmax() :]
        if self._options.only_new or (self._needs_times and len(clock.formats) > 1):
            faults[line] = time_fault(clock, row, "--only-new" if self._options.only_new else "--counter")
        elif not self._has_told_of_times:
            self._has_told_of_times = True
            self._say(
                f"Some rows go without their time, first on line {line}: {time_fault(clock, row, None)}."
            )
        return None if unknown.all() and not self._needs_times else times

    def _samples(
        self, cells: pd.DataFrame, times: Floats | None, is_all: bool, faults: dict[int, str]
    ) -> Samples:
        selection, columns, levels = self.selection, [], {}
        for place, (name, form) in enumerate(zip(selection.columns, self._forms, strict=True)):
            if place in self._categories:
                places, levels[place] = as_levels(cells[name], form.notation)
                self._tell_of_lookalikes(self._categories[place].first_pair(levels[place]), name)
                columns.append(places)
            else:
                columns.append(as_numbers(cells[name], form))
                if form.is_switch and place not in self._switches and has_switch_word(cells[name]):
                    self._switches.add(place)
        by_column = np.array(columns, np.float64 if self._rates else None)
        numbers = {place: column for place, column in enumerate(by_column) if place not in levels}
        self._tell_of(self._placeholders.blank(numbers, is_all))
        bad = _first_bad_value(by_column.T, selection.needs.complete)
        if bad and not selection.needs.complete:
            self._blank_words(cells, numbers)
            bad = _first_bad_value(by_column.T, complete=False)
        if bad:
            row, place = bad
            name = selection.columns[place]
            fault = describe_fault(cells[name].iloc[row], self._forms[place], self._as_category(place))
            if cells.iloc[row].isin(cells.columns).mean() > 0.5:
                fault = "has the name of a column, so the header changes; split the file here"
            faults[cells.index[row]] = f"column {selection.shown(name)} {fault}"
        for place, rate in self._rates.items():
            is_timed = selection.counters[selection.columns[place]]
            by_column[place] = rate.of(by_column[place], times if is_timed else None)
        levels = {place: own for place, own in levels.items() if own}
        return Samples(by_column.T.copy(), selection.features, levels=levels or None)

    def _as_category(self, place: int) -> str | None:
        """The flag that would make a column of words a category, if such a model takes any."""
        if not (self._forms[place].is_switch and self.selection.needs.takes_categories):
            return None
        return f"--category {self.selection.shown(self.selection.columns[place])}"

    def _blank_words(self, cells: pd.DataFrame, numbers: Mapping[int, Array]) -> None:
        """`INF`, or a word such as `MM` that repeats among numbers, is the logger's way to say missing."""
        names = self.selection.columns
        bad = {place: rows for place, own in numbers.items() if len(rows := np.flatnonzero(np.isinf(own)))}
        texts = {place: as_texts(cells[names[place]].iloc[rows]).tolist() for place, rows in bad.items()}
        words = {text: folded(text) for text in dict.fromkeys(chain(*texts.values()))}
        measured = [at for at in bad if np.isfinite(numbers[at]).any()]
        counts = Counter(
            words[text] for at in measured for text in texts[at] if self._may_be_missing(words[text], at)
        )
        for text, word in words.items() if self._options.find_placeholders is not False else ():
            # With a digit it is a damaged reading, and a feature's name is a header that has changed.
            is_word = not (any(map(str.isdigit, word)) or text.strip() in names or is_switch_word(word))
            if is_word and (counts[word] > 1 or is_number_like(word)) and word not in self._missing_words:
                self._missing_words.add(word)
                places = [at for at in bad if word in map(words.get, texts[at])]
                where = listed([names[at] for at in places if self._may_be_missing(word, at)], 40)
                shown = text.strip()[:40]
                self._say(f"{shown!r} is taken for missing in {where}, as by --missing {shlex.quote(shown)}.")
        for place, rows in bad.items():
            is_given = self._forms[place].notation.is_missing
            found = {word for word in self._missing_words if self._may_be_missing(word, place)}
            missing = {text for text in words if words[text] in found or is_given(text)}
            numbers[place][rows[[text in missing for text in texts[place]]]] = np.nan

    def _may_be_missing(self, word: str, place: int) -> bool:
        """Beside `on` and `off`, a word is a third state, as `idle` is, unless it plainly says otherwise."""
        return place not in self._switches or word in (*NO_READING, "err") or is_number_like(word)

    def _tell_of(self, placeholders: list[tuple[int, float, bool]]) -> None:
        for number, repeats in dict.fromkeys(found[1:] for found in placeholders):
            names = [
                self.selection.columns[found[0]] for found in placeholders if found[1:] == (number, repeats)
            ]
            reason = "A stored model remembers it" + ("" if repeats else " if it comes again")
            self._say(
                f"{number:.10g} is taken for missing in {listed(names, 40)}, as by --missing. {reason}; "
                "if it is a reading, give --no-placeholders."
            )

    def _tell_of_lookalikes(self, pair: tuple[str, str] | None, column: str | None) -> None:
        if pair:
            where = "--label-value" if column is None else f"Column {self.selection.shown(column)}"
            self._say(
                f"{where} has {pair[0]!r:.40}, which counts as another word than {pair[1]!r:.40}; "
                "if they mean the same, spell them alike."
            )

    def _labels(self, cells: pd.DataFrame, faults: dict[int, str]) -> list[Label | None] | None:
        selection = self.selection
        if selection.label_value is not None:
            labels = np.full(len(cells), self._classes.read(str(selection.label_value)), object)
        elif selection.label:
            labels = as_label_cells(cells[selection.label], self._classes)
        else:
            return None
        distinct = dict.fromkeys(labels.tolist())
        self._tell_of_lookalikes(self._label_lookalikes.first_pair(distinct), selection.label)
        for long in (text for text in distinct if len(str(text)) > MAX_NAME_LENGTH):
            faults[cells.index[(labels == long).argmax()]] = (
                f"its label is over {MAX_NAME_LENGTH} characters long"
            )
        return list(labels.tolist())


def time_fault(clock: Clock, rows: pd.DataFrame, flag: str | None) -> str:
    """Why the first of these rows has no time, which `flag` needs."""
    text = " ".join(as_texts(rows[name].iloc[:1])[0] for name in clock.columns).strip()
    needed = f", which {flag} needs" if flag else ""
    if not text:
        return f"it has no time{needed}"
    if len(clock.formats) > 1:
        choices = " or ".join(map(repr, clock.formats))
        return f"day and month cannot be told apart in {text!r:.60}{needed}; give --time-format {choices}"
    return f"{text!r:.60} is not a time like those above{needed}; see --time-format"


def _first_bad_value(values: Array, complete: bool) -> list[int]:
    """The row and column of the first value that is out of range, or missing where none may be."""
    if values.min() >= -MAX_MAGNITUDE and values.max() <= MAX_MAGNITUDE:
        return []
    size = np.abs(values)
    return list(np.argwhere(~(size <= MAX_MAGNITUDE) if complete else size > MAX_MAGNITUDE)[:1].ravel())


def describe_fault(cell: Any, form: NumberForm, as_category: str | None = None) -> str:
    notation = form.notation
    value = form.read(cell) if isinstance(cell, str) else np.nan if pd.isna(cell) else cell
    if value is not None and (value != value or value in notation.missing_numbers):
        return "has no value, and a signal or an assom takes no gaps"
    shown = f"has {str(cell)[:40]!r}"
    advice = f"if it means no reading, give --missing {shlex.quote(str(cell)[:40])}"
    if value is not None:
        return f"{shown}, but the largest magnitude is {MAX_MAGNITUDE:g} ({advice})"
    if form.unit and unit_of(cell) not in (None, form.unit):
        return f"{shown}, but its other cells are in {form.unit}; export it in one unit"
    if is_number_like(cell):
        plain = f"a plain number such as -1234{notation.decimal}5"
        return f"{shown}, which is not {plain} (see --decimal and --thousands)"
    if as_category:
        advice = f"to learn the column's words, start a new model with {as_category}; {advice}"
    return f"{shown}, which is not a number ({advice}; see also --ignore)"

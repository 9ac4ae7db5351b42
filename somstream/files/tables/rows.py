"""The selected columns of some rows of a file, as a batch for a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from somstream.files.spelling import Notation, is_number_like
from somstream.files.tables.cells import as_label_cells, as_numbers, as_texts
from somstream.files.tables.selection import Selection
from somstream.protocol.arrays import Array, Integers
from somstream.protocol.batch import Batch
from somstream.protocol.limits import MAX_MAGNITUDE, MAX_NAME_LENGTH
from somstream.protocol.samples import Samples


@dataclass(frozen=True)
class FileRows:
    """A batch for one model, and what only the file knows about each of its samples or episodes."""

    batch: Batch
    lines: Integers
    time_columns: dict[str, Array]
    """As the file spells them, to be copied in front of the answers."""
    starts: Integers | None = None
    """Where each episode begins in its signal, in samples from 0."""

    def __len__(self) -> int:
        return len(self.lines)

    def part(self, start: int, stop: int) -> "FileRows":
        return self._with(self.batch.part(start, stop), slice(start, stop))

    def take(self, rows: Integers) -> "FileRows":
        return self._with(self.batch.take(rows), rows)

    def _with(self, batch: Batch, rows: slice | Integers) -> "FileRows":
        texts = {name: cells[rows] for name, cells in self.time_columns.items()}
        return FileRows(batch, self.lines[rows], texts, None if self.starts is None else self.starts[rows])

    @staticmethod
    def join(parts: Sequence["FileRows"]) -> "FileRows":
        names = parts[0].time_columns
        return FileRows(
            Batch.join([part.batch for part in parts]),
            np.concatenate([part.lines for part in parts]),
            {name: np.concatenate([part.time_columns[name] for part in parts]) for name in names},
            None if parts[0].starts is None else np.concatenate([part.starts for part in parts]),
        )

    @property
    def arguments(self) -> dict[str, Any]:
        """The samples as keyword arguments of `learn`, `encode` and `classify`."""
        samples = self.batch.samples
        if samples.offsets is None:
            return {"x": samples.values, "features": samples.features}
        return {"episodes": samples.values.reshape(len(self), -1, samples.values.shape[1])}


def read_rows(
    cells: pd.DataFrame, selection: Selection, notation: Notation
) -> tuple[FileRows, dict[int, str]]:
    """The rows, and by line number the first fault of each kind in them."""
    label = [selection.label] if selection.label else []
    if absent := {*selection.columns, *selection.times, *selection.provisional, *label} - set(cells.columns):
        cells = cells.reindex(columns=[*cells.columns, *absent])
    values = np.array([as_numbers(cells[name], notation) for name in selection.columns]).T.copy()
    lines = cells.index.to_numpy()
    faults = {}

    if bad := _first_bad_value(values, selection.needs.complete):
        row, column = bad
        name = selection.columns[column]
        faults[lines[row]] = (
            f"column {selection.shown(name)} {_describe_fault(cells[name].iloc[row], notation)}"
        )
    for name in selection.provisional:
        if (numbers := np.isfinite(as_numbers(cells[name], notation))).any():
            shown = selection.shown(name)
            faults[lines[numbers.argmax()]] = (
                f"column {shown} has a number, but was left out as {selection.left_out[name]} on the first "
                f"lines; give --ignore {shown}, or start a new model with --columns"
            )
    labels = as_label_cells(cells[selection.label]) if selection.label else None
    if selection.label_value is not None:
        labels = np.full(len(cells), selection.label_value, object)
    if labels is not None:
        for long in (text for text in set(labels) if len(str(text)) > MAX_NAME_LENGTH):
            faults[lines[(labels == long).argmax()]] = f"its label is over {MAX_NAME_LENGTH} characters long"
    times = {name: as_texts(cells[name]) for name in selection.times}
    batch = Batch(Samples(values, selection.features), None if labels is None else labels.tolist())
    return FileRows(batch, lines, times), faults


def _first_bad_value(values: Array, complete: bool) -> list[int]:
    """The row and column of the first value that is out of range, or missing where none may be."""
    if values.min() >= -MAX_MAGNITUDE and values.max() <= MAX_MAGNITUDE:
        return []
    size = np.abs(values)
    return list(np.argwhere(~(size <= MAX_MAGNITUDE) if complete else size > MAX_MAGNITUDE)[:1].ravel())


def _describe_fault(cell: Any, notation: Notation) -> str:
    value = notation.read(cell) if isinstance(cell, str) else np.nan if pd.isna(cell) else cell
    if value is not None and (value != value or value in notation.missing_numbers):
        return "has no value, and an assom takes no gaps"
    shown = f"has {str(cell)[:40]!r}"
    if value is not None:
        return f"{shown}, but the largest magnitude is {MAX_MAGNITUDE:g} (see --missing)"
    if is_number_like(cell):
        plain = f"a plain number such as -1234{notation.decimal}5"
        return f"{shown}, which is not {plain} (see --decimal and --thousands)"
    return f"{shown}, which is not a number (see --missing and --ignore)"

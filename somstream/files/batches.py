"""The selected columns of some rows, as what a model is sent."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from somstream.files.cells import as_label_cells, as_numbers, as_texts
from somstream.files.selection import Selection
from somstream.files.spelling import Notation, is_number_like
from somstream.protocol.arrays import Array, Integers
from somstream.protocol.limits import MAX_MAGNITUDE, MAX_NAME_LENGTH


@dataclass(frozen=True)
class Batch:
    """Samples or episodes for one model, with what the file says beside each."""

    values: Array
    """[samples, features], or [episodes, windows, window] once a signal is cut."""
    features: tuple[str, ...] | None
    lines: Integers
    times: dict[str, Array]
    labels: Array | None = None
    starts: Integers | None = None
    """Where each episode begins in its signal, in samples from 0."""

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: slice | Integers) -> Self:
        return replace(
            self,
            values=self.values[rows],
            lines=self.lines[rows],
            times={name: cells[rows] for name, cells in self.times.items()},
            labels=None if self.labels is None else self.labels[rows],
        )

    @staticmethod
    def join(parts: Sequence["Batch"]) -> "Batch":
        first = parts[0]
        return Batch(
            np.concatenate([part.values for part in parts]),
            first.features,
            np.concatenate([part.lines for part in parts]),
            {name: np.concatenate([part.times[name] for part in parts]) for name in first.times},
            None if first.labels is None else np.concatenate([part.labels for part in parts]),
        )

    @property
    def arguments(self) -> dict[str, Any]:
        """The samples as keyword arguments of `learn`, `encode` and `classify`."""
        return {"x" if self.starts is None else "episodes": self.values, "features": self.features}


def make_batch(cells: pd.DataFrame, selection: Selection, notation: Notation) -> tuple[Batch, dict[int, str]]:
    """The batch, and by line the first fault of each kind in it."""
    label = [selection.label] if selection.label else []
    if absent := {*selection.columns, *selection.times, *selection.doubtful, *label} - set(cells.columns):
        cells = cells.reindex(columns=[*cells.columns, *absent])
    values = np.array([as_numbers(cells[name], notation) for name in selection.columns]).T.copy()
    lines = cells.index.to_numpy()
    faults = {}

    if bad := _first_unfit(values, selection.wanted.complete):
        row, column = bad
        name = selection.columns[column]
        faults[lines[row]] = f"column {selection.shown(name)} {_fault(cells[name].iloc[row], notation)}"
    for name in selection.doubtful:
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
    return Batch(values, selection.features, lines, times, labels), faults


def _first_unfit(values: Array, complete: bool) -> list[int]:
    """The row and column of the first value that is out of range, or missing where none may be."""
    if values.min() >= -MAX_MAGNITUDE and values.max() <= MAX_MAGNITUDE:
        return []
    size = np.abs(values)
    return list(np.argwhere(~(size <= MAX_MAGNITUDE) if complete else size > MAX_MAGNITUDE)[:1].ravel())


def _fault(cell: Any, notation: Notation) -> str:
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

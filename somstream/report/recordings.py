"""A table's rows, sorted by machine into a temporary file, since a report goes over them several times."""

import os
import pickle
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import IO, Any

import numpy as np
import pandas as pd

from somstream.files.tables.choice.roles import Role
from somstream.files.tables.choice.selection import ModelNeeds, Selection
from somstream.files.tables.rows import FileRows
from somstream.files.tables.source import unnamed
from somstream.files.tables.table import ModelKey, Table
from somstream.protocol.batch import Batch
from somstream.protocol.errors import BadRequest
from somstream.protocol.incidents import MOST_FEATURES

_ROWS_AT_A_TIME = 2**14  # They have fewer incidents than a model keeps.
_LEAST_RECORDED = 0.1  # of the time from the first row to the last


class Recording:
    """One machine's rows."""

    def __init__(self, selection: Selection, spool: IO[bytes]) -> None:
        self.selection, self._spool, self._places = selection, spool, list[int]()
        self.count = 0
        self.missing: Mapping[str, list[float]] = {}
        self.start_time: float | None = None
        self.end_time: float | None = None
        self.is_in_time_order = True
        """Whether every row has a time, and none is earlier than the one above."""
        self._steps: list[tuple[float, int]] = []
        self._never_rises = True
        """Whether every row has a time, and none is later than the one above."""

    @property
    def model_options(self) -> dict[str, Any]:
        """What a model must be told in order to learn these rows."""
        selection = self.selection
        keys = dict(zip(selection.columns, selection.keys, strict=True))
        types = {**selection.needs.types, **{keys[name]: kind for name, kind in selection.types.items()}}
        return {"features": selection.features, "types": types, "missing": self.missing}

    @property
    def names(self) -> list[str]:
        """Of the sensors. With no header they are called by their place in the file."""
        own = self.selection
        called = own.columns if own.named else [f"column {number}" for number in own.columns]
        return list(own.features or own.needs.features or called)

    @property
    def unused(self) -> list[str]:
        """The named columns that may be sensors but have no numbers, each with what it holds."""
        own = self.selection
        nameless = set(map(unnamed, range(len(own.columns) + len(own.left_out))))
        return [
            f"{name} ({reason})"
            for name, reason in own.left_out.items()
            if own.named and name not in nameless and reason in (Role.EMPTY.value, Role.TEXT.value)
        ]

    @property
    def needs(self) -> ModelNeeds:
        """What such a model needs of another table."""
        features, types = self.selection.features, self.model_options["types"]
        dim = len(self.selection.columns)
        return ModelNeeds(
            features,
            dim,
            types=types,
            missing=self.missing,
            takes_names=bool(features),
            takes_categories=True,
        )

    @property
    def seconds_a_row(self) -> float | None:
        """The usual time from one row to the next, which pauses in the recording do not change."""
        if not (self.is_in_time_order and self._steps):
            return None
        steps, counts = np.transpose(self._steps)
        return float(np.quantile(steps, 0.5, method="inverted_cdf", weights=counts)) or None

    @property
    def has_time_axis(self) -> bool:
        """Not if it is nearly all pauses, between which the readings would be too narrow to see."""
        if not self.is_in_time_order or self.start_time is None or self.end_time is None:
            return False
        recorded = self.count * (self.seconds_a_row or 0)
        return recorded > _LEAST_RECORDED * (self.end_time - self.start_time)

    def add(self, rows: FileRows) -> None:
        self.missing = rows.missing
        self._add(rows.batch)

    def oldest_first(self) -> "Recording":
        """Itself, or if its newest row came first, its rows in reverse."""
        if self.is_in_time_order or not self._never_rises:
            return self
        turned = Recording(self.selection, self._spool)
        turned.missing = self.missing
        for batch in map(self._load, reversed(self._places)):
            turned._add(batch.take(np.arange(batch.count)[::-1]))
        return turned

    def _add(self, batch: Batch) -> None:
        self._places.append(self._spool.seek(0, os.SEEK_END))
        pickle.dump(batch, self._spool, pickle.HIGHEST_PROTOCOL)
        self.count, times = self.count + batch.count, batch.times
        if times is None or np.isnan(times).all():
            self.is_in_time_order = self._never_rises = False
            return
        steps = np.diff(times, prepend=times[0] if self.end_time is None else self.end_time)
        self.is_in_time_order &= bool((steps >= 0).all())
        self._never_rises &= bool((steps <= 0).all())
        if self.is_in_time_order and (ticks := steps[steps > 0]).size:
            # Rows may share a time, as when a clock counts only whole seconds.
            self._steps.append((float(np.median(ticks)) * len(ticks) / len(steps), len(steps)))
        self.start_time = float(np.nanmin(times) if self.start_time is None else self.start_time)
        self.end_time = float(times[~np.isnan(times)][-1])

    def parts(self) -> Iterator[tuple[int, Batch]]:
        """Each with the number of its first row."""
        first = 0
        for batch in map(self._load, self._places):
            yield first, batch
            first += batch.count

    def _load(self, place: int) -> Batch:
        self._spool.seek(place)
        batch: Batch = pickle.load(self._spool)
        return batch


def read_recordings(
    table: Table, spool: IO[bytes], say: Callable[[str], None], like: Mapping[ModelKey, Recording]
) -> dict[ModelKey, Recording]:
    """By machine. One that is in `like` gets the same columns as there."""
    recordings: dict[ModelKey, Recording] = {}

    def choose(key: ModelKey, cells: pd.DataFrame) -> Selection:
        selection = table.select(like[key].needs if key in like else ModelNeeds(takes_categories=True), cells)
        if (count := len(selection.columns)) > MOST_FEATURES:
            raise BadRequest(
                f"it has {count:,} sensors, and a report takes up to {MOST_FEATURES}; "
                "choose some with --columns or --ignore"
            )
        for note in selection.notes():
            say(note)
        selection.times = []  # There is no output to copy them to.
        recordings[key] = Recording(selection, spool)
        return selection

    table.options = replace(table.options, learning=True, wait_for_rows=table.is_pipe)
    for batches in table.batches(choose, _ROWS_AT_A_TIME):
        for key, rows in batches.items():
            if len(rows):
                recordings[key].add(rows)
    if not (found := {key: own.oldest_first() for key, own in recordings.items() if own.count}):
        raise BadRequest(f"{table.name}: it has no rows of data")
    return found

"""A machine's rows of one micro-batch: put in order, and without those that it cannot learn."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from msgspec import Struct

from somstream.models import Model
from somstream.models.intake import Intake
from somstream.protocol.arrays import Array, Floats
from somstream.protocol.batch import Batch
from somstream.protocol.errors import BadRequest, TooLarge
from somstream.protocol.labels import as_name
from somstream.protocol.samples import Level, Samples
from somstream.protocol.times import MAX_JUMP, are_believable, iso_text, jumps_ahead, was_put_right

Outcome = Literal["late", "repeated", "bad"]
OUTCOMES = get_args(Outcome)

_YEAR_2 = datetime(2, 1, 1, tzinfo=UTC).timestamp()
"""Go and .NET give a time that was never set as the year 1. PySpark could not read an event that had it."""


class Skipped:
    """How many rows had each outcome, and the first reason for it."""

    def __init__(self) -> None:
        self._events: dict[Outcome, dict[str, Any]] = {}

    def add(self, outcome: Outcome, rows: int, error: str) -> None:
        first = {"event": "skipped", "outcome": outcome, "rows": 0, "error": error}
        self._events.setdefault(outcome, first)["rows"] += rows

    def take(self, batch: Batch, is_skipped: Array, outcome: Outcome, error: str) -> Batch:
        """The other rows. `error` may show the `{time}` of the first that is skipped."""
        if not (count := int(np.count_nonzero(is_skipped))):
            return batch
        time = _times(batch)[is_skipped.argmax()]
        self.add(outcome, count, error.replace("{time}", _shown(time)))
        return batch.take(np.flatnonzero(~is_skipped))

    def events(self) -> list[dict[str, Any]]:
        return list(self._events.values())


class Clock(Struct):
    """Where a machine's times stand. A model's own mark would not do: a template's is another machine's."""

    latest: float = -np.inf
    """The time of the last row that it learned."""
    lead: float = 0.0
    """Seconds by which its clock is believed to be ahead of Spark's."""
    has_jumped: bool = False
    """Whether the last micro-batch had rows that jumped into the future."""

    def timely(self, batch: Batch, now: float, skipped: Skipped) -> Batch:
        """The rows that may come next, in order."""
        wrong = "the time is {time}, which is no date in Unix seconds, or over a day ahead"
        batch = skipped.take(batch, np.isnan(_times(batch)), "bad", "the time is null")
        batch = skipped.take(batch, ~are_believable(_times(batch), now), "bad", wrong)
        batch = skipped.take(batch, _times(batch) < _YEAR_2, "bad", "the time is {time}, so it was never set")
        if batch.count and was_put_right(_times(batch).max(), self.latest, now):
            self.latest, self.lead = -np.inf, 0.0
        if (is_late := _times(batch) < self.latest).any():
            late = f"the time is {{time}}, and the model is at {_shown(self.latest)}"
            batch = skipped.take(batch, is_late, "late", late)
        return self._without_jump(_in_order(batch), now, skipped)

    def _without_jump(self, batch: Batch, now: float, skipped: Skipped) -> Batch:
        """One wrong time would make all rows late until it has come.

        A next micro-batch that has only such times shows that the clock was set.
        """
        if not len(times := _times(batch)):
            return batch
        is_ahead = times[0] > now + self.lead + MAX_JUMP
        if is_ahead and (self.has_jumped or not jumps_ahead(times[0], self.latest, now + self.lead)):
            self.lead = float(times[0] - now)
        first = int(np.searchsorted(times, now + self.lead + MAX_JUMP, "right"))
        before = times[first - 1] if first else self.latest
        self.has_jumped = first < len(times) and jumps_ahead(times[first], before, now + self.lead)
        if not self.has_jumped:
            return batch
        return skipped.take(batch, times >= times[first], "bad", "the time, {time}, jumped into the future")

    def advance(self, batch: Batch, skipped: Skipped) -> Batch:
        """The first row of each time. Spark's rows have no other order, so a model could not be repeated."""
        is_repeated = np.diff(_times(batch), prepend=self.latest) == 0
        batch = skipped.take(batch, is_repeated, "repeated", "another row has the time {time}")
        if batch.count:
            self.latest = float(_times(batch)[-1])
        return batch


def batch_of(times: Floats, cells: Mapping[str, Array], columns: Sequence[str], skipped: Skipped) -> Batch:
    """A column has floats, or else text as objects. One that `cells` lacks is missing."""
    values, levels, refused = np.full((len(times), len(columns)), np.nan), {}, []
    for place, name in enumerate(columns):
        if (column := cells.get(name)) is None or column.dtype != object:
            values[:, place] = column
            continue
        codes, distinct = pd.factorize(column, sort=True)
        words, places = list[Level](), np.full(len(distinct) + 1, np.nan)
        for code, word in enumerate(distinct):
            try:
                if word.strip():
                    words.append(as_name(word, f"a word in {name!r}"))
                    places[code] = len(words) - 1
            except BadRequest as error:
                places[code] = -1
                refused.append(error.message)
        values[:, place], levels[place] = places[codes], tuple(words)
    batch = Batch(Samples(values, levels=levels or None), None, times)
    is_refused = np.asarray((values[:, list(levels)] < 0).any(1))
    return skipped.take(batch, is_refused, "bad", refused[0]) if refused else batch


def usable(batch: Batch, model: Model, skipped: Skipped) -> Batch:
    """The rows that have a value and that the model takes, as its intake has passed them."""
    batch.samples.features = model.options.features
    if not (parts := list(_passed(batch, model.intake(), skipped))):
        return batch.part(0, 0)
    batch = Batch.join(parts)
    return skipped.take(batch, ~model.have_values(batch.samples), "bad", "the row at {time} has no values")


def _passed(batch: Batch, intake: Intake, skipped: Skipped) -> Iterator[Batch]:
    """Halving finds the rows that are refused."""
    batch.samples.single = batch.count == 1  # An error then names no row.
    try:
        if batch.count:
            yield intake.check(batch)
        return
    except (BadRequest, TooLarge) as error:
        if batch.count == 1:
            return skipped.add("bad", 1, f"at {_shown(_times(batch)[0])}: {error.message}")
    yield from _passed(batch.part(0, middle := batch.count // 2), intake, skipped)
    yield from _passed(batch.part(middle, batch.count), intake, skipped)


def _in_order(batch: Batch) -> Batch:
    """Rows of one time go by their values, the fullest first, so that a retry learns the same one."""
    times, values = _times(batch), batch.samples.values
    if (times[1:] > times[:-1]).all():
        return batch
    order = np.argsort(times)
    if not np.diff(times[order]).all():
        order = np.lexsort([*values.T, np.isnan(values).sum(1), times])
    return batch.take(order)


def _times(batch: Batch) -> Floats:
    assert batch.times is not None
    return batch.times


def _shown(seconds: float) -> str:
    try:
        return iso_text(seconds)
    except (ValueError, OverflowError):
        return str(seconds)

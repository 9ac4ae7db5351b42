"""What a live monitor takes for normal, and when that is fitted again."""

import math

from somstream.models.features.layout import Layout
from somstream.models.monitor.fitting import MIN_ROWS, fit_normal
from somstream.models.monitor.normal import MOST_COLUMNS, Normal
from somstream.models.monitor.past import ABSENT, PastRows
from somstream.models.state import State, whole

FIRST_FIT = 400  # rows
_GROWTH = 0.3  # of the rows last fitted, after which they are fitted again
_MOST_CALM = 3  # times that this wait is doubled, on a stream that does not change
_SOON = 1000  # rows
_GROWN = 1000  # rows. With fewer, an incident is more likely something new that is normal, and is learned.
_LASTING = 0.045  # of the rows last fitted, after which a mild change is absorbed
_MIN_LASTING = 100.0
_SHOWS_SLOW_CHANGES = 2500  # rows, from which a `Normal` does. Every past has room for more.
_SETTLED = 4000  # rows, from which its limits are narrow enough to keep for that
_NEVER = 2**62


class Baseline:
    """Its own `Normal` is fitted to the past as the stream grows. One that is pinned takes its place.

    `seen` is the number of the next row. The methods that fit return whether `own` has changed.
    """

    def __init__(self, layout: Layout, seen: int) -> None:
        self.past = PastRows(layout)
        self.own: Normal | None = None
        self.pinned: Normal | None = None
        self.earlier: Normal | None = None
        """What was normal after the last change that was reported."""
        self.due = seen + FIRST_FIT
        """The row before which it is next fitted."""
        self._changed = _NEVER
        """The first row of the last change that became normal."""
        self._calm = 0
        """How many fits in a row, of a full past, have changed next to nothing."""

    @staticmethod
    def full_bytes(width: int) -> int:
        return PastRows.full_bytes(width) + 3 * Normal.full_bytes(width)

    @property
    def normal(self) -> Normal | None:
        return self.pinned or self.own

    @property
    def is_young(self) -> bool:
        return self.pinned is None and self.own is not None and self.own.rows < _GROWN

    @property
    def is_steady(self) -> bool:
        """Whether the last fit changed next to nothing, and so cannot have taken in part of a slow change."""
        return self._calm > 0

    @property
    def longest_incident(self) -> float:
        """In rows, after which a mild one is absorbed."""
        return math.inf if self.pinned or not self.own else max(_LASTING * self.own.rows, _MIN_LASTING)

    def fitted_now(self) -> Normal | None:
        """A new fit, which changes nothing here.

        There is none for a while after a rollback or an import, when the version knows more than the past.
        """
        return self._fitted(min(self.own.rows, self.past.most_rows) / 2 if self.own else MIN_ROWS)

    def _fitted(self, least: float = MIN_ROWS) -> Normal | None:
        """If the past has this many normal rows."""
        (rows, numbers), layout = self.past.rows(), self.past.layout
        if len(rows) < max(least, MIN_ROWS):
            return None
        words = [column for column in layout.word_columns.tolist() if column < MOST_COLUMNS]
        return fit_normal(rows, numbers, self.past.parts, words, self._changed)

    def fit_on_schedule(self, seen: int) -> bool:
        if (normal := self.fitted_now()) is None:
            self.due = seen + FIRST_FIT
            return False
        is_first = self.earlier is None or self.earlier.rows < _SETTLED <= normal.rows
        if is_first and normal.rows >= _SHOWS_SLOW_CHANGES:
            self.earlier = normal
        is_steady = self.past.is_full and self.own is not None and normal.is_like(self.own)
        self.take_up(normal, seen, min(self._calm + 1, _MOST_CALM) if is_steady else 0)
        return True

    def fit_soon(self, seen: int) -> None:
        """Something new has been taken as normal, and would be reported each time until the next fit."""
        self.due = min(self.due, seen + _SOON)

    def note_change(self, start: int) -> None:
        """The rows from `start` on have become normal."""
        self._changed, self.earlier = start, None

    def fit(self, seen: int) -> bool:
        """Ahead of the schedule, from however few rows."""
        if normal := self._fitted():
            self.take_up(normal, seen)
        return normal is not None

    def take_up(self, normal: Normal, seen: int, calm: int = 0) -> None:
        self.own, self._calm = normal, calm
        self.due = seen + int(_GROWTH * normal.rows * 2**calm) + 1

    def pin(self, normal: Normal | None) -> None:
        self.own, self.pinned, self.earlier = self.own or self.pinned, normal, None

    def forget(self, start: int, seen: int) -> None:
        """The rows from number `start` on."""
        self.past.mark(start, seen, ABSENT)
        self.earlier, self._changed = None, self._changed if self._changed < start else _NEVER

    def start_over(self, seen: int) -> None:
        """From whatever the past has, which may be too little."""
        if not self.fit(seen):
            self.own, self.due = None, seen + FIRST_FIT

    def state(self, with_rows: bool) -> State:
        return {
            "normals": [normal and normal.state() for normal in (self.own, self.pinned, self.earlier)],
            "due": self.due,
            "calm": self._calm,
            "changed": self._changed,
            "past": self.past.state() if with_rows else None,
        }

    def restore(self, state: State, seen: int) -> None:
        self.own, self.pinned, self.earlier = (
            None if each is None else Normal.restored(each) for each in state["normals"]
        )
        self.due = whole(state["due"], "the next fit")
        self._changed = whole(state["changed"], "the last change")
        self._calm = whole(state["calm"], "the calm fits", 0, _MOST_CALM)
        if state["past"] is not None:
            self.past.restore(state["past"], seen)

"""Follows rows from state to state by one `Table`, for the live monitor or for a scan."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec
import numpy as np

from somstream.kernels.jit import run
from somstream.kernels.monitor import states as kernels
from somstream.models.features.layout import Layout, as_objects
from somstream.models.monitor.normal import places_of
from somstream.models.monitor.states.table import MOST_ID, Table, new_contest
from somstream.models.monitor.watcher import time_or_none
from somstream.models.state import State, fill, real, require
from somstream.protocol.arrays import Floats
from somstream.protocol.states import OperatingState, Span

_RECENT_ROWS = 1024  # for which the states are kept, since an incident may be dated back

Tallies = dict[int, tuple[float, float]]
"""For each state, the rows with a value in the stays that have ended, and how many those stays were."""


class Stay(NamedTuple):
    state: int
    start: int
    start_time: float | None


class Switch(NamedTuple):
    ended: Span | None
    began: Stay
    noticed_time: float


class Follower:
    def __init__(self, table: Table, first: int) -> None:
        """`first` is the number of the first row."""
        self.stay = Stay(-1, first, None)
        """The present one. Its state is -1 until a row has had a value."""
        self.seen, self.time = first, math.nan
        """The number of the next row, and the time of the last."""
        self.tallies: Tallies = {}
        self._filled = self._filled_before = 0.0
        """The rows that have had a value: all, and those before the present stay."""
        self._recent: list[tuple[int, int]] = []
        self.use(table)

    def use(self, table: Table) -> None:
        """Take up another table. If it lacks the present state, `switch_to` must follow."""
        self.table, self._rule, self._contest = table, table.rule(), new_contest(len(table.ids))

    def follow(self, rows: Floats, times: Floats) -> list[Switch]:
        """The switches that these rows show. One may date from earlier rows. `times` may be empty."""
        ids, first, now = self.table.ids, self.seen, self._contest.now
        if not len(rows):
            return []
        if self.stay.start == first and len(times):
            self.stay = self.stay._replace(start_time=time_or_none(times.item(0)))
        now[0], now[1] = ids.index(self.stay.state) if self.stay.state > 0 else -1, self.time
        now[2] = self._filled
        self.seen, self.time = first + len(rows), times.item(len(rows) - 1) if len(times) else math.nan
        found = np.empty((len(rows), kernels.SWITCH_FIELDS))
        patience = self.table.patience
        count = run(kernels.follow_states, self._rule, self._contest, patience, rows, times, first, found)
        self._filled = now.item(2)
        return [
            self._switch(Stay(ids[int(state)], int(start), time_or_none(time)), filled, before, noticed, 0)
            for _, start, time, before, filled, state, noticed in found[:count].tolist()
        ]

    def switch_to(self, new: Stay, time_before: float, holds_from: int) -> Switch:
        """`state_at` gives the new state from the row `holds_from`, or its start. `recount` must follow."""
        filled = max(self._filled - (self.seen - new.start), self._filled_before)
        return self._switch(new, filled, time_before, self.time, holds_from)

    def recount(self, tallies: Tallies, rows_of_stay: float) -> None:
        """Take these for the stays that have ended, and for the present one."""
        self.tallies, self._filled_before = tallies, self._filled - rows_of_stay

    def _switch(
        self, new: Stay, filled: float, time_before: float, noticed: float, holds_from: int
    ) -> Switch:
        old, ended = self.stay, None
        # The first state is a guess from one row, until it has lasted as long as a switch takes.
        is_brief = (filled - self._filled_before) * kernels.MOST_EVIDENCE <= self.table.patience
        if old.state < 0 or (is_brief and not self.tallies):
            new = old._replace(state=new.state)
        else:
            ended = Span(old.state, old.start, new.start - 1, old.start_time, time_or_none(time_before))
            rows, stays = self.tallies.get(old.state, (0, 0))
            self.tallies[old.state] = rows + filled - self._filled_before, stays + 1
            self._filled_before = filled
        self.stay = new
        self._recent.append((max(new.start, holds_from), new.state))
        return Switch(ended, new, noticed)

    def open_span(self) -> list[Span]:
        state, start, time = self.stay
        return [Span(state, start, self.seen - 1, time, time_or_none(self.time))] * (state > 0)

    def state_at(self, row: int) -> int | None:
        """For a recent row, or one that `forget` was told to keep."""
        place = self._place_of(row)
        return None if place < 0 else self._recent[place][1]

    def _place_of(self, row: int) -> int:
        return bisect_right(self._recent, row, key=lambda entry: entry[0]) - 1

    def forget(self, keep: Iterable[int]) -> None:
        """The states of all but the recent rows, and those to `keep`."""
        if (oldest := self._place_of(self.seen - _RECENT_ROWS)) > 0:
            kept = sorted({place for place in map(self._place_of, keep) if 0 <= place < oldest})
            self._recent[:oldest] = [self._recent[place] for place in kept]

    def states(self, names: Mapping[int, str], layout: Layout) -> list[OperatingState]:
        """By id."""
        places, states = places_of(layout.all_parts, self.table.parts), []
        columns = np.where(places < 0, np.nan, self.table.shown_centers()[:, places])
        centers = as_objects(layout.to_features(columns))
        shares, contrasts = self.shares(), np.zeros((layout.count, len(centers)))
        np.maximum.at(contrasts, [feature for feature, _ in self.table.parts], self.table.contrasts().T)
        for state, center, contrast in sorted(
            zip(self.table.ids, centers.tolist(), contrasts.T.round(2).tolist(), strict=True)
        ):
            (rows, stays), plain = self._tally(state), [each if each == each else None for each in center]
            is_current, dwell = state == self.stay.state, rows / (stays or 1)
            since = self.stay[1:] if is_current else (None, None)
            states.append(
                OperatingState(
                    state, names.get(state), shares[state], plain, contrast, dwell, is_current, *since
                )
            )
        return states

    def shares(self) -> dict[int, float]:
        rows = {state: self._tally(state)[0] for state in self.table.ids}
        total = sum(rows.values()) or 1
        return {state: own / total for state, own in rows.items()}

    def _tally(self, state: int) -> tuple[float, float]:
        rows, stays = self.tallies.get(state, (0, 0))
        present = (state == self.stay.state) * (self._filled - self._filled_before)
        return rows + present, stays + (present > 0)  # A rollback may have left the present stay no rows.

    def state(self) -> State:
        return {
            "stay": list(self.stay),
            "time": time_or_none(self.time),
            "tallies": [[state, *tally] for state, tally in self.tallies.items()],
            "filled": [self._filled, self._filled_before],
            "recent": self._recent,
            "rivals": self._contest.rivals,
        }

    def restore(self, state: State, seen: int) -> None:
        self.stay, self.seen = msgspec.convert(state["stay"], Stay), seen
        require(
            self.stay.state in (-1, *self.table.ids) and 0 <= self.stay.start <= seen, "the present state"
        )
        time = msgspec.convert(state["time"], float | None)
        self.time = math.nan if time is None else time
        times = [each for each in (time, self.stay.start_time) if each is not None]
        require(all(abs(each) <= 1e12 for each in times), "a state's time")
        tallies = msgspec.convert(state["tallies"], list[tuple[int, float, float]])
        require(all(0 <= count <= 2**62 for tally in tallies for count in tally), "the time in a state")
        self.tallies = {own: (rows, stays) for own, rows, stays in tallies}
        self._filled, self._filled_before = (
            real(each, "a row count", -(2**53), 2**53) for each in state["filled"]
        )
        require(self._filled_before <= self._filled, "the rows of the present stay")
        self._recent = msgspec.convert(state["recent"], list[tuple[int, int]])
        require(all(0 <= row <= seen and 0 < own <= MOST_ID for row, own in self._recent), "a recent state")
        rivals = self._contest.rivals
        fill(rivals, state["rivals"], "a rival state", -(2**53), 2**53, allows_nan=True)
        starts = rivals[rivals[:, kernels.LEAD] != 0, kernels.START]
        require(((starts > self.stay.start) & (starts < seen)).all(), "a rival state")

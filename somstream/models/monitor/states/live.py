"""The states of a live model: it follows the learned rows, and now and then looks for states anew."""

import math
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np

from somstream.models.features.layout import Layout
from somstream.models.monitor.normal import Parts
from somstream.models.monitor.past import PastRows
from somstream.models.monitor.states.fitting import MIN_ROWS_TO_PART, find_strange, fit_states
from somstream.models.monitor.states.follower import Follower, Stay, Switch, Tallies
from somstream.models.monitor.states.ids import Known
from somstream.models.monitor.states.names import Labelled, NamedTable, names_from, voted_names
from somstream.models.monitor.states.table import MOST_ID, Table, have_values, path_of
from somstream.models.monitor.states.view import SLICE
from somstream.models.monitor.watcher import time_or_none
from somstream.models.state import State, fill, real, require, whole
from somstream.protocol.arrays import Array, Floats, Integers
from somstream.protocol.states import OperatingState, unknown_state

_FIRST_FIT = 128  # rows
_LOOK_EVERY = 256  # rows, for those that no state explains
_GROWTH = 0.5  # of the rows last fitted, after which they are fitted again
_GROWTH_AFTER_CHANGE, _GROWTH_OF_MOTIONS = 0.3, 0.15
_FEW_ROWS, _SHORT_WAIT, _WAIT = 2048, 256, 512  # Most states come early, while a fit costs little.
_LONGEST_WAITS = 8  # times the usual one, to which waits double while the states stay the same
_STRANGE_ROWS, _MOST_STRANGE_ROWS = 256, 640  # that bring a fit forward
_MORE_STRANGE_ROWS = 128  # after each such fit that found nothing new
_ENOUGH_ROWS = 2048  # in the past, to fit again what a version knew from more
_SAME_ROWS = 0.3  # of a state's rows, by which they may change if it was neither split nor joined
_SAME_STAYS = 2.5  # times, by which an estimate of its stays may be off
_KEPT_TIMES = 1024  # of the latest rows. A state that was just found is dated back by at most so many.
_MOST_FORGOTTEN = 64  # runs of rows


class LiveStates:
    """Everything that it does falls on row numbers, so batches, reads and restarts change nothing."""

    def __init__(self, parts: Parts, seen: int, last_id: int = 0) -> None:
        self._parts, self._known = parts, Known(None, seen, None, last_id)
        self._follower: Follower | None = None
        self._names: dict[int, str] = {}
        self._due, self._strange, self._most_strange = seen + _FIRST_FIT, 0, _STRANGE_ROWS
        self._times = np.full(_KEPT_TIMES, np.nan)
        self._seconds: dict[int, float] = {}
        """In each state, up to the last switch. They go by when a switch was noticed, so that none falls."""
        self._switches, self._switch_time = 0, math.nan
        self._forgotten: list[tuple[int, int]] = []
        """The start and stop of each run of rows that was rolled back, in order."""
        self.news: list[Switch] = []
        """For the caller to take."""

    @staticmethod
    def full_bytes(width: int) -> int:
        return 4 * Table.full_bytes(width) + 8 * _KEPT_TIMES + 2**14

    def anew(self, seen: int) -> "LiveStates":
        """One that knows no states, and uses none of these ids."""
        return LiveStates(self._parts, seen, self._known.last_id)

    def rows_to_take(self, seen: int) -> int:
        """The most that `follow` takes at once."""
        return max(min(self._due - seen, _LOOK_EVERY - seen % _LOOK_EVERY), 1)

    def follow(self, rows: Floats, times: Floats, first: int, past: PastRows) -> None:
        """Rows that were just added to the past, the first of which has the number `first`."""
        seen, place = first + len(rows), first % _KEPT_TIMES
        self._times[place : place + len(rows)] = times[: len(rows)] if len(times) else math.nan
        if follower := self._follower:
            if math.isnan(self._switch_time) and len(times):
                self._switch_time = times.item(0)
            for switch in follower.follow(rows, times):
                self._note(switch)
            if not seen % _LOOK_EVERY:
                self._strange += _count_strange(follower.table, past.latest(_LOOK_EVERY))
        if seen >= self._due or self._strange >= self._most_strange:
            self._fit(past, seen)

    def _note(self, switch: Switch) -> None:
        if switch.ended:
            state = switch.ended.state
            self._seconds[state] = self._seconds.get(state, 0.0) + self._seconds_until(switch.noticed_time)
            self._switches, self._switch_time = self._switches + 1, switch.noticed_time
        if self._switches:  # The first state is no news, but the one after a rollback is.
            self.news.append(switch)

    def _seconds_until(self, time: float) -> float:
        return time - self._switch_time if time > self._switch_time else 0.0

    def _fit(self, past: PastRows, seen: int) -> None:
        (rows, numbers), old, was_early = past.every_row(), self._known.table, seen < self._due
        self._strange = 0
        if (lacking := max(min(old.rows // 2, _ENOUGH_ROWS) if old else 0, _FIRST_FIT) - len(rows)) > 0:
            self._due = seen + lacking
            return
        waited = seen - self._known.seen
        self._known, awaited = fit_states(
            rows, numbers, past.normal_numbers(), self._parts, self._known, seen
        )
        table = self._known.table
        assert table is not None
        has_changed = old is None or set(table.ids) != set(old.ids)
        # A new way of moving may lie within the old ones, and then brings no fit forward.
        growth = _GROWTH_OF_MOTIONS if table.by_motion else _GROWTH_AFTER_CHANGE if has_changed else _GROWTH
        wait = (
            max(_SHORT_WAIT, MIN_ROWS_TO_PART - len(rows))
            if len(rows) < _FEW_ROWS
            else int(growth * len(rows))
        )
        if past.is_full and not (has_changed or table.by_motion):
            wait = min(max(wait, 2 * waited), _LONGEST_WAITS * wait)
        self._due = seen + (min(wait, _WAIT) if awaited else wait)
        more = min(max(self._most_strange, _STRANGE_ROWS) + _MORE_STRANGE_ROWS, _MOST_STRANGE_ROWS)
        self._most_strange = awaited or (more if was_early and not has_changed else _STRANGE_ROWS)
        follower = self._take_up(table, seen)
        if has_changed:
            path = _ids_of(table, rows)
            began = np.flatnonzero(path != path[-1]).max(initial=-1) + 1
            self._enter(follower, int(path[-1]), int(numbers[began]))
            self._recount(follower, path, rows, numbers, follower.tallies)

    def _recount(
        self, follower: Follower, path: Integers, rows: Floats, numbers: Integers, counted: Tallies
    ) -> None:
        """Estimate each state's rows and stays from a past that may be thinned, and its rows' states."""
        stay, is_filled = follower.stay, have_values(rows)
        count, numbers = int(np.searchsorted(numbers, stay.start)), self._closed_up(numbers)
        estimated = _tallies(path[:count], numbers[:count], is_filled[:count], stay.state)
        is_thinned = bool((np.diff(numbers) > 1).any())
        share = float(is_filled[count:].mean()) if count < len(rows) else 1.0
        start, seen = self._closed_up(np.array([stay.start, follower.seen])).tolist()
        tallies = _with_counted_stays(estimated, counted) if is_thinned else estimated
        follower.recount(tallies, round(share * (seen - start)))

    def _closed_up(self, numbers: Integers) -> Integers:
        """As if the rows that were rolled back had never come. Unlike thinned ones, they have no share."""
        for start, stop in reversed(self._forgotten):
            numbers = numbers - np.clip(numbers - start, 0, stop - start)
        return numbers

    def _take_up(self, table: Table, seen: int) -> Follower:
        if self._follower is None:
            self._follower = Follower(table, seen)
            self._follower.time = self._switch_time = self._time_of(seen - 1)
        self._follower.use(table)
        self._seconds = {state: own for state, own in self._seconds.items() if state in table.ids}
        return self._follower

    def _enter(self, follower: Follower, state: int, began: int) -> None:
        """Other states than before put the rows from number `began` on in this one."""
        now, seen = follower.stay, follower.seen
        if state == now.state and began <= now.start + SLICE:
            return
        is_first = now.state < 0
        start = max(began, seen + 1 - _KEPT_TIMES, 0 if is_first else min(now.start + 1, seen - 1))
        stay = Stay(state, start, time_or_none(self._time_of(start)))
        if state == now.state:  # What seemed one stay was broken by a visit to a new state.
            follower.stay = stay
            return
        if is_first:
            follower.stay = stay._replace(state=-1)
        # An incident that came with a new state began in the one that was known then.
        self._note(follower.switch_to(stay, self._time_of(start - 1), 0 if is_first else seen))

    def _time_of(self, row: int) -> float:
        return float(self._times[row % _KEPT_TIMES])

    def go_back(self, version: NamedTable | None, past: PastRows, start: int, seen: int) -> None:
        """Go on from a version's states, or with None from those of the past. The names stay.

        The past has lost its rows from number `start` on.
        """
        earlier = [(first, min(stop, start)) for first, stop in self._forgotten if first < start]
        self._forgotten = [*earlier, (min(start, seen), seen)][-_MOST_FORGOTTEN:]
        table = version and version.table.in_columns(self._parts)
        self._known = self._known.gone_back(table, self._parts, seen)
        self._strange, self._due = 0, seen + _WAIT
        if version and table:
            if self._follower is None:  # The model starts from this version.
                self._names = version.given | self._names
            follower, (rows, numbers) = self._take_up(table, seen), past.every_row()
            if follower.stay.state not in table.ids:  # The next row will tell.
                follower.stay, self._switch_time = Stay(-1, seen, None), follower.time
            self._recount(follower, _ids_of(table, rows), rows, numbers, {})
        else:
            self._follower = None
            self._fit(past, seen)

    def move_columns(self, parts: Parts) -> None:
        self._parts = parts
        if self._follower:
            self._follower.use(table := self._follower.table.in_columns(parts))
            self._known = self._known._replace(table=table)

    def state_at(self, row: int) -> int | None:
        return self._follower.state_at(row) if self._follower else None

    def forget(self, keep: Iterable[int]) -> None:
        if self._follower:
            self._follower.forget(keep)

    def give_name(self, state: int, name: str | None) -> None:
        if not (self._follower and (state in self._follower.table.ids or state in self._names)):
            raise unknown_state(state)
        self._names.pop(state, None)
        self._names |= {} if name is None else {state: name}

    def named(self, labelled: Labelled | None) -> NamedTable | None:
        """What a version holds."""
        if self._follower is None:
            return None
        table = self._follower.table
        given = {state: name for state, name in self._names.items() if state in table.ids}
        return NamedTable(table, given, voted_names(table, labelled) if labelled else {})

    def states(self, layout: Layout, labelled: Labelled | None) -> list[OperatingState]:
        named = self.named(labelled)
        return self._follower.states(named.names, layout) if self._follower and named else []

    def take_events(self, labelled: Labelled | None) -> list[dict[str, Any]]:
        """The fields of one for each switch since the last call."""
        news, self.news = self.news, []
        names = self._names | (named.names if (named := self.named(labelled)) else {})
        return [
            began._asdict() | {"name": names.get(began.state), "previous": ended and ended.state}
            for ended, began, _ in news
        ]

    def stats(self, labelled: Labelled | None) -> dict[str, Any]:
        """Plain values for `describe`."""
        if not ((follower := self._follower) and (named := self.named(labelled))):
            return {}
        now, seconds = follower.stay.state, dict.fromkeys(follower.table.ids, 0.0) | self._seconds
        seconds[now] = seconds.get(now, 0.0) + self._seconds_until(follower.time)
        states = [
            {"id": state, "name": named.names.get(state), "share": share, "seconds": seconds[state]}
            for state, share in sorted(follower.shares().items())
        ]
        return {"state": now if now > 0 else None, "states": states, "state_switches": self._switches}

    def state(self) -> State:
        follower, known = self._follower, self._known
        return {
            "tables": [table and table.state() for table in (follower and follower.table, known.retired)],
            "fitted": known.seen,
            "last_id": known.last_id,
            "follower": follower and follower.state(),
            "names": list(self._names.items()),
            "due": self._due,
            "strange": [self._strange, self._most_strange],
            "times": None if np.isnan(self._times).all() else self._times,
            "seconds": list(self._seconds.items()),
            "forgotten": self._forgotten,
            "switches": self._switches,
            "switch_time": time_or_none(self._switch_time),
        }

    def restore(self, state: State, seen: int) -> None:
        """For new ones."""
        table, retired = (None if each is None else Table.restored(each) for each in state["tables"])
        last_id = whole(state["last_id"], "the last state's id", 0, MOST_ID)
        require(all(max(each.ids) <= last_id for each in (table, retired) if each), "a state's id")
        self._known = Known(table, whole(state["fitted"], "the last fit of states"), retired, last_id)
        if table:
            require(table.parts == self._parts, "the states' columns")
            self._follower = Follower(table, seen)
            self._follower.restore(state["follower"], seen)
        self._names, self._due = names_from(state["names"]), whole(state["due"], "the next fit of states")
        self._strange, self._most_strange = (whole(each, "the strange rows") for each in state["strange"])
        if state["times"] is not None:
            fill(self._times, state["times"], "the latest times", -1e12, 1e12, allows_nan=True)
        seconds = msgspec.convert(state["seconds"], list[tuple[int, float]])
        self._seconds = {own: real(each, "the time in a state") for own, each in seconds}
        self._forgotten = msgspec.convert(state["forgotten"], list[tuple[int, int]])
        edges = [0, *(edge for run in self._forgotten for edge in run), seen]
        require(len(self._forgotten) <= _MOST_FORGOTTEN and edges == sorted(edges), "the forgotten rows")
        self._switches, time = whole(state["switches"], "the switches"), state["switch_time"]
        self._switch_time = math.nan if time is None else real(time, "the last switch", -1e12, 1e12)


def _count_strange(table: Table, rows: Floats) -> int:
    slices = rows[len(rows) % SLICE :].reshape(-1, SLICE, rows.shape[1])
    is_strange = find_strange(slices, table.centers, table.spreads)
    if not np.count_nonzero(is_strange):
        return 0
    lasts = is_strange[1:] & is_strange[:-1]  # One alone is a glitch, or a switch.
    return SLICE * (int(np.count_nonzero(lasts)) + bool(lasts.any()))


def _ids_of(table: Table, rows: Floats) -> Integers:
    return np.array(table.ids)[path_of(table.rule(), rows, table.patience)]


def _with_counted_stays(estimated: Tallies, counted: Tallies) -> Tallies:
    """A thinned past holds few switches, so a state that is much as before keeps its mean stay."""
    tallies = dict(estimated)
    for state, (rows, stays) in estimated.items():
        old_rows, old_stays = counted.get(state, (0, 0))
        is_like = stays / _SAME_STAYS < old_stays < stays * _SAME_STAYS
        if is_like and abs(rows - old_rows) < _SAME_ROWS * old_rows:
            tallies[state] = rows, old_stays * rows / old_rows
    return tallies


def _tallies(path: Integers, numbers: Integers, is_filled: Array, now: int) -> Tallies:
    """From the rows before the present stay, which is in the state `now`."""
    if len(path) < 2:
        return {}
    # The rows of a gap are shared among the kept rows near it.
    edges = np.append(np.arange(0, len(path), _LOOK_EVERY), len(path))
    weights = np.repeat(np.diff(np.append(numbers, numbers[-1] + 1)[edges]) / np.diff(edges), np.diff(edges))
    states, weights = path[is_filled], weights[is_filled]
    if (path == now).all():  # States were joined, so no stay has ended.
        return {now: (float(weights.sum()), 0)}
    is_switch = (path[1:] != path[:-1]) & (np.diff(numbers) == 1)
    ends = np.concatenate([path[1:][is_switch], path[:-1][is_switch], path[[0, -1]]])
    tallies = {}
    for state in np.unique(states[np.diff(states, prepend=0) != 0]).tolist():
        rows, kept = float(weights @ (states == state)), int(np.count_nonzero(states == state))
        tallies[state] = rows, max(int(np.count_nonzero(ends == state)) / 2, 1) * rows / kept
    return tallies

"""Finding the states in past rows, and giving each the id that its rows had before."""

from typing import NamedTuple

import numpy as np

from somstream.models.monitor.normal import Parts
from somstream.models.monitor.states import groups, levels, motions
from somstream.models.monitor.states.groups import Grouping
from somstream.models.monitor.states.table import Table, path_of
from somstream.models.monitor.states.view import SLICE, THIN_SLICE, View
from somstream.protocol.arrays import Array, Floats, Integers
from somstream.protocol.states import MOST_STATES

MIN_ROWS_TO_PART = 512
MOST_RETIRED = 16

_MOST_THIN_ROWS = 6144
_STRANGE = 4.0  # spreads from a state's center
_LEVELS_SUFFICE = 0.25  # of the variance. If levels leave less than this, no motions are sought.
_EVERY = 4  # One row in so many is followed through the last table.
_MIN_INHERITED = 0.2  # of the rows that had an id, for a state to take it
_SAME, _ELSEWHERE = 3.0, 5.0  # deviations between centers
_SAME_SPREAD = 2.0


class Known(NamedTuple):
    """What earlier fits have found."""

    table: Table | None
    seen: int
    """The number of the first row that came after the table's."""
    retired: Table | None
    """States that were joined to others, and may be parted again. Only their centers and spreads count."""
    last_id: int


class Fit(NamedTuple):
    known: Known
    numbers: Integers
    """[slice]: the number of its first row."""
    path: Integers
    """[slice]: its state's index."""


def find_strange(table: Table, means: Floats) -> Array:
    """[slice]: whether its means, in the user's units, lie outside every state."""
    reach = _STRANGE * table.spreads + 1e-6 * np.abs(table.centers)
    is_outside = np.abs(means - table.centers[:, None]) > reach[:, None]
    return np.asarray(is_outside.any(2).all(0))


def fit_states(rows: Floats, numbers: Integers, parts: Parts, known: Known, seen: int) -> Fit:
    """From at least `SLICE` rows, in order, and their numbers. `seen` is the number of the next row."""
    old = known.table and known.table.in_columns(parts)
    view, before, grouping = _search(rows, numbers, old, SLICE)
    if len(view.rows) >= MIN_ROWS_TO_PART and grouping.patience != motions.PATIENCE and view.has_brief_stays():
        thin = _search(rows[-_MOST_THIN_ROWS:], numbers[-_MOST_THIN_ROWS:], old, THIN_SLICE)
        if len(thin[2].covariances) > len(grouping.covariances):
            view, before, grouping = thin
    own = groups.members(grouping.path) if grouping.path.any() else np.ones((1, len(before)))
    centers = groups.averaged(own, view.values)
    spreads = np.sqrt(groups.averaged(own, np.square(view.values - centers[grouping.path])))
    states = _States(_in_users_units(view, centers), spreads * _units(view), grouping.covariances)

    ids = _inherit(own, np.where(view.numbers < known.seen, before, -1), old.ids if old else ())
    left = _left_behind(ids, old, known.retired and known.retired.in_columns(parts))
    last_id, shared = known.last_id, np.average(grouping.covariances, 0, own.sum(1))
    shape = view.axes @ groups.whitening(shared)
    places = centers @ shape
    apart = {state: np.linalg.norm(view.standard(each[0]) @ shape - places, axis=1) for state, each in left.items()}
    for group in np.argsort(own.argmax(1)).tolist():
        if not ids[group]:
            alike = [
                (apart[state][group], state)
                for state, (_, spread) in left.items()
                if apart[state][group] < _SAME and _has_like_spread(spread, states.spreads[group])
            ]
            ids[group] = min(alike)[1] if alike else (last_id := last_id + 1)
            left.pop(ids[group], None)

    # A state whose rows have left the past is still a state, unless another has taken its place.
    for state in old.ids if old else ():
        is_elsewhere = state in left and apart[state].min() > _ELSEWHERE
        if is_elsewhere and len(ids) < MOST_STATES:
            ids, states = [*ids, state], states.with_another(*left.pop(state), shared)
    table = _table(view, parts, ids, states, grouping.patience)
    retired = None
    if gone := list(left)[:MOST_RETIRED]:
        centers, spreads = np.array([left[state] for state in gone]).swapaxes(0, 1)
        retired = _table(view, parts, gone, _States(centers, spreads, np.array([shared] * len(gone))), 0.0)
    return Fit(Known(table, seen, retired, last_id), view.numbers, grouping.path)


class _States(NamedTuple):
    centers: Floats
    spreads: Floats
    covariances: Floats

    def with_another(self, *state: Floats) -> "_States":
        return _States(*(np.concatenate([own, each[None]]) for own, each in zip(self, state, strict=True)))


def _search(rows: Floats, numbers: Integers, old: Table | None, size: int) -> tuple[View, Integers, Grouping]:
    """The rows in slices of this size, each slice's index in the old table or -1, and how they group now."""
    view = View(rows, numbers, old.centers if old else rows[:0], size)
    before, is_strange = np.full(len(view.means), -1), np.zeros(len(view.means), bool)
    if old:
        each, is_strange = size // _EVERY, find_strange(old, _in_users_units(view, view.values))
        path = path_of(old.rule(), view.rows[::_EVERY], old.patience / _EVERY)
        before = np.where(is_strange, -1, path[each // 2 :: each])
    places, center = view.places.reshape(-1, len(view.blur)), view.means.mean(0)
    whole = (places.T @ places) / len(places) - np.outer(center, center) + view.blur
    best = Grouping(np.zeros(len(before), np.int64), whole[None], levels.patience_for(size))
    if len(places) < MIN_ROWS_TO_PART:
        return view, before, best
    best = levels.find_levels(view, before, is_strange) or best
    unexplained = np.trace(best.covariances[0] - view.blur)
    if size == SLICE and unexplained > _LEVELS_SUFFICE * np.trace(whole - view.blur):
        had_motions = old is not None and old.patience == motions.PATIENCE
        other = motions.find_motions(view, before, had_motions)
        if other and len(other.covariances) + had_motions > len(best.covariances):
            best = other
    return view, before, best


def _units(view: View) -> Floats:
    """[column]: the size of one standard value, or 0 for a column that never varied."""
    gain = view.frame[1]
    return np.asarray((gain > 0) / np.where(gain > 0, gain, 1))


def _in_users_units(view: View, values: Floats) -> Floats:
    return np.where(view.is_known, view.frame[0] + values * _units(view), np.nan)


def _inherit(own: Floats, before: Integers, old_ids: tuple[int, ...]) -> list[int]:
    """[group]: the id with which it shares most slices, the largest share first, or 0."""
    shared, ids = own @ (before[:, None] == np.arange(len(old_ids))), [0] * len(own)
    shared[shared < _MIN_INHERITED * shared.sum(0)] = 0
    while shared.any():
        group, state = divmod(int(shared.argmax()), len(old_ids))
        ids[group], shared[group], shared[:, state] = old_ids[state], 0, 0
    return ids


def _left_behind(ids: list[int], *tables: Table | None) -> dict[int, tuple[Floats, Floats]]:
    """The center and the spread of each earlier state whose id is not among these."""
    return {
        state: (table.centers[at], table.spreads[at])
        for table in tables
        if table
        for at, state in enumerate(table.ids)
        if state not in ids
    }


def _has_like_spread(first: Floats, second: Floats) -> bool:
    both = (first > 0) & (second > 0)
    return not both.any() or np.abs(np.log(first[both] / second[both])).mean() < np.log(_SAME_SPREAD)


def _table(view: View, parts: Parts, ids: list[int], states: _States, patience: float) -> Table:
    shapes, axes = groups.on_all_axes(groups.whitening(states.covariances), 2), groups.on_all_axes(view.axes, 1)
    return Table(parts, tuple(ids), states.centers, states.spreads, view.frame, axes, shapes, patience)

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

_MOST_THIN_ROWS = 4096
_STRANGE = 4.0  # spreads from a state's center
_LEVELS_SUFFICE = 0.25  # of the variance. If levels leave less than this, no motions are sought.
_EVERY = 4  # One row in so many is followed through the last table.
_MIN_INHERITED = 0.2  # of the rows that had an id, for a state to take it
_SAME, _ELSEWHERE, _FAR_OFF = 4.0, 5.0, 8.0  # deviations between centers
_SAME_SPREAD = 2.0
_HARDLY_ANY, _RARE = 128, 512  # rows


class Known(NamedTuple):
    """What earlier fits have found."""

    table: Table | None
    seen: int
    """The number of the first row that came after the table's."""
    retired: Table | None
    """States that were joined to others, and may be parted again. Only their centers and spreads count."""
    last_id: int


class _Shape(NamedTuple):
    """Of one state, as in a `Table`."""

    center: Floats
    spread: Floats
    covariance: Floats

    def is_like(self, other: "_Shape") -> bool:
        """In spread, since states that differ in motion may share a center."""
        both = (self.spread > 0) & (other.spread > 0)
        ratios = np.abs(np.log(self.spread[both] / other.spread[both]))
        return bool(ratios.sum() <= len(ratios) * np.log(_SAME_SPREAD))


class _Search(NamedTuple):
    view: View
    before: Integers
    """[slice]: its state's index in the last table, or -1."""
    grouping: Grouping


def find_strange(table: Table, means: Floats) -> Array:
    """[slice]: whether its means, in the user's units, lie outside every state."""
    reach = _STRANGE * table.spreads + 1e-6 * np.abs(table.centers)
    is_outside = np.abs(means - table.centers[:, None]) > reach[:, None]
    return np.asarray(is_outside.any(2).all(0))


def fit_states(rows: Floats, numbers: Integers, parts: Parts, known: Known, seen: int) -> Known:
    """From at least `SLICE` rows, in order, and their numbers. `seen` is the number of the next row."""
    old, retired = (table and table.in_columns(parts) for table in (known.table, known.retired))
    view, before, grouping = _search(rows, numbers, old, SLICE)
    if len(rows) >= MIN_ROWS_TO_PART and not grouping.by_motion and view.has_brief_stays():
        thin = _search(rows[-_MOST_THIN_ROWS:], numbers[-_MOST_THIN_ROWS:], old, THIN_SLICE)
        if len(thin.grouping.covariances) > len(grouping.covariances):
            view, before, grouping = thin
    own = groups.members(grouping.path)
    settled = own if grouping.by_motion else _settled(own)
    centers = groups.averaged(settled, view.values)
    if not view.has.all():  # Where a state has real readings, those that were filled in do not count.
        counts = settled @ view.has
        centers = np.where(counts > 0, settled @ (view.values * view.has) / np.maximum(counts, 1), centers)
    spreads = np.sqrt(groups.averaged(settled, np.square(view.values - centers[grouping.path])))
    found = list(map(_Shape, view.in_users_units(centers), spreads * view.units, grouping.covariances))

    shared = groups.averaged(own.sum(1)[None], grouping.covariances)[0]
    ids = _inherit(own, np.where(view.numbers < known.seen, before, -1), old.ids if old else ())
    left = {
        state: _Shape(table.centers[at], table.spreads[at], shared)
        for table in filter(None, (retired, old))
        for at, state in enumerate(table.ids)
        if state not in ids
    }
    metric = view.axes @ groups.whitening(shared)
    apart = {
        state: np.linalg.norm((view.standard(shape.center) - centers) @ metric, axis=1)
        for state, shape in left.items()
    }
    last_id = known.last_id
    for group in np.argsort(own.argmax(1)).tolist():  # so that new ids go by order of appearance
        if not ids[group]:
            alike = [state for state in left if apart[state][group] < _SAME]
            if grouping.by_motion:
                alike = [state for state in alike if left[state].is_like(found[group])]
            ids[group] = min(alike) if alike else (last_id := last_id + 1)
            left.pop(ids[group], None)

    states = dict(zip(ids, found, strict=True))
    # A state that has few rows in the past, or none, is still a state, unless another has taken its place.
    for at, state in enumerate(old.ids if old else ()):
        kept = np.count_nonzero(before == at) * view.size
        least = _ELSEWHERE if kept < _HARDLY_ANY else _FAR_OFF if kept < _RARE else np.inf
        if state in left and apart[state].min() > least and len(states) < MOST_STATES:
            states[state] = left.pop(state)
    gone = dict(list(left.items())[-MOST_STATES:])
    table, retired = (_table(view, parts, each, grouping, len(rows)) for each in (states, gone))
    return Known(table, seen, retired, last_id)


def _search(rows: Floats, numbers: Integers, old: Table | None, size: int) -> _Search:
    """Group the rows, in slices of this size."""
    view = View(rows, numbers, old.centers if old else rows[:0], size)
    before, is_strange = np.full(len(view.means), -1), np.zeros(len(view.means), bool)
    if old:
        each, is_strange = size // _EVERY, find_strange(old, view.in_users_units(view.values))
        path = path_of(old.rule(), view.rows[::_EVERY], old.patience / _EVERY)
        before = np.where(is_strange, -1, path[each // 2 :: each])
    places, center = view.places.reshape(-1, len(view.blur)), view.means.mean(0)
    whole = (places.T @ places) / len(places) - np.outer(center, center) + view.blur
    best = Grouping(np.zeros(len(before), np.int64), whole[None], levels.patience_for(size))
    if len(places) < MIN_ROWS_TO_PART:
        return _Search(view, before, best)
    best = levels.find_levels(view, before, is_strange) or best
    unexplained = np.trace(best.covariances[0] - view.blur)
    if size == SLICE and unexplained > _LEVELS_SUFFICE * np.trace(whole - view.blur):
        had_motions = old is not None and old.by_motion
        other = motions.find_motions(view, before, had_motions)
        if other and len(other.covariances) + had_motions > len(best.covariances):
            best = other
    return _Search(view, before, best)


def _settled(own: Floats) -> Floats:
    """Without the first and last slice of each stay, which are partly in another state, if enough remain."""
    inner = own.copy()
    inner[:, 1:] *= own[:, :-1]
    inner[:, :-1] *= own[:, 1:]
    return np.where(3 * inner.sum(1, keepdims=True) > own.sum(1, keepdims=True), inner, own)


def _inherit(own: Floats, before: Integers, old_ids: tuple[int, ...]) -> list[int]:
    """[group]: the id with which it shares most slices, the largest share first, or 0."""
    shared, ids = own @ (before[:, None] == np.arange(len(old_ids))), [0] * len(own)
    shared[shared < _MIN_INHERITED * shared.sum(0)] = 0
    while shared.any():
        group, state = divmod(int(shared.argmax()), len(old_ids))
        ids[group], shared[group], shared[:, state] = old_ids[state], 0, 0
    return ids


def _table(
    view: View, parts: Parts, states: dict[int, _Shape], grouping: Grouping, rows: int
) -> Table | None:
    if not states:
        return None
    centers, spreads, covariances = map(np.array, zip(*states.values(), strict=True))
    axes, shapes = groups.on_all_axes(view.axes, 1), groups.on_all_axes(groups.whitening(covariances), 2)
    patience, by_motion = grouping.patience, grouping.by_motion
    return Table(parts, tuple(states), centers, spreads, view.frame, axes, shapes, patience, by_motion, rows)

"""Finding the states in past rows."""

import numpy as np

from somstream.kernels.jit import run
from somstream.kernels.monitor.slices import mark_strange
from somstream.models.monitor.normal import Parts
from somstream.models.monitor.states import faults, groups, levels, motions
from somstream.models.monitor.states.groups import Grouping
from somstream.models.monitor.states.ids import Known, Search, Shape, give_ids
from somstream.models.monitor.states.table import Table, path_of
from somstream.models.monitor.states.view import SLICE, THIN_SLICE, View
from somstream.protocol.arrays import Array, Floats, Integers

MIN_ROWS_TO_PART = 512

_MOST_THIN_ROWS = 4096
_LEVELS_SUFFICE = 0.25  # of the variance. If levels leave less than this, no motions are sought.
_FEW_NEW = 0.125  # of the rows. After fewer, levels are enough, since the search for motions is slow.
_MOST_NOVEL = 0.25  # of a group's slices. More of them show that it has moved.
_EVERY = 4  # One row in so many is followed through the last table.


def find_strange(slices: Floats, centers: Floats, spreads: Floats) -> Array:
    """[slice]: whether its means lie outside every state. `slices` is [slice, row, column]."""
    slices, centers, spreads = map(np.ascontiguousarray, (slices, centers, spreads))
    means, found = np.empty(slices.shape[2]), np.empty(len(slices), bool)
    run(mark_strange, slices, centers, spreads, means, found)
    return found


def fit_states(
    rows: Floats, numbers: Integers, normal: Integers, parts: Parts, known: Known, seen: int
) -> tuple[Known, int | None]:
    """From at least `SLICE` rows, in order, their numbers, and those of the normal ones.

    `seen` is the number of the next row. If rows have come since the last fit that may be a fault or a new
    state, it also returns how many more would make them a state.
    """
    old, retired = (table and table.in_columns(parts) for table in (known.table, known.retired))
    search = _search(rows, numbers, old, SLICE, seen - known.seen < _FEW_NEW * len(rows))
    if len(rows) >= MIN_ROWS_TO_PART and not search.grouping.by_motion and search.view.has_brief_stays():
        thin = _search(rows[-_MOST_THIN_ROWS:], numbers[-_MOST_THIN_ROWS:], old, THIN_SLICE, False)
        search = max(search, thin, key=lambda each: len(each.grouping.covariances))
    view, before, grouping = search
    lacking = faults.rows_lacking(view, grouping, normal)
    shapes = _shapes(view, grouping, (before < 0) & (view.numbers >= known.seen))
    ids, states, gone, last_id = give_ids(
        search, shapes, known._replace(table=old, retired=retired), lacking == 0
    )
    has_grown = grouping.own @ (view.numbers >= known.seen) > 0
    awaited = lacking[has_grown & np.equal(ids, 0)].tolist()
    table, retired = (_table(view, parts, each, grouping, len(rows)) for each in (states, gone))
    return Known(table, seen, retired, last_id), min(awaited, default=None)


def _shapes(view: View, grouping: Grouping, is_novel: Array) -> list[Shape]:
    """`is_novel` marks the slices that came since the last fit, and lay outside its states."""
    own = grouping.own
    settled = own if grouping.by_motion else groups.settled(own)
    if len(own) > 1 and not grouping.by_motion:
        # They may begin a new state. If they widened an old one, its next rows would bring no fit forward.
        is_few = settled @ is_novel < _MOST_NOVEL * settled.sum(1)
        settled = settled * ~np.outer(is_few, is_novel)
    centers = groups.averaged(settled, view.values)
    if not view.has.all():  # Where a state has real readings, those that were filled in do not count.
        counts = settled @ view.has
        centers = np.where(counts > 0, settled @ (view.values * view.has) / np.maximum(counts, 1), centers)
    spreads = np.sqrt(groups.averaged(settled, np.square(view.values - centers[grouping.path])))
    return list(map(Shape, view.in_users_units(centers), spreads * view.units, grouping.covariances))


def _search(rows: Floats, numbers: Integers, old: Table | None, size: int, is_soon: bool) -> Search:
    """Group the rows, in slices of this size. `is_soon` says that few have come since the last search."""
    centers, spreads = (old.centers, old.spreads) if old else (rows[:0], rows[:0])
    view, each = View(rows, numbers, centers, size), size // _EVERY
    # What was filled in for a silent sensor may differ from one search to the next.
    readings = view.in_users_units(view.values)
    readings[~view.has] = np.nan
    is_strange = find_strange(readings[:, None], centers, spreads)
    path: Integers | int = 0 if old else -1
    if old and len(old.ids) > 1:
        path = path_of(old.rule(), view.rows[::_EVERY], old.patience / _EVERY)[each // 2 :: each]
    before, whole = np.where(is_strange, -1, path), view.covariance + view.blur
    best = Grouping(
        np.zeros(len(before), np.int64), np.ones((1, len(before))), whole[None], levels.patience_for(size)
    )
    if len(view.rows) < MIN_ROWS_TO_PART:
        return Search(view, before, best)
    had_motions = old is not None and old.by_motion
    has_levels = old is not None and len(old.ids) > 1 and not had_motions
    best = levels.find_levels(view, before, has_levels) or best
    if is_soon and not had_motions and len(best.covariances) > 1:
        return Search(view, before, best)
    unexplained = (best.covariances[0] - view.blur).trace()
    if size == SLICE and unexplained > _LEVELS_SUFFICE * view.covariance.trace():
        other = motions.find_motions(view, before, best.own, had_motions)
        # Levels that leave so much unexplained may be only the phases of known motions.
        if other and (had_motions or len(other.covariances) > len(best.covariances)):
            best = other
    return Search(view, before, best)


def _table(view: View, parts: Parts, states: dict[int, Shape], grouping: Grouping, rows: int) -> Table | None:
    if not states:
        return None
    centers, spreads, covariances = map(np.array, zip(*states.values(), strict=True))
    axes, shapes = groups.on_all_axes(view.axes, 1), groups.on_all_axes(groups.whitening(covariances), 2)
    patience, by_motion = grouping.patience, grouping.by_motion
    return Table(parts, tuple(states), centers, spreads, view.frame, axes, shapes, patience, by_motion, rows)

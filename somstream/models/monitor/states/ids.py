"""Giving each state that a search found the id that it had before, if it had one."""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from somstream.models.monitor.normal import Parts
from somstream.models.monitor.states import gaps, groups
from somstream.models.monitor.states.groups import Grouping
from somstream.models.monitor.states.table import Table
from somstream.models.monitor.states.view import View
from somstream.protocol.arrays import Array, Floats, Integers
from somstream.protocol.states import MOST_STATES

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

    def gone_back(self, table: Table | None, parts: Parts, seen: int) -> "Known":
        """With a version's table, or none. All other states are retired, so that they may return."""
        kept = table.ids if table else ()
        tables = [each.in_columns(parts) for each in (self.retired, self.table) if each]
        others = {
            state: (each.centers[at], each.spreads[at], each.shapes[at])
            for each in tables
            for at, state in enumerate(each.ids)
            if state not in kept
        }
        retired = None
        if ids := tuple(others)[-MOST_STATES:]:
            centers, spreads, shapes = map(np.array, zip(*(others[state] for state in ids), strict=True))
            retired = replace(tables[-1], ids=ids, centers=centers, spreads=spreads, shapes=shapes)
        return Known(table, seen, retired, max([self.last_id, *kept]))


class Shape(NamedTuple):
    """Of one state, as in a `Table`."""

    center: Floats
    spread: Floats
    covariance: Floats

    def is_like(self, other: "Shape") -> bool:
        """In spread, since states that differ in motion may share a center."""
        both = (self.spread > 0) & (other.spread > 0)
        ratios = np.abs(np.log(self.spread[both] / other.spread[both]))
        return bool(ratios.sum() <= len(ratios) * np.log(_SAME_SPREAD))


class Search(NamedTuple):
    view: View
    before: Integers
    """[slice]: its state's index in the last table, or -1."""
    grouping: Grouping


def give_ids(
    search: Search, found: list[Shape], known: Known, may_be_new: Array
) -> tuple[list[int], dict[int, Shape], dict[int, Shape], int]:
    """Each group's id, the states by id, those that are retired, and the last id.

    A group that had no id, and may not be new, gets 0. The tables must have the view's columns.
    """
    (view, before, grouping), (old, fitted, retired, last_id) = search, known
    own, old_ids = grouping.own, old.ids if old else ()
    # The longer a row has had its id, the more versions have given it out.
    ids = _inherit(own * np.maximum(fitted - view.numbers, 0), before, old_ids)
    shared = groups.averaged(own.sum(1)[None], grouping.covariances)[0]
    left = {
        state: Shape(table.centers[at], table.spreads[at], shared)
        for table in filter(None, (retired, old))
        for at, state in enumerate(table.ids)
        if state not in ids
    }
    apart = _deviations(view, left, found, own, shared) if left else {}
    for group in np.argsort(own.argmax(1)).tolist():  # so that new ids go by order of appearance
        if not ids[group]:
            alike = [state for state in left if apart[state][group] < _SAME]
            if grouping.by_motion:
                alike = [state for state in alike if left[state].is_like(found[group])]
            if alike:
                ids[group] = min(alike)
                del left[ids[group]]
            elif may_be_new[group]:
                ids[group] = last_id = last_id + 1

    states = {state: shape for state, shape in zip(ids, found, strict=True) if state}
    # A state that has few rows in the past, or none, is still a state, unless another has taken its place.
    for at, state in enumerate(old_ids):
        kept = np.count_nonzero(before == at) * view.size
        least = _ELSEWHERE if kept < _HARDLY_ANY else _FAR_OFF if kept < _RARE else np.inf
        if state in left and apart[state].min() > least and len(states) < MOST_STATES:
            states[state] = left.pop(state)
    return ids, states, dict(list(left.items())[-MOST_STATES:]), last_id


def _deviations(
    view: View, some: dict[int, Shape], found: list[Shape], own: Floats, shared: Floats
) -> dict[int, Floats]:
    """From the center of each of `some` states to those of the groups, in the sensors that read in these."""
    metric = view.axes @ groups.whitening(shared)
    ours, theirs = (
        view.standard(np.array([each.center for each in side])) for side in (some.values(), found)
    )
    offsets = (ours[:, None] - theirs) * gaps.read_within(own, view.shares)
    return dict(zip(some, np.linalg.norm(offsets @ metric, axis=2), strict=True))


def _inherit(own: Floats, before: Integers, old_ids: tuple[int, ...]) -> list[int]:
    """[group]: the id with which it shares most, the largest share first, or 0. `own` weighs the slices."""
    shared, ids = own @ (before[:, None] == np.arange(len(old_ids))), [0] * len(own)
    shared[shared < _MIN_INHERITED * shared.sum(0)] = 0
    while shared.any():
        group, state = divmod(int(shared.argmax()), len(old_ids))
        ids[group], shared[group], shared[:, state] = old_ids[state], 0, 0
    return ids

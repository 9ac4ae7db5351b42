"""Telling a fault from a new state. Both begin as an incident, but a state lasts, or keeps coming back."""

import numpy as np

from somstream.models.monitor.states.groups import Grouping
from somstream.models.monitor.states.view import View
from somstream.protocol.arrays import Integers

_ENOUGH_ROWS, _ENOUGH_INCIDENTS = 500, 3
_MOSTLY = 0.75  # of a group's slices


def rows_lacking(view: View, grouping: Grouping, normal: Integers) -> Integers:
    """[group]: 0, or if it may be only a fault, how many more rows it needs to be a state.

    `normal` has the numbers of the rows that are in no incident, or in one that was taken as normal.
    """
    own, middles = grouping.own, view.numbers + view.size // 2
    lacking = np.zeros(len(own), np.int64)
    if grouping.by_motion or len(own) == 1:
        return lacking
    # The slices of one incident have the same number of normal rows before them.
    incidents = np.searchsorted(normal, middles)
    is_abnormal = incidents == np.searchsorted(normal, middles, "right")
    for group, is_own in enumerate(own > 0):
        abnormal, size = incidents[is_own & is_abnormal], int(is_own.sum())
        if len(abnormal) > _MOSTLY * size and len(np.unique(abnormal)) < _ENOUGH_INCIDENTS:
            lacking[group] = max(_ENOUGH_ROWS - size * view.size, 0)
    return lacking * (not lacking.all())

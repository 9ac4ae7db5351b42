"""Fitting what is normal to rows of the past.

A limit must hold for rows that the map has not seen. So the rows are cut into quarters, in time order, and
each is measured against a map of the other three.
"""

from collections.abc import Sequence
from functools import cache
from itertools import groupby, pairwise

import numpy as np

from somstream.kernels.jit import run
from somstream.kernels.monitor.averages import LEVEL
from somstream.kernels.monitor.residuals import (
    UNITS,
    Explained,
    Scaling,
    SmallMap,
    explain_rows,
    fit_small_map,
    standardize_rows,
)
from somstream.models.monitor.columns import Survey, picks
from somstream.models.monitor.limits import maturity, usual_sizes, weights_for
from somstream.models.monitor.normal import (
    ANY_CHANGE,
    FARTHEST,
    FIRST_OF_ITS_KIND,
    Normal,
    Parts,
    empty_map,
    padded,
    room_for,
)
from somstream.protocol.arrays import Array, Floats, Integers

MIN_ROWS = 128

_FOLDS = 4
_MAP_ROWS, _MAP_STEPS = 1024, 6
_RARE_ROWS, _FAR = 128, 4.5  # that a map gets of rare states, and the deviations from which a row is in one
_RIDGE = 0.005
_MIN_INFLUENCE = 0.0025
_LONE_MOVES = 0.6  # variances. Readings that stay for n rows have squared changes of 2 / n.
_LAGS_IN_THE_PAST = 200
_NOISE_DISCOUNT = 0.75
_ROUNDING = 0.05  # of a reading, up to which a change may be one step of its last digit
_MIN_USUAL = 0.02  # standard deviations
_FROM_ZERO = 2.0  # the least score of a reading in a column that was almost always 0. It needs about 10 rows.
_CHANGED_ROWS = 1024
_NO_ROWS = np.empty((0, 0), np.float32)


def fit_normal(rows: Floats, numbers: Integers, parts: Parts, words: Sequence[int], changed: int) -> Normal:
    """From at least `MIN_ROWS` rows, in order, and their numbers. `words` are the columns of categories.

    The rows from number `changed` on show a change that has become normal, however few they are.
    """
    normal, width, survey = Normal.blank(parts, len(rows)), len(parts), Survey(rows, numbers)
    center, gain = survey.center, survey.gain
    bounds = np.zeros((3, width), np.float32)
    bounds[:2] = ((survey.bounds - center) * gain).clip(-FARTHEST, FARTHEST)
    values = np.empty((len(rows), room_for(width)), np.float32)
    run(standardize_rows, Scaling(padded(np.array([center, gain])), padded(bounds)), rows, values)

    stays = survey.varies & (np.square(survey.move * gain) < _LONE_MOVES)
    # A map is fitted to too few rows to know rare, lone readings. If they chose the winner or explained
    # another column, one map would happen to explain them, and the next not.
    commonness = np.maximum(np.minimum(survey.inner_range * gain, 1) ** 2, stays)
    normal.influence[:] = commonness * _influence(values, survey)
    rare = _rows_of_rare_states(values, stays)
    cuts = [len(rows) * fold // _FOLDS for fold in range(_FOLDS + 1)]
    whole, *others = _fit_maps(values, normal.influence, commonness, rare, cuts)
    normal.units[:], normal.links[:] = whole.by_unit[:, :width], whole.links[:, :width]
    held_out = _unexplained(values)
    for small, (start, stop) in zip(others, pairwise(cuts), strict=True):
        run(explain_rows, small, Explained(*(array[start:stop] for array in held_out)))

    # One step of a reading's last digit is no fault, even if the past hardly had any.
    step = survey.step * (survey.step <= _ROUNDING * np.abs(center))
    least = np.maximum(padded(step * gain / 2.5), _MIN_USUAL)
    if cuts[_FOLDS // 2] < (since := int(numbers.searchsorted(changed))) < len(rows) - MIN_ROWS // 2:
        run(explain_rows, whole, latest := _unexplained(values[since:][:_CHANGED_ROWS]))
        least = np.maximum(least, usual_sizes(latest, numbers[since:]))
    normal.weights[:] = weights_for(held_out, numbers, least, padded(survey.varies))[:, :width]
    _share_limits(normal, [column for column in words if survey.varies[column]], gain)
    normal.frame[:], normal.sizes[1] = (center, gain), FARTHEST
    _judge_constants(normal, survey)
    survey.fill_habits(normal.habits, words)
    return normal


def _share_limits(normal: Normal, words: Sequence[int], gain: Floats) -> None:
    """An unexpected word also shows in the column of the word that was expected, which may be any."""
    for _, group in groupby(sorted(words, key=normal.parts.__getitem__), lambda at: normal.parts[at][0]):
        own = list(group)
        normal.weights[:, own] = (normal.weights[:, own] * gain[own]).min(1, keepdims=True) / gain[own]


def _judge_constants(normal: Normal, survey: Survey) -> None:
    """A column that did not vary has no deviation to measure a change by."""
    is_constant = survey.is_known & ~survey.varies
    is_zero = is_constant & (survey.center == 0)
    unit = np.where(is_zero, survey.largest, _ROUNDING * np.abs(survey.center))
    normal.frame[1, is_constant] = 1 / np.maximum(unit[is_constant], 1 / ANY_CHANGE)
    normal.weights[LEVEL, is_constant] = 1
    normal.sizes[0, is_zero], normal.sizes[1, is_zero & (survey.largest == 0)] = _FROM_ZERO, FIRST_OF_ITS_KIND


def _unexplained(values: Array) -> Explained:
    return Explained(values, np.empty_like(values), np.empty_like(values))


def _rows_of_rare_states(values: Array, stays: Array) -> Integers:
    """Those that lie far out in a column which owes most of its variance to them, and `stays` there.

    An even choice of rows would have too few of them for a unit, and the column's limits would be wide.
    """
    squares = np.square(values[:, np.flatnonzero(stays)])
    is_far = squares > _FAR**2
    if not is_far.any():
        return np.empty(0, np.int64)
    return np.flatnonzero(is_far[:, 2 * np.where(is_far, squares, 0).sum(0) > np.nansum(squares, 0)].any(1))


def _influence(values: Array, survey: Survey) -> Floats:
    """[column]: its weight in the choice of the winner.

    A sensor that only creeps says little about the state that a machine is in, and its next values will lie
    off the map. One counts in full if it often crosses its range, or has levels that lie apart.
    """
    lag = max(len(values) // _LAGS_IN_THE_PAST, 1)
    earlier = picks(len(values) - lag, _MAP_ROWS)
    changes = np.square(values.take(earlier + lag, axis=0) - values.take(earlier, axis=0))
    counts = np.full(len(changes), 1, np.float32) @ (changes == changes)
    change = (np.fmax(changes, 0).sum(0) / np.maximum(counts, 1))[: len(survey.gain)]
    apart = np.minimum(survey.widest_gap * survey.gain, 1) ** 4
    move = np.square(survey.move * survey.gain)
    change = np.maximum(change, move)
    # Units are better spent on rare states than on a column's own noise.
    kept = 1 - _NOISE_DISCOUNT * maturity(len(values)) * move / (change + 1e-9)
    return np.asarray(np.maximum(np.minimum(change, 1) * kept, apart).clip(_MIN_INFLUENCE, 1))


@cache
def _neighborhoods() -> Array:
    side = round(UNITS**0.5)
    grid = np.indices((side, side)).reshape(2, -1).T
    apart = np.square(grid[:, None] - grid).sum(2)
    widths = np.geomspace(side / 2, 0.3, _MAP_STEPS)[:, None, None]
    return np.asarray(np.exp(-apart / (2 * widths**2)) + 1e-9, np.float32)


def _fit_maps(
    values: Array, influence: Array, commonness: Floats, rare: Integers, cuts: list[int]
) -> list[SmallMap]:
    """A map of all the rows, and one without each fold. A column's links are its regression on the others."""
    width, maps, covariances = len(influence), [], []
    cells = np.empty((2, UNITS, values.shape[1]), np.float32)
    for start, stop in [(0, 0), *pairwise(cuts)]:
        chosen = picks(len(values) - (stop - start), _MAP_ROWS)
        chosen, extra = chosen + (chosen >= start) * (stop - start), rare[(rare < start) | (rare >= stop)]
        rows = values.take(np.sort(np.append(chosen, extra[picks(len(extra), _RARE_ROWS)])), axis=0)
        maps.append(small := empty_map(influence))
        run(fit_small_map, small, rows, _neighborhoods(), cells)
        run(explain_rows, small, Explained(rows, rows, _NO_ROWS))  # which leaves their levels
        rows[rows != rows] = 0
        covariances.append((rows.T @ rows)[:width, :width] / len(rows))
    stacked, diagonal = np.array(covariances, np.float64), np.arange(width)
    variances = stacked[:, diagonal, diagonal]
    stacked *= np.outer(commonness, commonness)
    stacked[:, diagonal, diagonal] = variances * (1 + _RIDGE) + 1e-4
    for small, precision in zip(maps, np.linalg.inv(stacked), strict=True):
        small.links[:, :width] = precision / precision.diagonal()
    return maps

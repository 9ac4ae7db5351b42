"""A sample's score, and its table of signs: how far each column is beyond its limit, and in which way."""

from typing import NamedTuple

import numpy as np

from somstream.kernels.jit import Array, inline
from somstream.kernels.monitor.averages import (
    AVERAGES,
    JUMP,
    LEVEL,
    RELATION,
    RELATION_JUMP,
    SPREAD,
    current,
    fourth_power,
)
from somstream.kernels.monitor.rounding import grid_of
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.lanes import Vector, absolute, bits, load, put, splat, store, where
from somstream.kernels.vectors.rows import STRIDE, stride_of

SIGNS = ("level", "level", "relation", "relation", "noise", "stuck", "missing")
"""The rows of a table. Levels and relations have one for too high, and one for too low."""
LEVELS, RELATIONS, NOISE, STUCK, MISSING = 0, 2, 4, 5, 6

READING, EARLIER_READING, RUN, RUN_START, RUN_TIME, SILENCE, SILENCE_START, SILENCE_TIME, READING_ROWS = (
    range(9)
)
"""The rows of the float64 state: a column's last reading and the last that differed, and for how many rows,
since which, and since what time it has repeated itself or been silent."""

REST, LONGEST_RUN, LONGEST_GAP, MOVE, FINEST_GRID, COARSEST_GRID, GAIN, HABIT_ROWS = 0, 2, 3, 4, 5, 6, 7, 8
"""The rows of `Limits.habits`. `REST` has two values at which the column may stay for any time. Readings may
have been rounded to a grid between the finest and the coarsest."""

_SCORE_SPAN = 16
_WORST_OVERDUE = 3.0
_RUNS_OF_ROUNDING = 10  # times as long as a random walk takes to cross one step of the grid


class Limits(NamedTuple):
    limits: Array
    """[average, column], under the default margin."""
    weights: Array
    """[average, column]: one over the limit under the margin in use."""
    habits: Array
    """[HABIT_ROWS, column]"""
    patience: float
    """By which the margin in use stretches the longest run and gap."""


@inline
def note_readings(readings: Array, own: Limits, x: Array, sample: int, number: float, time: float) -> bool:
    """Follow runs and silences. Return whether any column's may have lasted too long."""
    room, overdue = readings.shape[1], 0
    for at in range(0, room, STRIDE):
        value, last = stride_of(x, sample, at), load(readings, READING * room + at, STRIDE)
        present, run = value == value, load(readings, RUN * room + at, STRIDE)
        stays = (value == last) | (value != value)
        run = where(stays, where(present, run + 1, run), 0)
        store(readings, RUN * room + at, run)
        store(readings, READING * room + at, where(stays, last, value))
        _keep_or_set(readings, EARLIER_READING * room + at, stays, last)
        _keep_or_set(readings, RUN_START * room + at, stays, splat(number, np.float64, STRIDE))
        _keep_or_set(readings, RUN_TIME * room + at, stays, splat(time, np.float64, STRIDE))
        silence = load(readings, SILENCE * room + at, STRIDE)
        was_silent = silence != 0
        _keep_or_set(readings, SILENCE_START * room + at, was_silent, splat(number, np.float64, STRIDE))
        _keep_or_set(readings, SILENCE_TIME * room + at, was_silent, splat(time, np.float64, STRIDE))
        silence = where(present, 0, silence + 1)
        store(readings, SILENCE * room + at, silence)
        rests = (value == load(own.habits, REST * room + at, STRIDE)) | (
            value == load(own.habits, (REST + 1) * room + at, STRIDE)
        )
        overdue |= bits(
            where(rests, 0, run) > own.patience * load(own.habits, LONGEST_RUN * room + at, STRIDE)
        )
        overdue |= bits(silence > own.patience * load(own.habits, LONGEST_GAP * room + at, STRIDE))
    return overdue != 0


@inline
def _keep_or_set(array: Array, at: int, keeps: Vector, values: Vector) -> None:
    store(array, at, where(keeps, load(array, at, STRIDE), values))


@inline
def quick_score(running: Array, weights: Array) -> float:
    """The 4-norm of all averages over their limits, with no allowance for rounding or acceptances."""
    room, total = running.shape[1], splat(0, np.float32, STRIDE)
    for at in range(0, room, STRIDE):
        for average in range(AVERAGES):
            total = total + fourth_power(
                current(running, average, at) * load(weights, average * room + at, STRIDE)
            )
    return np.sqrt(np.sqrt(lanes.total(total)))  # type: ignore[no-any-return]


@inline
def _overdue(length: float, longest: float) -> float:
    return min((length / longest) ** 2, _WORST_OVERDUE) if length > longest else 0.0


@inline
def _by_column(readings: Array, own: Limits, links: Array, errors: Array, table: Array) -> None:
    """Fill in the signs stuck and missing, and in `errors` what rounding can do to levels and relations."""
    room, habits = readings.shape[1], own.habits
    for at in range(0, 2 * room, STRIDE):
        store(errors, at, splat(0, np.float32, STRIDE))
    for column in range(len(links)):
        reading, silence = readings[READING, column], readings[SILENCE, column]
        finest, coarsest = habits[FINEST_GRID, column], habits[COARSEST_GRID, column]
        grid = grid_of(reading, readings[EARLIER_READING, column], finest, coarsest)
        longest = habits[LONGEST_RUN, column]
        if grid:
            longest += _RUNS_OF_ROUNDING * (grid / habits[MOVE, column]) ** 2
            error = grid / 2 * habits[GAIN, column]
            put(errors, column, error)
            for at in range(0, room, STRIDE):
                added = absolute(load(links, column * room + at, STRIDE)) * error
                store(errors, room + at, load(errors, room + at, STRIDE) + added)
        missing = _overdue(silence, own.patience * habits[LONGEST_GAP, column])
        rests = reading == habits[REST, column] or reading == habits[REST + 1, column]
        stuck = _overdue(readings[RUN, column], own.patience * longest)
        put(table, STUCK * room + column, 0 if rests or missing > 0 or silence < 0 else stuck)
        put(table, MISSING * room + column, missing)


@inline
def _root(power: Vector) -> Vector:
    return lanes.square_root(lanes.square_root(power))


@inline
def _beyond(running: Array, weights: Array, average: int, at: int, error: Vector) -> Vector:
    """What rounding cannot explain of an average, over its limit, in the fourth power."""
    size = lanes.maximum(0, absolute(current(running, average, at)) - error)
    return fourth_power(size * load(weights, average * running.shape[1] + at, STRIDE))


@inline
def _by_direction(
    running: Array, weights: Array, first: int, at: int, error: Vector, table: Array, to: int
) -> None:
    room = running.shape[1]
    above = below = splat(0, np.float32, STRIDE)
    for average in range(first, first + 3):
        value, power = current(running, average, at), _beyond(running, weights, average, at, error)
        above, below = where(value > 0, above + power, above), where(value > 0, below, below + power)
    store(table, to * room + at, _root(above))
    store(table, (to + 1) * room + at, _root(below))


@inline
def fill_table(
    running: Array, readings: Array, own: Limits, links: Array, errors: Array, table: Array
) -> None:
    """`table` is [sign, column]. `errors` is scratch space: [2, column]."""
    room = running.shape[1]
    _by_column(readings, own, links, errors, table)
    for at in range(0, room, STRIDE):
        of_level, of_relation = load(errors, at, STRIDE), load(errors, room + at, STRIDE)
        _by_direction(running, own.weights, LEVEL, at, of_level, table, LEVELS)
        _by_direction(running, own.weights, RELATION, at, of_relation, table, RELATIONS)
        noise = _beyond(running, own.weights, JUMP, at, of_level)
        noise = noise + _beyond(running, own.weights, SPREAD, at, of_level)
        noise = noise + _beyond(running, own.weights, RELATION_JUMP, at, of_relation)
        store(table, NOISE * room + at, _root(noise))


@inline
def scores_of(table: Array) -> tuple[float, float]:
    """The 4-norm of the averaged signs, and the sign of the most overdue column."""
    averaged = STUCK * table.shape[1]
    total = overdue = splat(0, np.float32, STRIDE)
    for at in range(0, averaged, STRIDE):
        total = total + fourth_power(load(table, at, STRIDE))
    for at in range(averaged, table.size, STRIDE):
        overdue = lanes.maximum(overdue, load(table, at, STRIDE))
    return np.sqrt(np.sqrt(lanes.total(total))), greatest(overdue)


@inline
def steadied(score: float, mean: Array) -> float:
    """Halfway between a score and the running `mean` of the latest, though a spike keeps its height."""
    believed = min(score, 1.5 * max(mean[0], 1.0))
    mean[0] = min(mean[0] + (believed - mean[0]) / _SCORE_SPAN, 2 * score)
    return score + (mean[0] - believed) / 2  # type: ignore[no-any-return]


@inline
def greatest(vector: Vector) -> float:
    return -lanes.least(0 - vector)  # type: ignore[no-any-return]


@inline
def excuse(table: Array, accepted: Array) -> None:
    """Take off the signs what an accepted incident had of them. `accepted` is [incident, 2, sign, column].

    Each has how far every sign may go, and for those that led it, one over the size from which they show.
    It applies while one of those does, so that it hides nothing at other times.
    """
    size = table.size
    for start in range(0, accepted.size, 2 * size):
        applies = 0
        for at in range(0, size, STRIDE):
            signs = load(table, at, STRIDE)
            applies |= bits(signs * load(accepted, start + size + at, STRIDE) > 1)
        for at in range(0, size if applies else 0, STRIDE):
            store(table, at, lanes.maximum(0, load(table, at, STRIDE) - load(accepted, start + at, STRIDE)))

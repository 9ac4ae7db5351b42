"""Following rows from state to state, and the walk through points by which their clumps are found."""

import math
from typing import NamedTuple

import numpy as np

from somstream.kernels.jit import Array, inline, kernel
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.lanes import fma, item, load, put, splat, store

AXES = 8
"""On which states are told apart. They fill one vector."""
TAILS = 6.0
"""The degrees of freedom of each state's Student distribution."""
MOST_EVIDENCE = 2.0
"""That one row can give against a state, so that a glitch makes no switch."""

CENTER, GAIN, LOW, HIGH = range(4)
"""The rows of a frame."""
LEAD, START, START_TIME, TIME_BEFORE, STATE, NOTICED_TIME = range(6)
"""The fields of a switch. A rival has those up to `TIME_BEFORE`, which is of the row before its start."""
RIVAL_FIELDS, SWITCH_FIELDS = TIME_BEFORE + 1, NOTICED_TIME + 1


class Rule(NamedTuple):
    """How likely a row is in each state."""

    frame: Array
    """[4, column]: the center and the gain, which give standard values, and the bounds of those."""
    axes: Array
    """[column, AXES]: what a standard value adds to a row's place."""
    centers: Array
    """[state, column], as standard values."""
    places: Array
    """[state, AXES], of the centers."""
    shapes: Array
    """[state, AXES, AXES]: an offset from the center, times this, is in deviations."""
    heights: Array
    """[state]: the log of the density at the center."""
    power: float
    """With which the density falls."""


class Contest(NamedTuple):
    """Between the current state and its rivals."""

    now: Array
    """The current state's index, or -1, and the last row's time."""
    rivals: Array
    """[state, RIVAL_FIELDS]"""
    offsets: Array
    """Scratch: [state, AXES]"""
    evidence: Array
    """Scratch: [state]"""


@inline
def _find_offsets(rule: Rule, rows: Array, row: int, offsets: Array) -> bool:
    """From each state's center, taking a missing value to be at that center. False if all are missing."""
    states, width = rule.centers.shape
    place, has_value = splat(0, np.float32, AXES), False
    for state in range(states):
        store(offsets, state * AXES, load(rule.places, state * AXES, AXES))
    for column in range(width):
        axis, reading = load(rule.axes, column * AXES, AXES), item(rows, row * width + column)
        if reading == reading:
            value = (reading - item(rule.frame, column)) * item(rule.frame, GAIN * width + column)
            low, high = item(rule.frame, LOW * width + column), item(rule.frame, HIGH * width + column)
            value = low if value < low else high if value > high else value
            place, has_value = fma(axis, np.float32(value), place), True
        else:
            for state in range(states):
                part = axis * item(rule.centers, state * width + column)
                store(offsets, state * AXES, load(offsets, state * AXES, AXES) - part)
    for state in range(states):
        store(offsets, state * AXES, load(offsets, state * AXES, AXES) - place)
    return has_value


@inline
def _weigh(rule: Rule, offsets: Array, evidence: Array) -> int:
    """Fill in each state's log density, and return the likeliest."""
    best = 0
    for state in range(len(evidence)):
        scaled = splat(0, np.float32, AXES)
        for at in range(state * AXES, (state + 1) * AXES):
            scaled = fma(load(rule.shapes, at * AXES, AXES), item(offsets, at), scaled)
        fall = rule.power * math.log(TAILS + lanes.total(scaled * scaled))
        put(evidence, state, item(rule.heights, state) - fall)
        if item(evidence, state) > item(evidence, best):
            best = state
    return best


@kernel
def follow_states(
    rule: Rule, contest: Contest, patience: float, rows: Array, times: Array, first: int, switches: Array
) -> int:
    """Page's test: a rival takes over once its evidence has led by more than `patience`.

    The switch dates from the row at which that lead began. `first` is the number of the first row, and
    `times` may be empty. Returns how many `switches` it wrote, which is at most one for each row.
    """
    rivals, evidence, count = contest.rivals, contest.evidence, 0
    current, time = int(item(contest.now, 0)), item(contest.now, 1)
    for row in range(len(rows)):
        before, time = time, item(times, row) if len(times) else math.nan
        if not _find_offsets(rule, rows, row, contest.offsets):
            continue
        winner = _weigh(rule, contest.offsets, evidence)
        least = item(evidence, winner) - MOST_EVIDENCE
        own = least - patience if current < 0 else item(evidence, current)
        own, most = least if current >= 0 and own < least else own, 0.0
        for state in range(len(evidence)):
            at, theirs = state * RIVAL_FIELDS, item(evidence, state)
            if not item(rivals, at):
                put(rivals, at + START, first + row)
                put(rivals, at + START_TIME, time)
                put(rivals, at + TIME_BEFORE, before)
            lead = item(rivals, at) + (least if theirs < least else theirs) - own
            put(rivals, at, lead if lead > 1e-9 else 0.0)  # Equal gains and losses may not quite cancel.
            if lead > most:
                winner, most = state, lead
        if most > patience:
            for field in range(RIVAL_FIELDS):
                put(switches, count * SWITCH_FIELDS + field, item(rivals, winner * RIVAL_FIELDS + field))
            put(switches, count * SWITCH_FIELDS + STATE, winner)
            put(switches, count * SWITCH_FIELDS + NOTICED_TIME, time)
            for state in range(len(evidence)):
                put(rivals, state * RIVAL_FIELDS, 0.0)
            current, count = winner, count + 1
    put(contest.now, 0, current)
    put(contest.now, 1, time)
    return count


@kernel
def walk_nearest(apart: Array, order: Array, steps: Array) -> None:
    """Prim's method: from point 0, always take the point that is nearest to any already taken.

    `apart` is [point, point]. `order` comes in as 0, 1, 2... and `steps` as infinity. They are left with the
    points as they were taken, and how far each then was.
    """
    count = len(order)
    for taken in range(1, count):
        row, nearest, least = item(order, taken - 1) * count, taken, np.float32(np.inf)
        for at in range(taken, count):
            step, old = item(apart, row + item(order, at)), item(steps, at)
            step = lanes.choose(step < old, step, old)
            put(steps, at, step)
            if step < least:
                nearest, least = at, step
        point = item(order, nearest)
        put(order, nearest, item(order, taken))
        put(steps, nearest, item(steps, taken))
        put(order, taken, point)
        put(steps, taken, least)

"""Following rows from state to state."""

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
LEAD, START, START_TIME, TIME_BEFORE, FILLED, STATE, NOTICED_TIME = range(7)
"""The fields of a switch. A rival has those up to `FILLED`, which counts the rows before its start that had
a value. `TIME_BEFORE` is that of the row before its start."""
RIVAL_FIELDS, SWITCH_FIELDS = FILLED + 1, NOTICED_TIME + 1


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
    widths: Array
    power: float
    """A state's density is its width times (`TAILS` + the squared deviations), to minus this power."""


class Contest(NamedTuple):
    """Between the current state and its rivals."""

    now: Array
    """The current state's index, or -1, the last row's time, and how many rows have had a value."""
    rivals: Array
    """[state, RIVAL_FIELDS]"""
    offsets: Array
    """Scratch: [state, AXES]"""
    evidence: Array
    """Scratch: [state]"""


@inline
def _find_offsets(rule: Rule, rows: Array, row: int, offsets: Array) -> None:
    """From each state's center, taking a missing value to be at that center."""
    states, width = rule.centers.shape
    place = splat(0, np.float32, AXES)
    for state in range(states):
        store(offsets, state * AXES, load(rule.places, state * AXES, AXES))
    for column in range(width):
        axis, reading = load(rule.axes, column * AXES, AXES), item(rows, row * width + column)
        if reading == reading:
            value = (reading - item(rule.frame, column)) * item(rule.frame, GAIN * width + column)
            low, high = item(rule.frame, LOW * width + column), item(rule.frame, HIGH * width + column)
            value = low if value < low else high if value > high else value
            place = fma(axis, np.float32(value), place)
        else:
            for state in range(states):
                part = axis * item(rule.centers, state * width + column)
                store(offsets, state * AXES, load(offsets, state * AXES, AXES) - part)
    for state in range(states):
        store(offsets, state * AXES, load(offsets, state * AXES, AXES) - place)


@inline
def _has_value(rows: Array, row: int) -> bool:
    at, stop = row * rows.shape[1], (row + 1) * rows.shape[1]
    while at < stop and item(rows, at) != item(rows, at):
        at += 1
    return bool(at < stop)


@inline
def _weigh(rule: Rule, offsets: Array, evidence: Array, most_ratio: float) -> int:
    """Fill in each state's log density less the likeliest's, down to -`MOST_EVIDENCE`. Return that state."""
    best, least = 0, math.inf
    for state in range(len(evidence)):
        scaled = splat(0, np.float32, AXES)
        for at in range(state * AXES, (state + 1) * AXES):
            scaled = fma(load(rule.shapes, at * AXES, AXES), item(offsets, at), scaled)
        base = item(rule.widths, state) * (TAILS + lanes.total(scaled * scaled))
        put(evidence, state, base)
        if base < least:
            best, least = state, base
    for state in range(len(evidence)):
        base, own = item(evidence, state), -MOST_EVIDENCE
        if state != best and base < most_ratio * least:  # which is seldom, and a logarithm is slow
            own = -rule.power * math.log(base / least)
        put(evidence, state, 0.0 if state == best else own)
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
    current, time, filled = int(item(contest.now, 0)), item(contest.now, 1), item(contest.now, 2)
    most_ratio = math.exp(MOST_EVIDENCE / rule.power)
    for row in range(len(rows)):
        before, time = time, item(times, row) if len(times) else math.nan
        if not _has_value(rows, row):
            continue
        filled += 1
        if current >= 0 and len(evidence) == 1:
            continue
        _find_offsets(rule, rows, row, contest.offsets)
        winner = _weigh(rule, contest.offsets, evidence, most_ratio)
        own, most = -MOST_EVIDENCE - patience if current < 0 else item(evidence, current), 0.0
        for state in range(len(evidence)):
            at = state * RIVAL_FIELDS
            if not item(rivals, at):
                put(rivals, at + START, first + row)
                put(rivals, at + START_TIME, time)
                put(rivals, at + TIME_BEFORE, before)
                put(rivals, at + FILLED, filled - 1)
            lead = item(rivals, at) + item(evidence, state) - own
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
    put(contest.now, 2, filled)
    return count

"""The ASSOM's rules: the winner and its neighbors turn towards an episode, and are made orthonormal again.

With the episode's directions as the rows of X, a module's basis vectors as the rows of B, and h its
neighborhood weight:

    sum       B += rate h (B X') X
    product   B += rate h (B x / |B x|) x', for each direction x in turn
    auto      as sum, with a rate and an h of each module's own
"""

from typing import NamedTuple

import numpy as np

from somstream.kernels.assom.auto import choose_copy, count_win, faded, own_rate, update_dwelling
from somstream.kernels.assom.directions import count_nonsilent, read_directions
from somstream.kernels.assom.products import SPAN, add_row, add_rows, dot
from somstream.kernels.assom.rounded import round_module
from somstream.kernels.assom.search import TOGETHER, Modules, Scratch, find_winner, project, runner_up_error
from somstream.kernels.jit import Array, inline, kernel
from somstream.kernels.neighborhood import Grid, band_of, influence, reach_of, squared_distances_from
from somstream.kernels.schedule import Schedule, decayed
from somstream.kernels.vectors.lanes import WIDTH, as_written, bits, fma, item, load, lowest_bit, put, store
from somstream.kernels.vectors.rows import AnyFloats

RULES = ("auto", "sum", "product")
_AUTO, _SUM, _PRODUCT = range(3)

_AUTO_CUTOFF, _CUTOFF = 3.9, 6.9  # neighbors that would move under 2 % or 0.1 % as far as the winner stay
_ORDERING_EPISODES = 1000.0  # in which the width's excess over its final value falls by a factor of e
_MIN_WEIGHT = 1e-4  # a module with a smaller neighborhood weight is not worth turning
_MIN_LENGTH = 1e-6  # the direction of a shorter vector is mostly rounding


class Rule(NamedTuple):
    kind: int
    """An index into RULES."""
    schedule: Schedule
    """For `auto`, `rate` is the floor, and `rate_start` and `steps` are unused."""
    tallies: Array
    dwelling: Array
    dither: Array
    """[rank, feature]: far below rounding. It keeps weights off zero, from where they could never grow."""
    weights: Array
    """Room for a register of neighborhood weights."""
    turning: Array
    gains: Array
    """Room for TOGETHER modules that are being turned, and for the factor of each one's step."""


@inline
def _orthonormalize(modules: Modules, unit: int, vector: int, dither: Array, overlaps: Array) -> None:
    """One vector's part of Gram-Schmidt, repeated if it loses so much length that rounding would show."""
    bases = modules.bases
    _, rank, size = bases.shape
    start, axis = (unit * rank + vector) * size, 0
    while True:
        lost = np.float32(0)
        for other in range(vector):
            as_written()
            put(overlaps, other, dot(bases, start, bases, (unit * rank + other) * size, size))
        for other in range(vector):
            as_written()
            add_row(bases, start, bases, unit * rank + other, -item(overlaps, other))
            lost += item(overlaps, other) ** 2
        left = dot(bases, start, bases, start, size)
        if left > _MIN_LENGTH**2 or axis == modules.dim:
            gain = np.float32(1) / np.sqrt(left)
            for at in range(0, size, SPAN):
                as_written()
                scaled = fma(load(bases, start + at, SPAN), gain, load(dither, vector * size + at, SPAN))
                store(bases, start + at, scaled)
            if not lost > left:
                return
        else:  # Nothing is left of it, so any new direction will do.
            put(bases, start + axis, 1)
            axis += 1


@inline
def _turn_by_each(bases: Array, unit: int, scratch: Scratch, count: int, rate: float) -> None:
    _, rank, size = bases.shape
    for row in range(count):
        gain = rate / max(np.sqrt(project(bases, unit, scratch, row, 1, 0)), _MIN_LENGTH)
        for vector in range(rank):
            start = (unit * rank + vector) * size
            add_row(bases, start, scratch.directions.rows, row, gain * item(scratch.dots, vector))


@inline
def _plan_turn(
    modules: Modules,
    scratch: Scratch,
    rule: Rule,
    unit: int,
    slot: int,
    count: int,
    weight: float,
    rate: float,
    error: float,
) -> bool:
    """Note a module's turn in a slot, if any. Its weight fades if its squared distance is over `error`."""
    rank, gain = modules.bases.shape[1], weight * rate
    if rule.kind != _PRODUCT:
        nonsilent = count_nonsilent(scratch.directions, 0, count)
        energy = project(modules.bases, unit, scratch, 0, count, slot * rank * count) / nonsilent
        if rule.kind == _AUTO:
            weight = faded(weight, 1 - energy, error)
            if weight < _MIN_WEIGHT:
                return False
            gain = own_rate(rule.tallies, unit, weight, energy / rank, rate, modules.dim) / nonsilent
    put(rule.turning, slot, unit)
    put(rule.gains, slot, gain)
    return True


@inline
def _turn(modules: Modules, scratch: Scratch, rule: Rule, slots: int, count: int) -> None:
    """Turn modules as planned. Each pass runs over all, so that the CPU need not wait for one's sums."""
    bases = modules.bases
    _, rank, size = bases.shape
    for slot in range(slots):
        unit, gain = item(rule.turning, slot), item(rule.gains, slot)
        if rule.kind == _PRODUCT:
            _turn_by_each(bases, unit, scratch, count, gain)
            continue
        for vector in range(rank):
            start, to = (unit * rank + vector) * size, (slot * rank + vector) * count
            add_rows(bases, start, scratch.directions.rows, count, scratch.dots, to, gain)
    for vector in range(rank):
        for slot in range(slots):
            _orthonormalize(modules, item(rule.turning, slot), vector, rule.dither, scratch.dots)
    for slot in range(slots):
        round_module(bases, item(rule.turning, slot), modules.panels, scratch.spare)


@inline
def _share_work(
    modules: Modules, scratch: Scratch, grid: Grid, rule: Rule, winner: int, error: float, nonsilent: int
) -> bool:
    """Count a win, and perhaps give the winner a copy. Return whether the stream dwells."""
    dwells = update_dwelling(rule.dwelling, scratch.scores, grid.units, winner)
    saved = max(runner_up_error(scratch, winner, nonsilent) - error, 0.0)
    count_win(rule.tallies, winner, error, saved, rule.schedule.rate)
    idle = choose_copy(rule.tallies, modules.bases, grid, winner, dwells)
    if idle >= 0:
        bases, size = modules.bases, modules.bases.shape[1] * modules.bases.shape[2]
        for at in range(0, size, SPAN):
            as_written()
            store(bases, idle * size + at, load(bases, winner * size + at, SPAN))
        round_module(bases, idle, modules.panels, scratch.spare)
    return dwells


@kernel
def learn_episodes(
    modules: Modules,
    scratch: Scratch,
    grid: Grid,
    rule: Rule,
    step: int,
    x: AnyFloats,
    offsets: Array,
    distances: Array,
) -> int:
    """Learn the episodes between `offsets`, note each one's distance just before, and return the new step.

    Silence is no step, and its distance is noted as -1.
    """
    schedule = rule.schedule
    for episode in range(len(distances)):
        first, count = item(offsets, episode), item(offsets, episode + 1) - item(offsets, episode)
        read_directions(x, first, count, modules.dim, modules.center, scratch.directions)
        nonsilent = count_nonsilent(scratch.directions, 0, count)
        if not nonsilent:
            put(distances, episode, -1)
            continue
        winner, distance = find_winner(modules, scratch, 0, count, count, -1)
        put(distances, episode, distance)
        if rule.kind == _AUTO:
            excess = (schedule.sigma_start - schedule.sigma) * np.exp(-step / _ORDERING_EPISODES)
            rate, sigma = schedule.rate, schedule.sigma + excess
        else:
            rate = decayed(schedule.rate_start, schedule.rate, step, schedule.steps)
            sigma = decayed(schedule.sigma_start, schedule.sigma, step, schedule.steps)
        step += 1
        if winner < 0 or not rate:
            continue
        error = distance**2
        dwells = rule.kind == _AUTO and _share_work(modules, scratch, grid, rule, winner, error, nonsilent)
        sigma = schedule.sigma if dwells else sigma
        reach = reach_of(grid, sigma, _AUTO_CUTOFF if rule.kind == _AUTO else _CUTOFF)
        group, stop = band_of(grid, winner, reach)
        error, near = error if dwells else 1.0, 0
        while near or group < stop:
            slots = 0
            while slots < TOGETHER and (near or group < stop):
                if near:
                    lane, near = lowest_bit(near), near & (near - 1)
                    unit, weight = group - WIDTH + lane, np.float64(item(rule.weights, lane))
                    slots += _plan_turn(modules, scratch, rule, unit, slots, count, weight, rate, error)
                else:
                    squared = squared_distances_from(grid, winner, group)
                    store(rule.weights, 0, influence(grid, squared, sigma, reach))
                    near = bits(squared <= reach) & ((1 << min(grid.units - group, WIDTH)) - 1)
                    group += WIDTH
            _turn(modules, scratch, rule, slots, count)
    return step

"""The ASSOM's rules: the winner and its neighbors turn towards an episode, and are made orthonormal again.

With the episode's directions as the rows of X, a module's basis vectors as the rows of B, and h its
neighborhood weight:

    sum       B += rate h (B X') X
    product   B += rate h (B x / |B x|) x', for each direction x in turn
    auto      as sum, with a rate and an h of each module's own
"""

from typing import NamedTuple

import numpy as np

from somstream.kernels.assom.auto import count_win, faded, follow_streak, own_rate, recruit
from somstream.kernels.assom.directions import Source, count_audible, read_directions
from somstream.kernels.assom.products import SPAN, add_row, add_rows, dot
from somstream.kernels.assom.rounded import round_module
from somstream.kernels.assom.search import Modules, Scratch, find_winner, project, runner_up_error
from somstream.kernels.jit import Array, inline, kernel
from somstream.kernels.neighborhood import Grid, band_of, gaps_from, influence, reach_of
from somstream.kernels.schedule import Schedule, decayed
from somstream.kernels.vectors.lanes import WIDTH, bits, fma, item, load, lowest_bit, put, store

RULES = ("auto", "sum", "product")
_AUTO, _SUM, _PRODUCT = range(3)

_AUTO_CUTOFF, _CUTOFF = 3.9, 6.9  # neighbors that would move under 2 % or 0.1 % as far as the winner stay
_ORDERING = 1000.0  # episodes in which the width's excess over its final value falls by a factor of e
_SLIGHT = 1e-4  # a faded weight that is not worth the work
_FAINTEST = 1e-6  # a projection shorter than this has no direction to speak of


class Rule(NamedTuple):
    kind: int
    """An index into RULES."""
    schedule: Schedule
    """For `auto`, `rate` is the floor, and `rate_start` and `steps` are unused."""
    tallies: Array
    streak: Array
    dither: Array
    """[rank, feature]: far below rounding. It keeps weights off zero, from where they could never grow."""
    weights: Array
    """Room for a register of neighborhood weights."""


@inline
def _orthonormalize(modules: Modules, unit: int, dither: Array, overlaps: Array) -> None:
    """Gram-Schmidt, repeated for a vector that loses so much of its length that rounding would show."""
    bases = modules.bases
    _, rank, size = bases.shape
    for vector in range(rank):
        start, axis = (unit * rank + vector) * size, 0
        while True:
            lost = np.float32(0)
            for other in range(vector):
                put(overlaps, other, dot(bases, start, bases, (unit * rank + other) * size, size))
            for other in range(vector):
                add_row(bases, start, bases, unit * rank + other, -item(overlaps, other))
                lost += item(overlaps, other) ** 2
            left = dot(bases, start, bases, start, size)
            if left > _FAINTEST**2 or axis == modules.dim:
                gain = np.float32(1) / np.sqrt(left)
                for at in range(0, size, SPAN):
                    scaled = fma(load(bases, start + at, SPAN), gain, load(dither, vector * size + at, SPAN))
                    store(bases, start + at, scaled)
                if not lost > left:
                    break
            else:  # Nothing is left of it, so any new direction will do.
                put(bases, start + axis, 1)
                axis += 1


@inline
def _turn_by_each(bases: Array, unit: int, scratch: Scratch, count: int, rate: float) -> None:
    _, rank, size = bases.shape
    for row in range(count):
        gain = rate / max(np.sqrt(project(bases, unit, scratch, row, 1)), _FAINTEST)
        for vector in range(rank):
            start = (unit * rank + vector) * size
            add_row(bases, start, scratch.directions.rows, row, gain * item(scratch.dots, vector))


@inline
def _turn(
    modules: Modules,
    scratch: Scratch,
    rule: Rule,
    unit: int,
    count: int,
    weight: float,
    rate: float,
    error: float,
) -> None:
    """Turn a module. Its neighborhood weight fades if its squared distance is over `error`."""
    bases = modules.bases
    _, rank, size = bases.shape
    if rule.kind == _PRODUCT:
        _turn_by_each(bases, unit, scratch, count, weight * rate)
    else:
        audible = count_audible(scratch.directions, 0, count)
        energy, gain = project(bases, unit, scratch, 0, count) / audible, weight * rate
        if rule.kind == _AUTO:
            weight = faded(weight, 1 - energy, error)
            if weight < _SLIGHT:
                return
            gain = own_rate(rule.tallies, unit, weight, energy / rank, rate, modules.dim) / audible
        for vector in range(rank):
            start = (unit * rank + vector) * size
            add_rows(bases, start, scratch.directions.rows, count, scratch.dots, vector * count, gain)
    _orthonormalize(modules, unit, rule.dither, scratch.dots)
    round_module(bases, unit, modules.panels, scratch.words)


@inline
def _share_work(
    modules: Modules, scratch: Scratch, grid: Grid, rule: Rule, winner: int, error: float, audible: int
) -> bool:
    """Count a win, and perhaps give the winner a copy. Return whether the stream dwells."""
    dwells = follow_streak(rule.streak, scratch.scores, grid.units, winner)
    saved = max(runner_up_error(scratch, winner, audible) - error, 0.0)
    count_win(rule.tallies, winner, error, saved, rule.schedule.rate)
    idle = recruit(rule.tallies, modules.bases, grid, winner, dwells)
    if idle >= 0:
        bases, size = modules.bases, modules.bases.shape[1] * modules.bases.shape[2]
        for at in range(0, size, SPAN):
            store(bases, idle * size + at, load(bases, winner * size + at, SPAN))
        round_module(bases, idle, modules.panels, scratch.words)
    return dwells


@kernel
def learn_episodes(
    modules: Modules,
    scratch: Scratch,
    grid: Grid,
    rule: Rule,
    step: int,
    x: Source,
    offsets: Array,
    distances: Array,
) -> int:
    """Learn the episodes between `offsets`, note each one's distance just before, and return the new step.

    Silence is no step, and its distance is noted as -1.
    """
    plan = rule.schedule
    for episode in range(len(distances)):
        first, count = item(offsets, episode), item(offsets, episode + 1) - item(offsets, episode)
        read_directions(x, first, count, modules.dim, modules.center, scratch.directions)
        audible = count_audible(scratch.directions, 0, count)
        if not audible:
            put(distances, episode, -1)
            continue
        winner, distance = find_winner(modules, scratch, 0, count, count, -1)
        put(distances, episode, distance)
        if rule.kind == _AUTO:
            rate, sigma = plan.rate, plan.sigma + (plan.sigma_start - plan.sigma) * np.exp(-step / _ORDERING)
        else:
            rate = decayed(plan.rate_start, plan.rate, step, plan.steps)
            sigma = decayed(plan.sigma_start, plan.sigma, step, plan.steps)
        step += 1
        if winner < 0 or not rate:
            continue
        dwells = rule.kind == _AUTO and _share_work(
            modules, scratch, grid, rule, winner, distance**2, audible
        )
        sigma = plan.sigma if dwells else sigma
        reach = reach_of(grid, sigma, _AUTO_CUTOFF if rule.kind == _AUTO else _CUTOFF)
        start, stop = band_of(grid, winner, reach)
        for group in range(start, stop, WIDTH):
            gaps = gaps_from(grid, winner, group)
            store(rule.weights, 0, influence(grid, gaps, sigma, reach))
            near = bits(gaps <= reach) & ((1 << min(grid.units - group, WIDTH)) - 1)
            while near:
                lane, near = lowest_bit(near), near & (near - 1)
                weight = np.float64(item(rule.weights, lane))
                _turn(
                    modules, scratch, rule, group + lane, count, weight, rate, distance**2 if dwells else 1.0
                )
    return step

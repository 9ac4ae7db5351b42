"""The subspace that leaves the least of an episode unexplained.

A module's energy is the sum of the squared lengths of the episode's projections on it, and the winner has the
most. A quick pass works out every energy in 16-bit integers. The root of an energy is a length, which
rounding changes by no more than a known slack. So, as in `kernels.search`, only the modules within twice the
slack of the best can win. Those, seldom more than one, are measured in float32.
"""

import math
from typing import NamedTuple

import numpy as np

from somstream.kernels.assom import directions
from somstream.kernels.assom.directions import Directions, count_nonsilent
from somstream.kernels.assom.products import ROWS, SPAN, add_row, dot, dot_rows
from somstream.kernels.assom.rounded import ONE, PANEL, new_panels, round_module, square_dots
from somstream.kernels.jit import Array, inline, kernel
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.lanes import (
    EPSILON,
    WIDTH,
    aligned,
    as_written,
    item,
    load,
    put,
    round_up,
    store,
)
from somstream.kernels.vectors.rows import AnyFloats, fetch_ahead

BLOCK = 4 * ROWS
"""The rows that are scored together."""
TOGETHER = 8
"""The most modules that learning turns together."""
_SMALL_ERROR = 0.02  # below this share of the energy, a subtraction loses digits, so residuals are measured


class Modules(NamedTuple):
    bases: Array
    """[unit, rank, feature]: float32, orthonormal, padded with zeros."""
    panels: Array
    dim: int
    center: bool
    slack: float
    """The most that rounding changes the length of a sample's projection."""


class Scratch(NamedTuple):
    directions: Directions
    squares: Array
    scores: Array
    """[unit]: minus its energy, from the rounded vectors."""
    dots: Array
    """[TOGETHER, rank, row]: an episode's coordinates in the modules that were projected on last."""
    residual: Array
    spare: Array


def new_modules(bases: Array, center: bool) -> Modules:
    units, rank, dim = bases.shape
    padded = aligned((units, rank, round_up(dim, SPAN)), np.float32)
    padded[..., :dim] = bases
    slack = (1 + math.sqrt(rank)) * math.sqrt(dim) * 0.51 / ONE + (dim + rank) * EPSILON
    modules = Modules(padded, new_panels(*padded.shape), dim, center, slack)
    _round_all(padded, modules.panels, np.empty(SPAN, np.int32))
    return modules


def new_scratch(modules: Modules, longest: int) -> Scratch:
    """Room for episodes of up to `longest` samples."""
    units, rank, size = modules.bases.shape
    rows = round_up(longest, BLOCK)
    return Scratch(
        directions.new_directions(rows, size),
        aligned((BLOCK, len(modules.panels) * PANEL), np.float32),
        aligned(round_up(units, WIDTH), np.float32),
        aligned(TOGETHER * rank * rows, np.float32),
        aligned(size, np.float32),
        aligned(SPAN, np.int32),
    )


@kernel
def _round_all(bases: Array, panels: Array, spare: Array) -> None:
    for unit in range(len(bases)):
        round_module(bases, unit, panels, spare)


@inline
def project(bases: Array, unit: int, scratch: Scratch, first: int, count: int, to: int) -> float:
    """Put the coordinates of `count` rows in a module into `scratch.dots` from `to`. Return their energy."""
    _, rank, size = bases.shape
    for vector in range(rank):
        start = (unit * rank + vector) * size
        dot_rows(bases, start, scratch.directions.rows, first, count, scratch.dots, to + vector * count)
    energy = 0.0
    for at in range(to, to + rank * count):
        lanes.as_written()
        energy += np.float64(item(scratch.dots, at)) ** 2
    return energy


@inline
def _residual_energy(bases: Array, unit: int, scratch: Scratch, first: int, count: int) -> float:
    """What the module that was projected on last leaves of the rows."""
    _, rank, size = bases.shape
    residual, energy = scratch.residual, 0.0
    for row in range(count):
        for at in range(0, size, SPAN):
            as_written()
            store(residual, at, load(scratch.directions.rows, (first + row) * size + at, SPAN))
        for vector in range(rank):
            add_row(residual, 0, bases, unit * rank + vector, -item(scratch.dots, vector * count + row))
        energy += dot(residual, 0, residual, 0, size)
    return energy


@inline
def _score(modules: Modules, scratch: Scratch, first: int, count: int, filled: int) -> None:
    """Score an episode among the `filled` rows that were read together.

    Those are one long episode, or short ones that fit a BLOCK, whose first works out the squares for all.
    """
    squares, scores, rank = scratch.squares, scratch.scores, modules.bases.shape[1]
    for unit in range(0, len(scores), WIDTH):
        store(scores, unit, lanes.splat(0, np.float32, WIDTH))
    for start in range(first, first + count, BLOCK):
        if not first:
            pairs = scratch.directions.pairs
            square_dots(modules.panels, modules.dim, pairs, start, min(BLOCK, filled - start), squares)
        stop = (first + min(BLOCK, first + count - start)) * squares.shape[1]
        for unit in range(0, len(scores), WIDTH):
            sums = load(scores, unit, WIDTH)
            for vector in range(rank):
                at = first * squares.shape[1] + unit * rank + vector * WIDTH
                while at < stop:
                    as_written()
                    sums = sums - load(squares, at, WIDTH)
                    at += squares.shape[1]
            store(scores, unit, sums)


@inline
def _highest_energy(scores: Array) -> float:
    lowest = lanes.splat(0, np.float32, WIDTH)
    for unit in range(0, len(scores), WIDTH):
        lowest = lanes.minimum(load(scores, unit, WIDTH), lowest)
    return -lanes.least(lowest)  # type: ignore[no-any-return]


@inline
def runner_up_error(scratch: Scratch, winner: int, nonsilent: int) -> float:
    """Roughly the squared distance of the second best module, just after `find_winner`."""
    put(scratch.scores, winner, np.inf)
    return 1 - _highest_energy(scratch.scores) / (ONE**4 * nonsilent)


@inline
def find_winner(
    modules: Modules, scratch: Scratch, first: int, count: int, filled: int, excluded: int
) -> tuple[int, float]:
    """An episode's module, the lowest on a tie, and its relative projection error.

    Silence is at distance 1 from all. With no module to choose, the answer is -1 and NaN.
    """
    _score(modules, scratch, first, count, filled)
    scores, (units, rank, _) = scratch.scores, modules.bases.shape
    for unit in range(units, len(scores)):
        put(scores, unit, np.inf)
    if excluded >= 0:
        put(scores, excluded, np.inf)
    nonsilent = count_nonsilent(scratch.directions, first, count)
    best = np.sqrt(_highest_energy(scores)) * (1 - (count * rank + 4) * EPSILON)
    limit = -(max(best - 2 * modules.slack * ONE * ONE * np.sqrt(nonsilent), 0.0) ** 2)
    winner, smallest = -1, np.inf
    for group in range(0, len(scores), WIDTH):
        candidates = lanes.bits(load(scores, group, WIDTH) <= limit)
        while candidates:
            unit, candidates = group + lanes.lowest_bit(candidates), candidates & (candidates - 1)
            if not nonsilent:
                return unit, 1.0
            error = nonsilent - project(modules.bases, unit, scratch, first, count, 0)
            if error < _SMALL_ERROR * nonsilent:
                error = _residual_energy(modules.bases, unit, scratch, first, count)
            if error < smallest:
                winner, smallest = unit, error
    return winner, np.sqrt(smallest / nonsilent) if winner >= 0 else np.nan


@kernel
def search_subspaces(
    modules: Modules,
    scratch: Scratch,
    x: AnyFloats,
    offsets: Array,
    excluded: Array,
    codes: Array,
    distances: Array,
    energies: Array,
) -> bool:
    """Answer for the episodes between `offsets`. `excluded` and `energies`, [episode, unit], may be empty.

    Return False if a value may be huge or missing.
    """
    in_range, start, dim = True, 0, modules.dim
    while start < len(codes):
        base, stop = item(offsets, start), start + 1
        while stop < len(codes) and item(offsets, stop + 1) - base <= BLOCK:
            stop += 1
        filled = item(offsets, stop) - base
        in_range &= directions.read_directions(x, base, filled, dim, modules.center, scratch.directions)
        for episode in range(start, stop):
            first, count = item(offsets, episode) - base, item(offsets, episode + 1) - item(offsets, episode)
            ahead = base + filled + first
            fetch_ahead(x, ahead * dim, (ahead + min(count, BLOCK)) * dim)
            left_out = item(excluded, episode) if len(excluded) else -1
            code, distance = find_winner(modules, scratch, first, count, filled, left_out)
            put(codes, episode, code)
            put(distances, episode, distance)
            for unit in range(energies.shape[1]):
                energy = project(modules.bases, unit, scratch, first, count, 0)
                share = energy / max(count_nonsilent(scratch.directions, first, count), 1)
                put(energies, episode * energies.shape[1] + unit, min(share, 1.0))
        start = stop
    return in_range

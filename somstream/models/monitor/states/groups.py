"""Groups of slices that may be states: where they come from, and what both searches do with them."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from somstream.kernels.jit import run
from somstream.kernels.monitor.states import AXES, walk_nearest
from somstream.protocol.arrays import Array, Floats, Integers
from somstream.protocol.states import MOST_STATES

MOST_POINTS = 256
"""Among which clumps are sought."""
NEIGHBORS = 5
MIN_SLICES = 6
"""Of a state."""
LOYALTY = 1.6
"""How much less clearly states need differ to stay apart, than to be parted."""


class Grouping(NamedTuple):
    path: Integers
    """[slice]: its group, from 0."""
    covariances: Floats
    """[group, axis, axis]"""
    patience: float
    by_motion: bool = False


def find_clumps(squared: Array, blur: float, contrast: float, least: int) -> list[Integers]:
    """The points of each clump, given their squared distances. None, or at least two.

    As in HDBSCAN, a point is no nearer to another than to its fifth neighbor. A clump has at least `least`
    points, and every way out of it has a step that is `contrast` times as long as those within it.
    """
    count, apart = len(squared), squared.astype(np.float32)
    sparseness = np.partition(apart, NEIGHBORS)[:, NEIGHBORS].clip(0)
    np.maximum(np.maximum(apart, sparseness, out=apart), sparseness[:, None], out=apart)
    order, steps = np.arange(count), np.full(count, np.inf, np.float32)
    run(walk_nearest, apart, order, steps)
    lengths = np.sqrt(steps + blur**2).tolist()
    sums = [0.0, *accumulate((contrast * np.sqrt(sparseness[order] + blur**2)).tolist())]
    # The walk takes each clump in one run. Runs are joined by their shortest steps first.
    starts, stops = list(range(-1, count)), list(range(1, count + 1))
    inside: list[list[slice]] = [[] for _ in range(count)]
    for cut in (1 + np.argsort(steps[1:], kind="stable")).tolist():
        start, stop = starts[cut], stops[cut]
        starts[stop], stops[start] = start, stop
        if cut - start >= least and stop - cut >= least:
            left, right = (
                inside[a] or [slice(a, b)] * (lengths[cut] * (b - a) > sums[b] - sums[a])
                for a, b in ((start, cut), (cut, stop))
            )
            if left and right:
                inside[start] = left + right
                continue
        inside[start] = inside[start] or inside[cut]
    return sorted((order[own] for own in inside[0]), key=len, reverse=True)[:MOST_STATES]


def with_known(seeds: list[Integers], known: Integers) -> list[Integers]:
    """Add the slices of each known state in which no seed lies. `known` has each slice's, or -1."""
    sizes = np.bincount(known + 1, minlength=2)
    if np.count_nonzero(sizes[1:]) < 2:
        return seeds
    sizes[[0, *(int(np.bincount(known[seed] + 1).argmax()) for seed in seeds)]] = 0
    others = [np.flatnonzero(known + 1 == state) for state in np.flatnonzero(sizes >= MIN_SLICES)]
    return [*others, *seeds][:MOST_STATES]


def members(path: Integers, least: int = MIN_SLICES) -> Floats:
    """[group, slice]: 1 where it belongs. Groups with too few slices are left out."""
    return np.asarray(np.flatnonzero(np.bincount(path) >= least)[:, None] == path, np.float64)


def members_of_seeds(seeds: list[Integers], count: int) -> Floats:
    own = np.zeros((len(seeds), count))
    for group, seed in enumerate(seeds):
        own[group, seed] = 1
    return own


def averaged(own: Floats, values: Floats) -> Floats:
    """[group, ...]: the mean of its slices' values."""
    means = own @ values.reshape(len(values), -1) / own.sum(1, keepdims=True)
    return np.asarray(means).reshape(len(own), *values.shape[1:])


def loyalties(own: Floats, known: Integers) -> Floats:
    """[group, group]: `LOYALTY` if they were two states before, and otherwise 1."""
    shares = averaged(own, (known[:, None] == np.arange(max(known.max() + 1, 1))).astype(np.float64))
    heir, is_heir = shares.argmax(1), shares.max(1) > 2 / 3
    return np.where((heir != heir[:, None]) & is_heir & is_heir[:, None], LOYALTY, 1.0)


def least_distinct(clarity: Floats) -> tuple[int, int] | None:
    """The two groups to join next, if any pair's clarity is under 1."""
    np.fill_diagonal(clarity, np.inf)
    first, second = divmod(int(clarity.argmin()), len(clarity))
    return None if clarity[first, second] > 1 else (first, second)


def joined(own: Floats, first: int, second: int) -> Floats:
    own[first] += own[second]
    return np.delete(own, second, 0)


def whitening(covariances: Floats) -> Floats:
    """For one or several: the upper triangle that turns an offset into deviations."""
    return np.asarray(np.linalg.inv(np.linalg.cholesky(covariances)).swapaxes(-1, -2))


def on_all_axes(array: Array, dimensions: int) -> Array:
    """As float32, with zeros that bring its last dimensions to `AXES`."""
    wider = np.zeros(array.shape[:-dimensions] + (AXES,) * dimensions, np.float32)
    wider[tuple(map(slice, array.shape))] = array
    return wider

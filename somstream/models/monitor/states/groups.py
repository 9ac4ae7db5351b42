"""Groups of slices that may be states: where they come from, and what both searches do with them."""

from typing import NamedTuple

import numpy as np

from somstream.kernels.jit import run
from somstream.kernels.monitor.clumps import LEAST_POINTS, find_least, join_runs, walk_nearest
from somstream.kernels.monitor.states import AXES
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
    own: Floats
    """The same, as `members` gives it."""
    covariances: Floats
    """[group, axis, axis]"""
    patience: float
    by_motion: bool = False


def find_clumps(squared: Array, blur: float, contrast: float, least: int) -> list[Integers]:
    """The points of each clump, given their squared distances, which it overwrites. None, or at least two.

    As in HDBSCAN, a point is no nearer to another than to its fifth neighbor. A clump has at least `least`
    points, and every way out of it has a step that is `contrast` times as long as those within it.
    """
    count, apart = len(squared), np.ascontiguousarray(squared, np.float32)
    assert count >= LEAST_POINTS
    run(find_least, apart, nearest := np.full((NEIGHBORS + 1, count), np.inf, np.float32))
    sparseness = np.maximum(nearest[-1], 0)
    np.maximum(np.maximum(apart, sparseness, out=apart), sparseness[:, None], out=apart)
    order, steps = np.arange(count), np.full(count, np.inf, np.float32)
    run(walk_nearest, apart, order, steps)
    sums, ends = np.zeros(count + 1), np.zeros(count, np.int64)
    sums[1:] = contrast * np.sqrt(sparseness[order] + blur**2)
    # The walk takes each clump in one run. Runs are joined by their shortest steps first.
    cuts, places = 1 + steps[1:].argsort(kind="stable"), np.arange(count + 1)
    runs = np.array([places - 1, places + 1, 0 * places])
    run(join_runs, cuts, np.sqrt(steps + blur**2), sums.cumsum(), least, runs, ends)
    clumps = (order[start : ends[start]] for start in ends.nonzero()[0])
    return sorted(clumps, key=len, reverse=True)[:MOST_STATES]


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
    return np.asarray((np.bincount(path) >= least).nonzero()[0][:, None] == path, np.float64)


def members_of_seeds(seeds: list[Integers], count: int) -> Floats:
    own = np.zeros((len(seeds), count))
    for group, seed in enumerate(seeds):
        own[group, seed] = 1
    return own


def averaged(own: Floats, values: Floats) -> Floats:
    """[group, ...]: the mean of its slices' values."""
    means = own @ values.reshape(len(values), -1) / own.sum(1, keepdims=True)
    return np.asarray(means).reshape(len(own), *values.shape[1:])


def settled(own: Floats) -> Floats:
    """Without the first and last slice of each stay, which are partly in another state, if enough remain."""
    inner = own.copy()
    inner[:, 1:] *= own[:, :-1]
    inner[:, :-1] *= own[:, 1:]
    return np.where(3 * inner.sum(1, keepdims=True) > own.sum(1, keepdims=True), inner, own)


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

"""States that differ in how the sensors move, such as walking and running, or one work cycle and another.

They overlap, so only long windows tell them apart. Windows of slow noise differ too, but its steps from row
to row are the same throughout. So there are such states only if some differ plainly in those steps.
"""

from typing import NamedTuple, Self

import numpy as np

from somstream.kernels.monitor.states import AXES
from somstream.models.monitor.normal import FARTHEST
from somstream.models.monitor.states import groups
from somstream.models.monitor.states.groups import MOST_POINTS, Grouping
from somstream.models.monitor.states.table import path_of, rule_for
from somstream.models.monitor.states.view import SLICE, View, means_of
from somstream.protocol.arrays import Array, Floats, Integers

_PATIENCE = 120.0
_WINDOW = 16  # slices
_MIN_WINDOWS = 4
_AMPLE = 24  # slices, of both groups that differ plainly
_BLUR, _DIVERGENCE_BLUR, _CONTRAST = 0.15, 0.5, 1.4
_MIN_UNEVENNESS = 6.0  # between the squared steps of the wildest and the calmest windows
_EVERY = 4  # One row in so many is followed.
_PIECES = 4  # into which each stay is cut
_MIN_DIVERGENCE = 0.1
_PLAIN_STEPS, _OTHER_STEPS, _OTHER_PLACES = 13.0, 2.5, 10.0  # times the divergence within a group
_STILL_PLAIN_STEPS = 6.25  # once there are such states


class _Moments(NamedTuple):
    """Of each slice, window or group."""

    means: Floats
    products: Floats

    @classmethod
    def of(cls, slices: Array) -> Self:
        slices = slices.astype(np.float64)  # A covariance is a small difference of these.
        return cls(means_of(slices), slices.swapaxes(1, 2) @ slices / slices.shape[1])

    def in_windows(self, starts: Integers) -> "_Moments":
        sums = (np.concatenate([each[:1] * 0, each]).cumsum(0) for each in self)
        return _Moments(*((each[starts + _WINDOW] - each[starts]) / _WINDOW for each in sums))

    def in_pieces(self, cuts: Integers) -> "_Moments":
        return _Moments(*((np.add.reduceat(each, cuts[:-1]).T / np.diff(cuts)).T for each in self))

    def in_groups(self, own: Floats) -> "_Moments":
        return _Moments(*(groups.averaged(own, each) for each in self))

    def covariances(self, blur: Floats) -> Floats:
        return self.products - self.means[:, :, None] * self.means[:, None] + blur


def find_motions(view: View, known: Integers, had_motions: bool) -> Grouping | None:
    """`known` has each slice's state by the last table, or -1. None if there are no such states."""
    count, blur = len(view.means), _BLUR**2 * np.eye(len(view.blur))
    if count < _MIN_WINDOWS * _WINDOW or (steps := _uneven_steps(view.places)) is None:
        return None
    places = _Moments.of(view.places)
    starts = np.unique(np.linspace(0, count - _WINDOW, min(MOST_POINTS, count // 2)).astype(np.int64))
    windows = places.in_windows(starts)
    mismatch = _mismatch(windows, windows, blur)
    least = max(groups.NEIGHBORS, _WINDOW * len(starts) // count)
    clumps = groups.find_clumps((mismatch + mismatch.T) / 2, _DIVERGENCE_BLUR, _CONTRAST, least)
    seeds = [np.unique(starts[clump, None] + np.arange(_WINDOW)) for clump in clumps]
    own = groups.members_of_seeds(groups.with_known(seeds, known) if had_motions else seeds, count)
    if len(own) < 2:
        return None
    moves, rows = _Moments.of(steps), groups.on_all_axes(view.places[:, ::_EVERY], 1).astype(np.float64)
    own = groups.members(_follow(view, rows, places.in_groups(own)))
    while len(own) > 1:
        path, before = _follow(view, rows, places.in_groups(own)), len(own)
        if len(own := groups.members(path)) < before:
            continue
        by_steps = _contrast(moves, own, path, blur)
        is_ample = own.sum(1) >= _AMPLE
        if (by_steps * np.outer(is_ample, is_ample)).max() < (
            _STILL_PLAIN_STEPS if had_motions else _PLAIN_STEPS
        ):
            break
        # Groups that move alike may be one state that has drifted, unless a switch between them was seen.
        by_places = _contrast(places, own, path, blur)
        switches = (own[:, 1:] * (np.diff(view.numbers) == SLICE)) @ own[:, :-1].T
        clarity = np.maximum(by_steps / _OTHER_STEPS, (switches + switches.T > 0) * by_places / _OTHER_PLACES)
        if not (pair := groups.least_distinct(clarity * groups.loyalties(own, known))):
            return Grouping(path, places.in_groups(own).covariances(view.blur), _PATIENCE, True)
        own = groups.joined(own, *pair)
    return None


def _uneven_steps(places: Array) -> Array | None:
    """The steps over two rows, scaled to about 1. None if all windows have much the same, which is usual."""
    steps = places[:, 2:] - places[:, :-2]
    windows = steps[: len(steps) // _WINDOW * _WINDOW].reshape(len(steps) // _WINDOW, -1, steps.shape[2])
    sizes = means_of(np.square(windows))
    usual = sizes.mean(0).max()
    sizes = np.sort(sizes, 0) + _BLUR**2 * usual
    is_uneven = (sizes[-2] > _MIN_UNEVENNESS * sizes[1]).any()
    return steps / np.sqrt(usual) if is_uneven else None


def _mismatch(some: _Moments, others: _Moments, blur: Floats) -> Floats:
    """[some, other]: twice the Kullback-Leibler divergence of their Gaussians, but for the determinants."""
    precisions = np.linalg.inv(others.covariances(blur))
    pulls = np.einsum("kij,kj->ki", precisions, others.means)
    traces = (some.products + blur).reshape(len(some.means), -1) @ precisions.reshape(len(pulls), -1).T
    return np.asarray(traces - 2 * some.means @ pulls.T + ((pulls * others.means).sum(1) - len(blur)))


def _follow(view: View, rows: Floats, own: _Moments) -> Integers:
    """[slice]: its group. `rows` is [slice, row, AXES]."""
    frame = np.repeat([[0], [1], [-FARTHEST], [FARTHEST]], AXES, 1)
    shapes = groups.on_all_axes(groups.whitening(own.covariances(view.blur)), 2)
    rule, each = rule_for(frame, np.eye(AXES), groups.on_all_axes(own.means, 1), shapes), SLICE // _EVERY
    return path_of(rule, rows.reshape(-1, AXES), _PATIENCE / _EVERY)[each // 2 :: each]


def _contrast(slices: _Moments, own: Floats, path: Integers, blur: Floats) -> Floats:
    """[group, group]: how much more the pieces of their stays diverge from the other than from their own."""
    edges = np.flatnonzero(np.diff(path, prepend=-1, append=-1))
    cuts = np.unique(edges[:-1, None] + np.diff(edges)[:, None] * np.arange(_PIECES + 1) // _PIECES)
    pieces, wholes = slices.in_pieces(cuts), slices.in_groups(own)
    of_pieces, of_wholes = (np.linalg.slogdet(each.covariances(blur))[1] for each in (pieces, wholes))
    divergences = _mismatch(pieces, wholes, blur) + of_wholes - of_pieces[:, None]
    means = groups.averaged(own[:, cuts[:-1]] * np.diff(cuts), divergences)
    within = means.diagonal() + 2 * _MIN_DIVERGENCE
    return np.asarray((means + means.T) / (within + within[:, None]))

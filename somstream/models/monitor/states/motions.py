"""States that differ in how the sensors move, such as walking and running, or one work cycle and another.

They overlap, so only long windows tell them apart. Windows of slow noise differ too, but its steps from row
to row are the same throughout. So there are such states only if some differ plainly in those steps.
States that differ only in how loud their noise is are found here too.
"""

from typing import NamedTuple

import numpy as np

from somstream.kernels.monitor.states import AXES
from somstream.models.monitor.normal import FARTHEST
from somstream.models.monitor.states import gaps, groups
from somstream.models.monitor.states.groups import MOST_POINTS, Grouping
from somstream.models.monitor.states.table import path_of, rule_for
from somstream.models.monitor.states.view import SLICE, View, means_of, running_moments
from somstream.protocol.arrays import Array, Floats, Integers

_PATIENCE, _MIN_PATIENCE = 120.0, 12.0
_QUICK_STEPS = 0.5  # squared deviations. With larger steps each row tells more, so less patience will do.
_WINDOW = 16  # slices
_MIN_WINDOWS = 4
_AMPLE = 24  # slices, of both groups that differ plainly
_BLUR, _DIVERGENCE_BLUR, _CONTRAST = 0.15, 0.5, 1.2
_MIN_UNEVENNESS = 4.0  # between the squared steps of the wildest and the calmest windows
_MIN_SUSTAINED = 1 / 3  # of the squared steps, that remain if each window's slices all had its median
_PARTED = 0.8  # of the variance, that two halves explain. Those of a normal distribution explain 0.64.
_EVERY = 4  # One row in so many is followed.
_PIECES = 4  # into which each stay is cut
_MIN_DIVERGENCE = 0.1
_PLAIN_STEPS, _OTHER_STEPS, _OTHER_PLACES = 13.0, 2.5, 10.0  # times the divergence within a group
_STILL_PLAIN_STEPS = 6.25  # once there are such states
_MOSTLY_PLACES = 5.0  # times the contrast in steps
_NEAR = 0.5  # deviations, between centers that are at one level
_AT_ONCE = 0.75  # of the difference in loudness, that a switch makes within a few slices


class _Moments(NamedTuple):
    """Of each window, piece or group."""

    means: Floats
    products: Floats

    def covariances(self, blur: Floats) -> Floats:
        return self.products - self.means[:, :, None] * self.means[:, None] + blur


class _Slices:
    """The moments of any of them."""

    def __init__(self, slices: Array, axes: int, scale: float = 1.0) -> None:
        self._sums, self._axes, self._scale = running_moments(slices), axes, scale

    def between(self, starts: Integers, stops: Integers) -> _Moments:
        return self._moments(self._sums[stops] - self._sums[starts], stops - starts)

    def in_groups(self, own: Floats) -> _Moments:
        edges = np.zeros((len(own), len(self._sums)))
        edges[:, 1:] = own
        edges[:, :-1] -= own
        return self._moments(edges @ self._sums.reshape(len(self._sums), -1), own.sum(1))

    def _moments(self, sums: Floats, counts: Array) -> _Moments:
        means = sums.reshape(len(sums), -1, AXES)[:, :, : self._axes] * (self._scale / counts)[:, None, None]
        return _Moments(means[:, AXES], means[:, : self._axes] * self._scale)


def find_motions(view: View, known: Integers, levels: Floats, had_motions: bool) -> Grouping | None:
    """`known` has each slice's state by the last table, or -1. None if there are no such states.

    `levels` are the groups that differ in those, as [group, slice].
    """
    (count, axes), blur = view.means.shape, _BLUR**2 * np.eye(len(view.blur))
    if count < _MIN_WINDOWS * _WINDOW:
        return None
    steps = view.places[:, 2:] - view.places[:, :-2]
    sizes = means_of(np.square(steps))
    usual = float(sizes.mean(0).max()) + 1e-30
    patience = max(_PATIENCE * min(_QUICK_STEPS / usual, 1), _MIN_PATIENCE)
    is_noisy = usual > _QUICK_STEPS / 2
    by_noise = _calm_and_wild(sizes / usual) if is_noisy else []
    if not ((by_noise or _are_uneven(sizes / usual)) and _are_sustained(sizes, had_motions)):
        return None
    places = _Slices(view.places, axes)
    seeds = _alike_windows(places, count, blur) or by_noise
    own = groups.members_of_seeds(groups.with_known(seeds, known) if had_motions else seeds, count)
    if len(own) < 2:
        return None
    moves, rows = _Slices(steps, axes, usual**-0.5), view.places[:, ::_EVERY].astype(np.float64)
    own = groups.members(_follow(view, rows, places.in_groups(own), patience))
    while len(own) > 1:
        path, before = _follow(view, rows, places.in_groups(own), patience), len(own)
        if len(own := groups.members(path)) < before:
            continue
        by_steps = _contrast(moves, own, path, blur)
        is_ample = own.sum(1) >= _AMPLE
        is_plain = np.outer(is_ample, is_ample) & (
            by_steps > (_STILL_PLAIN_STEPS if had_motions else _PLAIN_STEPS)
        )
        if not had_motions:  # Dropouts change the steps, since they are given their slice's mean.
            is_plain &= gaps.read_as_often(own, view.shares)
            # A machine is calmer when it is off. That says nothing of how many ways it has of running.
            level = (own @ levels.T).argmax(1)
            is_plain &= level == level[:, None]
        if not is_plain.any():
            break
        by_places = _contrast(places, own, path, blur)
        # Along a continuum, the steps may depend on the level. Groups that differ mostly in it prove nothing.
        centers = groups.averaged(own, view.means)
        is_near = np.linalg.norm(centers[:, None] - centers, axis=2) < _NEAR
        if not (had_motions or (is_plain & (is_near | (by_places < _MOSTLY_PLACES * by_steps))).any()):
            break
        # Groups that move alike may be one state that has drifted, unless a switch between them was seen.
        switches = (own[:, 1:] * (np.diff(view.numbers) == SLICE)) @ own[:, :-1].T
        clarity = np.maximum(by_steps / _OTHER_STEPS, (switches + switches.T > 0) * by_places / _OTHER_PLACES)
        if not (pair := groups.least_distinct(clarity * groups.loyalties(own, known))):
            if is_noisy and not (had_motions or _are_sudden(sizes / usual, own, path)):
                break
            return Grouping(path, own, places.in_groups(own).covariances(view.blur), patience, True)
        own = groups.joined(own, *pair)
    return None


def _are_uneven(sizes: Floats) -> bool:
    """Whether some windows have far larger steps than others. `sizes` is [slice, axis], and about 1."""
    windows = means_of(sizes[: len(sizes) // _WINDOW * _WINDOW].reshape(-1, _WINDOW, AXES))
    windows = np.sort(windows, 0) + _BLUR**2
    return bool((windows[-2] > _MIN_UNEVENNESS * windows[1]).any())


def _are_sustained(sizes: Floats, had_motions: bool) -> bool:
    """Whether the steps go on through a window. Those of a light that is switched lie in a few slices."""
    windows = np.sort((sizes[: len(sizes) // _WINDOW * _WINDOW] @ np.ones(AXES)).reshape(-1, _WINDOW))
    least = _MIN_SUSTAINED / (groups.LOYALTY if had_motions else 1)
    return bool(windows[:, _WINDOW // 2].mean() > least * windows.mean())


def _are_sudden(sizes: Floats, own: Floats, path: Integers) -> bool:
    """Whether the switches change the steps at once, and do not cut through noise that swells and fades."""
    loudness = np.log(sizes + _BLUR**2)
    usual, switches = groups.averaged(own, loudness)[path], np.flatnonzero(np.diff(path))
    # The slice on each side of a switch may be partly in the other state.
    before, after = (loudness.take(switches[:, None] + at, 0, mode="clip") for at in ([-2, -1], [2, 3]))
    ways = usual[switches + 1] - usual[switches]
    return bool(np.vdot((after - before).mean(1), ways) > _AT_ONCE * np.vdot(ways, ways))


def _calm_and_wild(sizes: Floats) -> list[Integers]:
    """By Otsu's method: the slices with small steps and those with large ones, if few are in between."""
    sizes = np.log(sizes @ np.ones(AXES) + _BLUR**2)
    sizes -= sizes.mean()
    ordered, calm = np.sort(sizes), np.arange(1, len(sizes))
    between = ordered[:-1].cumsum() ** 2 / (calm * calm[::-1])
    if between.max() <= _PARTED * (sizes @ sizes) / len(sizes) + 1e-9:
        return []
    is_calm = sizes <= ordered[between.argmax()]
    return [np.flatnonzero(is_calm), np.flatnonzero(~is_calm)]


def _alike_windows(places: _Slices, count: int, blur: Floats) -> list[Integers]:
    """The slices of each clump of windows."""
    points = min(MOST_POINTS, count // 2)
    starts = np.arange(points) * (count - _WINDOW) // (points - 1)
    windows = places.between(starts, starts + _WINDOW)
    apart = _mismatch(windows, windows, blur).astype(np.float32) / 2
    least = max(groups.NEIGHBORS, _WINDOW * points // count)
    clumps = groups.find_clumps(apart + apart.T, _DIVERGENCE_BLUR, _CONTRAST, least)
    return [np.unique(starts[clump, None] + np.arange(_WINDOW)) for clump in clumps]


def _mismatch(some: _Moments, others: _Moments, blur: Floats) -> Floats:
    """[some, other]: twice the Kullback-Leibler divergence of their Gaussians, but for the determinants."""
    precisions = np.linalg.inv(others.covariances(blur))
    pulls = np.einsum("kij,kj->ki", precisions, others.means)
    terms = [(some.products + blur).reshape(len(some.means), -1), some.means, np.ones(len(some.means))]
    factors = [precisions.reshape(len(pulls), -1), -2 * pulls, (pulls * others.means).sum(1) - len(blur)]
    return np.asarray(np.column_stack(terms) @ np.column_stack(factors).T)


def _follow(view: View, rows: Floats, own: _Moments, patience: float) -> Integers:
    """[slice]: its group. `rows` is [slice, row, AXES]."""
    frame = np.repeat([[0], [1], [-FARTHEST], [FARTHEST]], AXES, 1)
    shapes = groups.on_all_axes(groups.whitening(own.covariances(view.blur)), 2)
    rule, each = rule_for(frame, np.eye(AXES), groups.on_all_axes(own.means, 1), shapes), SLICE // _EVERY
    return path_of(rule, rows.reshape(-1, AXES), patience / _EVERY)[each // 2 :: each]


def _contrast(slices: _Slices, own: Floats, path: Integers, blur: Floats) -> Floats:
    """[group, group]: how much more the pieces of their stays diverge from the other than from their own."""
    edges = np.flatnonzero(np.diff(path, prepend=-1, append=-1))
    cuts = np.unique(edges[:-1, None] + np.diff(edges)[:, None] * np.arange(_PIECES + 1) // _PIECES)
    pieces, wholes = slices.between(cuts[:-1], cuts[1:]), slices.in_groups(own)
    of_pieces, of_wholes = (np.linalg.slogdet(each.covariances(blur))[1] for each in (pieces, wholes))
    divergences = _mismatch(pieces, wholes, blur) + of_wholes - of_pieces[:, None]
    means = groups.averaged(own[:, cuts[:-1]] * np.diff(cuts), divergences)
    within = means.diagonal() + 2 * _MIN_DIVERGENCE
    return np.asarray((means + means.T) / (within + within[:, None]))

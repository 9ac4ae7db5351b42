"""States that differ in their levels, such as off, idle and full load.

Two groups are distinct if the stream jumps from one to the other, and spends little time between them. A cut
through noise, a trend or a cycle does neither.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from somstream.models.monitor.columns import picks
from somstream.models.monitor.states import gaps, groups
from somstream.models.monitor.states.groups import LOYALTY, MIN_SLICES, MOST_POINTS, Grouping
from somstream.models.monitor.states.view import BLUR, SLICE, View
from somstream.protocol.arrays import Array, Floats, Integers
from somstream.protocol.states import MOST_STATES

_CONTRAST, _UNREST = 1.3, 1.5
_MOST_STRANGE = 32  # slices that no known state explains, and that are looked at besides the others
_QUICK, _SLOW = 2, 8  # slices, within which a jump is measured
_MIN_JUMP, _MIN_BRIEF_JUMP = 3.0, 4.0  # times the usual move, which is smaller in less time
_MOST_SINGLE = 0.25  # of the stays, that last one slice. A continuum crosses its border back and forth.
_MIN_SHARE = 0.78  # of the way, that a switch between brief stays covers at once
_SETTLED = 16  # slices, in long stays
_LUCK, _EARLY_LUCK = 4.0, 300.0  # by which it must be larger after few switches, and after few slices
_PLAIN_JUMP = 8.0  # from which the time between the groups does not matter
_MIN_MOVE = 0.3  # deviations
_STILL = 0.1  # deviations. Groups that vary by less do not creep.
_MOST_BETWEEN = 0.35  # A continuum has 1.
_MIN_APART, _FAR = 3.0, 6.0  # deviations. Luck seldom puts groups further apart than _FAR.
_HALVES_APART = 2.5  # deviations. The halves of a continuum are further apart.
_WELL_READ = 0.9  # of what tells two groups apart, from which gaps do not matter
_MOSTLY_READ = 0.75  # of the same, for a slice to count
_LEAP = 12.0  # deviations
_MIN_UNSEEN = 3  # switches, if they fall in silences
_MOST_DOUBTED = 12  # pairs, the nearest first, since each takes a measuring of its own

_Clarity = Callable[[Floats, Integers | slice, Floats, Floats], Floats]


def patience_for(size: int) -> float:
    """With slices of this many rows. It is the evidence of 6 clear rows, or with thin slices of 3."""
    return 3 * math.sqrt(size)


def find_levels(view: View, known: Integers, has_levels: bool) -> Grouping | None:
    """`known` has each slice's state by the last table, or -1. None if there are no such states.

    If it `has_levels`, that table's states differ in those. Such a stream is no continuum, so one more state
    needs less proof.
    """
    means = view.means
    own = groups.members_of_seeds(_seeds(view, known, has_levels), len(means))
    least = MIN_SLICES * SLICE // view.size  # A few thin slices at the end of a continuum lie apart by luck.
    if len(own) > 1:
        own = groups.members(_measure(means, view.blur, own)[2].argmin(0), least)
    while len(own) > 1:
        places, centers, distances = _measure(means, view.blur, own)
        path, count = distances.argmin(0), len(own)
        if len(own := groups.members(path, least)) < count:
            continue
        emptiness = _emptiness(distances, _apart(centers), own, path)
        clarity = partial(_clarity, emptiness, known, view.size, has_levels)
        pair = groups.least_distinct(clarity(own, slice(None), places, centers))
        if pair := pair or _parted_by_gaps(view, own, clarity, has_levels):
            own = groups.joined(own, *pair)
            continue
        # One shape for all puts each border halfway, and not just outside the quieter state.
        offsets = groups.averaged(own, means) - view.center
        shared = view.covariance - (offsets.T * own.mean(1)) @ offsets + view.blur
        return Grouping(path, own, np.repeat(shared[None], count, 0), patience_for(view.size))
    return None


def _seeds(view: View, known: Integers, has_levels: bool) -> list[Integers]:
    """The slices of each dense clump, of each known state, and those that lie outside the known states."""
    is_strange, strange = known < 0, np.flatnonzero(known < 0)
    is_chosen = np.zeros(len(known), bool)
    is_chosen[picks(len(known), MOST_POINTS)] = is_chosen[strange[picks(len(strange), _MOST_STRANGE)]] = True
    chosen = is_chosen.nonzero()[0]
    # Slices in which the state changes would bridge the clumps, but for their unrest.
    means, places = view.means[chosen], view.places[chosen].reshape(len(chosen), -1)
    unrest = np.einsum("ij,ij->i", places, places) / view.size - np.einsum("ij,ij->i", means, means)
    points = np.column_stack([means - view.center, _UNREST * np.sqrt(np.abs(unrest))]).astype(np.float32)
    clumps = groups.find_clumps(_squared_distances(points, points), BLUR, _CONTRAST, groups.NEIGHBORS)
    seeds = groups.with_known([chosen[clump] for clump in clumps], known)
    if has_levels:  # In much noise, a state that is new has too few slices to be a clump.
        lasting = 1 + np.flatnonzero(is_strange[:-2] & is_strange[1:-1] & is_strange[2:])
        if len(lasting) >= MIN_SLICES and not any(is_strange[seed].mean() > 0.5 for seed in seeds):
            return [*(seed[~is_strange[seed]] for seed in seeds), lasting][:MOST_STATES]
    return seeds


def _squared_distances(points: Array, others: Array) -> Array:
    distances: Array = points @ (-2 * others.T)
    distances += np.einsum("ij,ij->i", points, points)[:, None]
    distances += np.einsum("ij,ij->i", others, others)
    return distances


def _measure(means: Floats, blur: Floats, own: Floats) -> tuple[Floats, Floats, Floats]:
    """The slices and the groups' centers, in deviations within a group.

    Also their squared distances, as [group, slice].
    """
    centers, shape = _centers_and_shape(means, blur, own)
    places, centers = means @ shape, centers @ shape
    return places, centers, _squared_distances(centers, places)


def _centers_and_shape(means: Floats, blur: Floats, own: Floats) -> tuple[Floats, Floats]:
    """The shape turns an offset into deviations within a group."""
    centers, sizes = groups.averaged(own, means), own.sum(1)
    within = (means.T * own.sum(0)) @ means - (centers.T * sizes) @ centers
    return centers, groups.whitening(within / sizes.sum() + blur)


def _apart(centers: Floats) -> Floats:
    """[group, group]"""
    return np.asarray(np.linalg.norm(centers[:, None] - centers, axis=2) + 1e-9)


class _Evidence(NamedTuple):
    """What the readings of some sensors say of two groups."""

    clarity: float = 0
    apart: float = 0
    is_partway: bool = False
    """Whether a switch covers only some of the way, as along a continuum."""
    switches: int = 0
    seen: float = 0
    """As `gaps.seen_switching` gives it."""


def _parted_by_gaps(view: View, own: Floats, clarity: _Clarity, has_levels: bool) -> tuple[int, int] | None:
    """Two groups that are distinct only by values that were filled in, if there are any.

    Those values are taken from the ends of a gap, so they jump where a continuum does not.
    """
    if view.has.all():
        return None
    centers, shape = _centers_and_shape(view.means, view.blur, own)
    # [group, other, column]. A sensor that is alike in both may still tell much, by what it says of others.
    weights = np.square((centers[:, None] - centers) @ shape @ shape.T @ view.axes.T) * view.values.var(0)
    within, rates = gaps.read_within(own, view.shares), groups.averaged(own, view.has)
    at_switches = gaps.read_at_switches(own, view.shares)
    read = (weights * np.minimum(np.minimum(rates, rates[:, None]), at_switches)).sum(2)
    doubted = [(one, other) for one, other in np.argwhere(np.triu(read < _WELL_READ * weights.sum(2)))]
    least = 1 / LOYALTY if has_levels else 1
    for pair in sorted(doubted, key=read.__getitem__)[:_MOST_DOUBTED]:
        in_both = weights[pair] * within[list(pair)].all(0)
        steady = _evidence(view, own, clarity, pair, in_both * (at_switches[pair] >= _WELL_READ))
        # A new state may have too few readings to be measured. Joined to a known one, it would spoil that.
        is_leap = steady.apart > _LEAP and steady.seen >= _WELL_READ and not steady.is_partway
        if steady.clarity > least or (has_levels and is_leap):
            continue
        every = _evidence(view, own, clarity, pair, in_both)
        if every.clarity <= least:
            return pair
        if every.seen >= _WELL_READ or not every.switches:
            continue
        # They switch in silence, but so does a continuum that moves on while it is not read.
        stay = view.size * own[list(pair)].sum() / every.switches
        is_habit = has_levels or (every.switches >= _MIN_UNSEEN and stay >= _SLOW * SLICE)
        if not is_habit or every.is_partway or (steady.is_partway and steady.apart > _HALVES_APART):
            return pair
    return None


def _evidence(
    view: View, own: Floats, clarity: _Clarity, pair: tuple[int, int], weights: Floats
) -> _Evidence:
    """By the columns that have `weights`, and without the pair's slices in which they were filled in."""
    kept = np.flatnonzero((view.has @ weights > _MOSTLY_READ * weights.sum()) | ~own[list(pair)].any(0))
    own = own[:, kept]
    if own.sum(1).min() < MIN_SLICES / 2:
        return _Evidence()
    places, centers, _ = _measure(view.values[kept] * (weights > 0) @ view.axes, view.blur, own)
    apart, path = _apart(centers), own.argmax(0)
    move = _jump(centers @ places.T, apart, own, path, path, _QUICK)[1]
    switches, seen = gaps.seen_switching(own[list(pair)], kept, view.shares @ weights)
    is_partway = move[pair] < _MIN_SHARE * apart[pair]
    return _Evidence(clarity(own, kept, places, centers)[pair], apart[pair], is_partway, switches, seen)


def _clarity(
    emptiness: Floats,
    known: Integers,
    size: int,
    has_levels: bool,
    own: Floats,
    kept: Integers | slice,
    places: Floats,
    centers: Floats,
) -> Floats:
    """[group, group]: over 1 if they are distinct. `own` and `places` are of the `kept` slices only."""
    sizes, apart, path, known = own.sum(1), _apart(centers), own.argmax(0), known[kept]
    switches = own[:, 1:] @ own[:, :-1].T
    switches += switches.T
    visits = np.maximum((switches.sum(1) - switches.diagonal()) / 2, 1)
    stays = np.append(0, (path[1:] != path[:-1]).cumsum())
    products = centers @ places.T
    visited = _without_passing(own, path)
    meetings = visited[:, 1:] @ visited[:, :-1].T
    along = (products, apart, visited, path, stays)
    (jump, move), loyalty = _jump(*along, _QUICK), groups.loyalties(own, known)
    if size == SLICE:  # Brief stays have no time for a slow switch, which a continuum seems to make.
        jump = np.maximum(jump, _jump(*along, _SLOW)[0] * _both(sizes / visits >= _SLOW))
    else:
        jump *= move * loyalty**0.5 > _MIN_SHARE * apart
    least_jump, trust = np.full_like(apart, _MIN_JUMP if size == SLICE else _MIN_BRIEF_JUMP), loyalty
    lengths = np.bincount(stays)[stays]
    if size == SLICE and has_levels:
        trust = np.where(_both(own @ (lengths >= _SLOW) >= _SETTLED), LOYALTY, loyalty)
    else:
        single = own @ (lengths == 1) - _MOST_SINGLE * visits
        least_jump[single + single[:, None] > 0] = _MIN_BRIEF_JUMP
    chances = np.maximum(switches, np.minimum(visits, visits[:, None]))
    luck = _LUCK / np.sqrt(chances) + _EARLY_LUCK / len(places)
    # A few slices, such as those of one gust, may lie far off by luck too.
    is_ample = _both(sizes * size >= _SETTLED * SLICE) | has_levels
    luck *= np.where(is_ample, np.minimum(_FAR / apart, 1) ** 2, 1)
    needed = (least_jump + luck) / trust
    # Trust in full would keep a continuum cut that was once cut by chance.
    emptiness = emptiness * trust**0.5
    clarity = np.maximum(np.minimum(jump / needed, emptiness), jump / np.maximum(needed, _PLAIN_JUMP))
    # With no switch between them, they may be one that crept on while the stream was in another state.
    distance = loyalty * apart / _MIN_APART
    unmet = np.minimum(emptiness, distance * _steadiness(products, apart, own, path))
    return np.asarray(np.minimum(np.where(meetings + meetings.T > 0, clarity, unmet), distance))


def _without_passing(own: Floats, path: Integers) -> Floats:
    """A slice on the way from one group to another may lie nearest a third, which is no switch to that one.

    A group that has little else keeps them, since they show that it is no state.
    """
    before, now, after = path[:-2], path[1:-1], path[2:]
    visited = own.copy()
    visited[:, 1:-1] *= (before == now) | (now == after) | (before == after)
    return np.where(2 * visited.sum(1, keepdims=True) > own.sum(1, keepdims=True), visited, own)


def _steadiness(products: Floats, apart: Floats, own: Floats, path: Integers) -> Floats:
    """[group, group]: about 1 if they vary by noise along the way between them, and far less if they creep.

    It is half the usual squared move within them, over their variance. `products` is as for `_jump`.
    """
    inner = groups.settled(own)
    along = ((products * own).sum(0) - products) / apart.take(path, 1)
    spread = groups.averaged(inner, np.square(along.T - groups.averaged(inner, along.T)[path]))
    within = inner[:, _QUICK:] * inner[:, :-_QUICK]
    moves = np.square(along[:, _QUICK:] - along[:, :-_QUICK])
    usual = within @ moves.T / np.maximum(within.sum(1), 1)[:, None]
    return np.asarray(((usual + usual.T) / 2 + _STILL**2) / (spread + spread.T + _STILL**2))


def _both(holds: Array) -> Array:
    """[group, group], from [group]."""
    return np.asarray(holds & holds[:, None])


def _emptiness(distances: Floats, apart: Floats, own: Floats, path: Integers) -> Floats:
    """[group, group]: over 1 if the middle third of the way has far fewer slices than each end has."""
    others = np.where(own > 0, np.inf, distances)
    progress = 0.5 - (others - distances.min(0)) / (2 * apart.take(path, 1) ** 2)
    is_next = others == others.min(0)
    between, around = own @ (is_next & (progress > 1 / 3)).T, own @ (np.abs(progress) < 1 / 6).T
    return np.asarray(_MOST_BETWEEN * np.minimum(around, around.T) / (between + between.T + 1e-9))


def _jump(
    products: Floats, apart: Floats, own: Floats, path: Integers, stays: Integers, lag: int
) -> tuple[Floats, Floats]:
    """[group, group]: the mean move from one to the other, over the usual move along that way within them.

    Also that mean move. `products` is [group, slice], of centers and places, and `stays` numbers the stays.
    """
    moves, to, back = products[:, lag:] - products[:, :-lag], own[:, lag:], own[:, :-lag]
    # [group, slice]: the move along the way from that group to the slice's own
    along = ((moves * to).sum(0) - moves) / apart.take(path[lag:], 1)
    sums, counts = to @ (along * back).T, to @ back.T
    move = (sums + sums.T) / np.maximum(counts + counts.T, 1)
    within = to * (stays[lag:] == stays[:-lag])
    sizes = within.sum(1)
    usual = within @ np.square(along).T / np.maximum(sizes, 1)[:, None]
    return move / np.sqrt((usual + usual.T) / 2 + _MIN_MOVE**2) * _both(sizes >= MIN_SLICES / 2), move

"""States that differ in their levels, such as off, idle and full load.

Two groups are distinct if the stream jumps from one to the other, and spends little time between them. A cut
through noise, a trend or a cycle does neither.
"""

import math
from collections.abc import Callable
from functools import partial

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
_MOST_BETWEEN = 0.35  # A continuum has 1.
_MIN_APART, _FAR = 3.0, 6.0  # deviations. Luck seldom puts groups further apart than _FAR.
_HALVES_APART = 2.5  # deviations. The halves of a continuum are further apart.
_SMALL_SHARE = 0.5  # of the way between them, that a switch covers at once
_MOSTLY_READ = 0.75  # of the squared distance between two groups, from which gaps do not matter
_MOST_DOUBTED = 12  # pairs, the nearest first, since each takes a measuring of its own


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
        clarity = partial(_clarity, emptiness, own, path, known, view.size, has_levels)
        if pair := groups.least_distinct(clarity(places, centers)) or _parted_by_gaps(view, own, clarity):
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
    centers, sizes = groups.averaged(own, means), own.sum(1)
    within = (means.T * own.sum(0)) @ means - (centers.T * sizes) @ centers
    shape = groups.whitening(within / sizes.sum() + blur)
    places, centers = means @ shape, centers @ shape
    return places, centers, _squared_distances(centers, places)


def _apart(centers: Floats) -> Floats:
    """[group, group]"""
    return np.asarray(np.linalg.norm(centers[:, None] - centers, axis=2) + 1e-9)


def _parted_by_gaps(
    view: View, own: Floats, clarity: Callable[[Floats, Floats], Floats]
) -> tuple[int, int] | None:
    """Two groups that are distinct only by values that were filled in, if there are any."""
    if view.has.all():
        return None
    centers, within = groups.averaged(own, view.values), gaps.read_within(own, view.shares)[:, None]
    offsets = centers[:, None] - centers
    most = _MOSTLY_READ * np.square(offsets @ view.axes).sum(2)
    for at_switches in False, True:
        is_read = within & gaps.read_at_switches(own, view.shares) if at_switches else within
        in_both = is_read & is_read.swapaxes(0, 1)
        read = np.square(offsets * in_both @ view.axes).sum(2)
        doubted = [(one, other) for one, other in np.argwhere(np.triu(read < most))]
        most = np.minimum(most, read)  # A pair is not tried again in the same sensors.
        for pair in sorted(doubted, key=read.__getitem__)[:_MOST_DOUBTED]:
            places, centers, _ = _measure(view.values * in_both[pair] @ view.axes, view.blur, own)
            # A sensor that reads in both, though not where they meet, is trusted unless the others disagree.
            if at_switches and not _seem_one_continuum(places, centers, own)[pair]:
                continue
            if clarity(places, centers)[pair] * LOYALTY < 1:
                return pair
    return None


def _seem_one_continuum(places: Floats, centers: Floats, own: Floats) -> Array:
    """[group, group]: whether they lie apart, and yet a switch covers little of the way."""
    apart, path = _apart(centers), own.argmax(0)
    move = _jump(centers @ places.T, apart, own, path, path, _QUICK)[1]
    return np.asarray((apart > _HALVES_APART) & (move < _SMALL_SHARE * apart))


def _clarity(
    emptiness: Floats,
    own: Floats,
    path: Integers,
    known: Integers,
    size: int,
    has_levels: bool,
    places: Floats,
    centers: Floats,
) -> Floats:
    """[group, group]: over 1 if they are distinct."""
    sizes, apart = own.sum(1), _apart(centers)
    switches = own[:, 1:] @ own[:, :-1].T
    switches += switches.T
    visits = np.maximum((switches.sum(1) - switches.diagonal()) / 2, 1)
    stays = np.append(0, (path[1:] != path[:-1]).cumsum())
    along = (centers @ places.T, apart, own, path, stays)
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
    return np.asarray(np.minimum(np.where(switches > 0, clarity, emptiness), loyalty * apart / _MIN_APART))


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

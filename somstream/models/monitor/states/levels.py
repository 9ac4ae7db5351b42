"""States that differ in their levels, such as off, idle and full load.

Two groups are distinct if the stream jumps from one to the other, and spends little time between them. A cut
through noise, a trend or a cycle does neither.
"""

import math

import numpy as np

from somstream.models.monitor.columns import picks
from somstream.models.monitor.states import groups
from somstream.models.monitor.states.groups import MIN_SLICES, MOST_POINTS, Grouping
from somstream.models.monitor.states.view import BLUR, SLICE, THIN_SLICE, View
from somstream.protocol.arrays import Array, Floats, Integers

_CONTRAST, _UNREST = 1.3, 1.5
_MOST_STRANGE = 32  # slices that no known state explains, and that are looked at besides the others
_QUICK, _SLOW = 2, 8  # slices, within which a jump is measured
_MIN_JUMP = {SLICE: 3.0, THIN_SLICE: 4.0}  # times the usual move, which is smaller in less time
_LUCK, _EARLY_LUCK = 4.0, 300.0  # by which it must be larger after few switches, and after few slices
_PLAIN_JUMP = 8.0  # from which the time between the groups does not matter
_MIN_MOVE = 0.3  # deviations
_MOST_BETWEEN = 0.35  # A continuum has 1.
_MIN_APART, _FAR = 3.0, 6.0  # deviations. Luck seldom puts groups further apart than _FAR.


def patience_for(size: int) -> float:
    """With slices of this many rows. It is the evidence of 6 clear rows, or with thin slices of 3."""
    return 3 * math.sqrt(size)


def find_levels(view: View, known: Integers, is_strange: Array) -> Grouping | None:
    """`known` has each slice's state by the last table, or -1. None if there are no such states."""
    means, strange = view.means, np.flatnonzero(is_strange)
    chosen = np.union1d(picks(len(means), MOST_POINTS), strange[picks(len(strange), _MOST_STRANGE)])
    # Slices in which the state changes would bridge the clumps, but for their unrest.
    offsets = view.places[chosen] - means[chosen, None].astype(np.float32)
    unrest = np.sqrt(np.einsum("ijk,ijk->i", offsets, offsets) / view.size)
    points = np.column_stack([means[chosen] - means.mean(0), _UNREST * unrest]).astype(np.float32)
    clumps = groups.find_clumps(_squared_distances(points, points), BLUR, _CONTRAST, groups.NEIGHBORS)
    seeds = groups.with_known([chosen[clump] for clump in clumps], known)
    own = groups.members_of_seeds(seeds, len(means))
    least = MIN_SLICES * SLICE // view.size  # A few thin slices at the end of a continuum lie apart by luck.
    if len(own) > 1:
        own = groups.members(_measure(view, own)[2].argmin(1), least)
    while len(own) > 1:
        places, centers, distances = _measure(view, own)
        path, count = distances.argmin(1), len(own)
        if len(own := groups.members(path, least)) < count:
            continue
        if pair := groups.least_distinct(_clarity(places, centers, distances, own, known, view.size)):
            own = groups.joined(own, *pair)
            continue
        offsets = (view.places - groups.averaged(own, means)[path, None].astype(np.float32)).reshape(
            len(means) * view.size, -1
        )
        # One shape for all puts each border halfway, and not just outside the quieter state.
        shared = offsets.T @ offsets / len(offsets) + view.blur
        return Grouping(path, np.repeat(shared[None], count, 0), patience_for(view.size))
    return None


def _squared_distances(points: Array, others: Array) -> Array:
    distances: Array = points @ (-2 * others.T)
    distances += np.einsum("ij,ij->i", points, points)[:, None]
    distances += np.einsum("ij,ij->i", others, others)
    return distances


def _measure(view: View, own: Floats) -> tuple[Floats, Floats, Floats]:
    """The slices and the groups' centers, in deviations within a group, and their squared distances."""
    centers, sizes = groups.averaged(own, view.means), own.sum(1)
    within = (view.means.T * own.sum(0)) @ view.means - (centers.T * sizes) @ centers
    shape = groups.whitening(within / sizes.sum() + view.blur)
    places, centers = view.means @ shape, centers @ shape
    return places, centers, _squared_distances(places, centers)


def _clarity(
    places: Floats, centers: Floats, distances: Floats, own: Floats, known: Integers, size: int
) -> Floats:
    """[group, group]: over 1 if they are distinct."""
    sizes, path = own.sum(1), distances.argmin(1)
    ways = centers[:, None] - centers
    apart = np.linalg.norm(ways, axis=2) + 1e-9
    ways /= apart[:, :, None]

    switches = own[:, 1:] @ own[:, :-1].T
    switches += switches.T
    visits = np.maximum((switches.sum(1) - switches.diagonal()) / 2, 1)
    stay = sizes / visits
    jump = _jump(places, ways, own, path, _QUICK)
    if size == SLICE:  # Brief stays have no time for a slow switch, which a continuum seems to make.
        is_long = np.minimum(stay, stay[:, None]) >= _SLOW
        jump = np.maximum(jump, _jump(places, ways, own, path, _SLOW) * is_long)
    chances = np.maximum(switches, np.minimum(visits, visits[:, None]))
    luck = _LUCK / np.sqrt(chances) + _EARLY_LUCK / len(places)
    loyalty = groups.loyalties(own, known)
    needed = (_MIN_JUMP[size] + luck * np.minimum(_FAR / apart, 1) ** 2) / loyalty
    # Loyalty in full would keep a continuum cut that was once cut by chance.
    emptiness = _emptiness(distances, apart, own, path) * loyalty**0.5
    clarity = np.maximum(np.minimum(jump / needed, emptiness), jump / np.maximum(needed, _PLAIN_JUMP))
    return np.asarray(np.minimum(np.where(switches > 0, clarity, emptiness), loyalty * apart / _MIN_APART))


def _emptiness(distances: Floats, apart: Floats, own: Floats, path: Integers) -> Floats:
    """[group, group]: over 1 if the middle third of the way has far fewer slices than each end has."""
    others = np.where(own.T > 0, np.inf, distances)
    progress = 0.5 - (others - distances.min(1, keepdims=True)) / (2 * apart[path] ** 2)
    is_next = others == others.min(1, keepdims=True)
    between, around = own @ (is_next & (progress > 1 / 3)), own @ (np.abs(progress) < 1 / 6)
    return np.asarray(_MOST_BETWEEN * np.minimum(around, around.T) / (between + between.T + 1e-9))


def _jump(places: Floats, ways: Floats, own: Floats, path: Integers, lag: int) -> Floats:
    """[group, group]: the mean move from one to the other, over the usual move along that way within them."""
    count, moves = len(own), places[lag:] - places[:-lag]
    changed = np.flatnonzero(path[lag:] != path[:-lag])
    to, back = path[changed + lag], path[changed]
    along = np.einsum("ij,ij->i", moves[changed], ways[to, back])
    sums, counts = (
        np.bincount(to * count + back, each, count**2).reshape(count, -1) for each in (along, None)
    )
    stay = np.cumsum(np.diff(path, prepend=0) != 0)
    stays = own[:, lag:] * (stay[lag:] == stay[:-lag])
    sizes = stays.sum(1)
    spreads = (stays[:, None] * moves.T) @ moves / np.maximum(sizes, 1)[:, None, None]
    usual = ((ways @ spreads) * ways).sum(2)
    jump = (sums + sums.T) / np.maximum(counts + counts.T, 1) / np.sqrt((usual + usual.T) / 2 + _MIN_MOVE**2)
    return np.where(np.minimum(sizes, sizes[:, None]) >= MIN_SLICES / 2, jump, 0)

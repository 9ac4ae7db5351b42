"""The vote: each near prototype adds credit * (least squared distance / its own) ** power to its class."""

import numpy as np

from somstream.kernels.jit import Array, inline, kernel
from somstream.kernels.lvq.blend import FLOOR, TOTAL, Blend, ask_curves, decide
from somstream.kernels.lvq.curves import Terms
from somstream.kernels.lvq.metric import Prototypes, Query, count_missing, measure, set_sample
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.lanes import WIDTH, Vector, bits, item, load, lowest_bit, put, store
from somstream.kernels.vectors.rows import STRIDE, AnyFloats, any_stride

NEAREST_DECIDES = 0
"""In place of a power: each class has the vote of its nearest prototype alone, whatever its credit."""
NEAREST_POWER = 4  # of those votes, which give only the scores and the confidence
_MIN_VOTE = 1e-3  # before credit; a smaller one is left out. In a blend, one under its FLOOR is.
_MIN_CREDIT = 0.01
_TINY = 1e-30  # added to squared distances, so that a sample on a prototype gives no 0 / 0


@inline
def vote_range(power: int, is_blended: bool) -> float:
    """The squared distance up to which prototypes vote, over the least."""
    return (FLOOR if is_blended else _MIN_VOTE) ** (-1 / (power or NEAREST_POWER))  # type: ignore[no-any-return]


@inline
def vote_limit(nearest: Vector, reach: float) -> Vector:
    """The squared distance up to which prototypes vote, given `vote_range`."""
    return (nearest + _TINY) * reach


@inline
def closeness(squared: Vector, nearest: Vector, limit: Vector, power: int) -> Vector:
    """(nearest / squared) ** power, or 0 beyond the limit."""
    # Zeroed first, since powers of a far prototype's ratio would be subnormal, which is slow.
    ratio = lanes.where(squared <= limit, (nearest + _TINY) / (squared + _TINY), 0)
    result, left = ratio, (power or NEAREST_POWER) - 1
    while left:
        if left & 1:
            result = result * ratio
        ratio, left = ratio * ratio, left >> 1
    return result


@inline
def with_vote(before: Vector, weight: Vector, credit: float, power: int) -> Vector:
    """A class's votes once a prototype of this `closeness` is counted."""
    if power == NEAREST_DECIDES:
        return lanes.maximum(before, weight)
    return before + weight * max(credit, np.float32(_MIN_CREDIT))


@inline
def vote(
    prototypes: Prototypes, query: Query, size: int, classes: int, nearest: float, power: int, reach: float
) -> tuple[int, float]:
    """Put each class's votes for the sample just measured in the query. Return the winner and its share."""
    votes, least = query.votes, lanes.splat(nearest, np.float32, WIDTH)
    for label in range(classes):
        put(votes, label, 0)
    winner, most, limit = 0, np.float32(0), vote_limit(least, reach)
    for first in range(0, size, WIDTH):
        squared = load(query.squared, first, WIDTH)
        mask = bits(squared <= limit)
        if mask:
            store(query.weights, 0, closeness(squared, least, limit, power))
        while mask:
            lane, mask = lowest_bit(mask), mask & (mask - 1)
            if first + lane >= size:
                break
            label, credit = item(prototypes.labels, first + lane), item(prototypes.credit, first + lane)
            store(votes, label, with_vote(load(votes, label, 1), load(query.weights, lane, 1), credit, power))
            if item(votes, label) > most:
                winner, most = label, item(votes, label)
    all_votes = np.float32(0)
    for label in range(classes):
        all_votes += item(votes, label)
    return winner, most / all_votes  # type: ignore[return-value]


@inline
def blend_one(
    blend: Blend, terms: Terms, opinions: Array, query: Query, classes: int, chances: Array, sample: int
) -> tuple[int, float]:
    """After `vote`: the current sample's class and its chance. Its curves' terms stay listed."""
    for label in range(classes):
        put(opinions, label, item(query.votes, label))
    ask_curves(blend, terms, AnyFloats(query.others[:0], query.sample), 0, classes, opinions)
    winner, chance = decide(blend, opinions, classes, lanes.splat(0, np.float32, 1), chances, sample)
    return lanes.lane_at(winner, 0), lanes.lane_at(chance, 0)


@inline
def confidence_at(calibration: Array, shares: Vector) -> Vector:
    """Interpolated between the calibration's points, if there are any."""
    exact = chances = lanes.convert(shares, np.float64)
    for point in range(len(calibration)):
        share, chance, slope = item(calibration, 2 * point), item(calibration, 2 * point + 1), 0.0
        if point + 1 < len(calibration):
            slope = (item(calibration, 2 * point + 3) - chance) / (item(calibration, 2 * point + 2) - share)
        chances = lanes.where(exact > share, (exact - share) * slope + chance, chances)
        if not point:
            chances = lanes.where(exact > share, chances, chance)
    return chances


@kernel
def classify_rows(
    prototypes: Prototypes,
    query: Query,
    rules: tuple[int, int, int, Array, float],
    blending: tuple[Blend, Terms, Array],
    x: AnyFloats,
    winners: Array,
    confidence: Array,
    votes: Array,
) -> float:
    """Fill in each row's class and confidence, and if `votes` has rows, all votes or blended chances.

    `rules` are the numbers of prototypes and classes, the power, the calibration and the largest magnitude.
    Return the least share that a winner had, or -1 at once if a value's magnitude is larger.
    """
    size, classes, power, calibration, largest = rules
    blend, terms, opinions = blending
    is_blended = blend.levels[TOTAL] > 0
    reach, least_share = vote_range(power, is_blended), 1.0
    for sample in range(len(winners)):
        for at in range(0, query.sample.shape[1], STRIDE):
            values = any_stride(x, sample, at)
            if bits(lanes.absolute(values) > largest):
                return -1.0
            store(query.sample, at, values)
        set_sample(query, query.sample, 0)
        if count_missing(query) == len(query.missing) - 1:
            winners[sample], confidence[sample] = -1, np.nan
            continue
        nearest = measure(prototypes, query, size)
        winners[sample], share = vote(prototypes, query, size, classes, nearest, power, reach)
        if is_blended:
            winners[sample], confidence[sample] = blend_one(
                blend, terms, opinions, query, classes, votes, sample
            )
            continue
        store(confidence, sample, confidence_at(calibration, lanes.splat(share, np.float32, 1)))
        least_share = min(least_share, share)
        for label in range(classes if len(votes) else 0):
            put(votes, sample * classes + label, item(query.votes, label))
    return least_share

"""The vote: each near prototype adds credit * (least squared distance / its own) ** power to its class."""

import numpy as np

from somstream.kernels.jit import Array, inline, kernel
from somstream.kernels.lvq.metric import Prototypes, Query, count_missing, lanes_in_use, measure, set_sample
from somstream.kernels.vectors.lanes import bits, item, load, lowest_bit, put
from somstream.kernels.vectors.tiles import TILE

NEAREST_DECIDES = 0
"""In place of a power: each class has the vote of its nearest prototype alone, whatever its credit."""
_NEAREST_POWER = 4  # of those votes, which give only the scores and the confidence
_MIN_VOTE = 1e-3  # before credit; a smaller one is left out
_MIN_CREDIT = 0.01
_TINY = 1e-30  # added to squared distances, so that a sample on a prototype gives no 0 / 0


@inline
def vote_range(power: int) -> float:
    """The squared distance up to which prototypes vote, over the least."""
    return _MIN_VOTE ** (-1 / (power or _NEAREST_POWER))  # type: ignore[no-any-return]


@inline
def vote(
    prototypes: Prototypes, query: Query, size: int, classes: int, nearest: float, power: int, reach: float
) -> tuple[int, float]:
    """Put each class's votes for the sample just measured in the query. Return the winner and its share."""
    votes = query.votes
    for label in range(classes):
        put(votes, label, 0)
    winner, most, all_votes = 0, 0.0, 0.0
    for first in range(0, lanes_in_use(size), TILE):
        mask = bits(load(query.squared, first, TILE) <= (nearest + _TINY) * reach)
        while mask:
            unit, mask = first + lowest_bit(mask), mask & (mask - 1)
            if unit >= size:
                break
            label = item(prototypes.labels, unit)
            ratio = (nearest + _TINY) / (item(query.squared, unit) + _TINY)
            weight, before = ratio, item(votes, label)
            for _ in range(1, power or _NEAREST_POWER):
                weight *= ratio
            if power == NEAREST_DECIDES:
                after = max(before, weight)
            else:
                after = before + weight * max(item(prototypes.credit, unit), _MIN_CREDIT)
            put(votes, label, after)
            all_votes += after - before
            if after > most:
                winner, most = label, after
    return winner, most / all_votes


@inline
def _confidence(calibration: Array, share: float) -> float:
    """Interpolated between the calibration's points, if there are any."""
    above = 0
    while above < len(calibration) and calibration[above, 0] < share:
        above += 1
    if above == 0 or above == len(calibration):
        return calibration[max(above - 1, 0), 1] if len(calibration) else share
    low, high = calibration[above - 1], calibration[above]
    return low[1] + (high[1] - low[1]) * (share - low[0]) / (high[0] - low[0])  # type: ignore[no-any-return]


@kernel
def classify_rows(
    prototypes: Prototypes,
    query: Query,
    power: int,
    calibration: Array,
    x: Array,
    winners: Array,
    confidence: Array,
    votes: Array,
) -> float:
    """Fill in each row's class and confidence, and all votes if `votes` has rows. Return the least share."""
    size, classes, reach, least_share = len(prototypes.weights), len(query.votes), vote_range(power), 1.0
    for sample in range(len(x)):
        set_sample(query, x, sample)
        if count_missing(query) == x.shape[1]:
            winners[sample], confidence[sample] = -1, np.nan
            continue
        nearest = measure(prototypes, query, size)
        winners[sample], share = vote(prototypes, query, size, classes, nearest, power, reach)
        confidence[sample], least_share = _confidence(calibration, share), min(least_share, share)
        for label in range(classes if len(votes) else 0):
            put(votes, sample * classes + label, item(query.votes, label))
    return least_share

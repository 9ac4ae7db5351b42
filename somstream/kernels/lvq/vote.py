"""The vote: each near prototype adds credit * (least squared distance / its own) ** power to its class."""

import numpy as np

from somstream.kernels.jit import Array, inline, kernel
from somstream.kernels.lvq.metric import Layout, Probe, gaps_in, lanes_in_use, measure, take
from somstream.kernels.vectors.lanes import bits, item, load, lowest_bit, put
from somstream.kernels.vectors.tiles import TILE

NEAREST_DECIDES = 0
"""In place of a power: each class has the vote of its nearest prototype alone, whatever its credit."""
_SOLO_POWER = 4
_FAINTEST = 1e-3  # of the votes that count, before credit
_LEAST_CREDIT = 0.01
_TINY = 1e-30


@inline
def reach_of(power: int) -> float:
    """The squared distance up to which prototypes vote, over the least."""
    return _FAINTEST ** (-1 / (power or _SOLO_POWER))  # type: ignore[no-any-return]


@inline
def vote(
    layout: Layout, probe: Probe, size: int, classes: int, nearest: float, power: int, reach: float
) -> tuple[int, float]:
    """Put each class's votes for the sample just measured in the probe. Return the winner and its share."""
    votes = probe.votes
    for label in range(classes):
        put(votes, label, 0)
    winner, most, everything = 0, 0.0, 0.0
    for first in range(0, lanes_in_use(size), TILE):
        mask = bits(load(probe.squared, first, TILE) <= (nearest + _TINY) * reach)
        while mask:
            unit, mask = first + lowest_bit(mask), mask & (mask - 1)
            if unit >= size:
                break
            label = item(layout.labels, unit)
            ratio = (nearest + _TINY) / (item(probe.squared, unit) + _TINY)
            weight, before = ratio, item(votes, label)
            for _ in range(1, power or _SOLO_POWER):
                weight *= ratio
            if power == NEAREST_DECIDES:
                after = max(before, weight)
            else:
                after = before + weight * max(item(layout.credit, unit), _LEAST_CREDIT)
            put(votes, label, after)
            everything += after - before
            if after > most:
                winner, most = label, after
    return winner, most / everything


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
    layout: Layout,
    probe: Probe,
    power: int,
    calibration: Array,
    x: Array,
    winners: Array,
    confidence: Array,
    votes: Array,
) -> float:
    """Fill in each row's class and confidence, and all votes if `votes` has rows. Return the least share."""
    size, classes, reach, closest = len(layout.weights), len(probe.votes), reach_of(power), 1.0
    for sample in range(len(x)):
        take(probe, x, sample)
        if gaps_in(probe) == x.shape[1]:
            winners[sample], confidence[sample] = -1, np.nan
            continue
        nearest = measure(layout, probe, size)
        winners[sample], share = vote(layout, probe, size, classes, nearest, power, reach)
        confidence[sample], closest = _confidence(calibration, share), min(closest, share)
        for label in range(classes if len(votes) else 0):
            put(votes, sample * classes + label, item(probe.votes, label))
    return closest

"""The vote: each near prototype adds credit * (least squared distance / its own) ** power to its class."""

import numpy as np

from somstream.kernels.jit import Array, inline, kernel
from somstream.kernels.lanes import bits, item, load, lowest_bit, put
from somstream.kernels.metric import Layout, Probe, gaps_in, lanes_in_use, measure, take
from somstream.kernels.tiles import TILE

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


@kernel
def classify_rows(
    layout: Layout, probe: Probe, power: int, x: Array, winners: Array, shares: Array, votes: Array
) -> None:
    """Fill in each row's winning class and its share, and every class's votes if `votes` has rows."""
    size, classes, reach = len(layout.weights), len(probe.votes), reach_of(power)
    for sample in range(len(x)):
        take(probe, x, sample)
        if gaps_in(probe) == x.shape[1]:
            winners[sample], shares[sample] = -1, np.nan
            continue
        nearest = measure(layout, probe, size)
        winners[sample], shares[sample] = vote(layout, probe, size, classes, nearest, power, reach)
        for label in range(classes if len(votes) else 0):
            put(votes, sample * classes + label, item(probe.votes, label))

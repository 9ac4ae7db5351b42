"""Each class's chance: (1 - noise) * softmax(the opinions, each times its exponent) + noise * its prior.

The vote's opinion is log(the class's share + FLOOR). That of the curves is its log odds against their
favorite. That of the prior is its logarithm, which corrects what the others assume of it. Those two know
nothing of a new class, so there the vote stands in for the curves, and the prior is left out. The exponents
and the noise are learned from the answers that samples got before they were learned.
"""

from typing import NamedTuple

import numpy as np

from somstream.kernels.jit import Array, inline
from somstream.kernels.lvq.curves import Curves, Terms, add_up, list_terms
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.functions import exp, log
from somstream.kernels.vectors.lanes import Vector, fma, item, lane_count, load_like, put, store
from somstream.kernels.vectors.rows import AnyFloats

FLOOR = 0.01
NEW_UNTIL = 8
"""The samples of a class until which it counts as new, by degrees."""
_LONGEST_ODDS = 12.0  # that the curves may give against a class, as a logarithm
_WINDOW, _NOISE_WINDOW = 2000, 500  # samples
_FIRMNESS = 10.0  # added to the curvature, so that the first samples move the exponents only a little
_CAUTION = 0.1  # of a sample's squared slope is added to it too, so that no surprise throws them far
_SWEEPS = 4

OPINIONS = 3
BY_VOTE, BY_CURVES, BY_PRIOR, NOISE, TOTAL = range(5)
"""The places in `Blend.levels`. TOTAL is the sum of the counts, and 0 where a model has no blend."""
LOWEST, HIGHEST = (0.02, 0.0, -2.0, 1e-3), (20.0, 20.0, 2.0, 0.5)
"""Of the levels before TOTAL."""
COUNT, LOG_COUNT, WEIGHT = range(3)
"""The columns of `Blend.classes`."""
ODDS = OPINIONS
"""The scratch space for opinions is [plane, class, sample]. It has a plane for each, and then this one."""


class Blend(NamedTuple):
    curves: Curves
    levels: Array
    classes: Array


@inline
def ask_curves(blend: Blend, terms: Terms, x: AnyFloats, sample: int, classes: int, opinions: Array) -> None:
    """Put the curves' sums in each lane of `opinions`, for the rows of x from `sample`."""
    (_, room, width), curves, slots = opinions.shape, blend.curves, len(terms.rows)
    for first in range(0, width, slots):
        # A sum must wait for its terms, so the CPU is given other samples to list meanwhile.
        for slot in range(slots if classes <= curves.table.shape[1] else 0):
            list_terms(curves, terms, slot, x, sample + first + slot)
        for slot in range(slots):
            add_up(curves.table, terms, slot, curves.frame.shape[1], classes)
            for label in range(classes):
                put(opinions, (BY_CURVES * room + label) * width + first + slot, item(terms.sums, label))


@inline
def _chance(blend: Blend, odds: Vector, gain: Vector, label: int) -> Vector:
    stray = blend.levels[NOISE] / blend.levels[TOTAL] * item(blend.classes, 3 * label + COUNT)
    return fma(lanes.convert(odds, np.float64), gain, stray)


@inline
def decide(
    blend: Blend, opinions: Array, classes: int, zero: Vector, chances: Array, sample: int
) -> tuple[Vector, Vector]:
    """From the votes and the curves' sums: the class of most weighted chance, and that chance, unweighted.

    `zero` has a lane for each sample. If `chances` has rows, all are put there, from the row `sample`.
    `opinions` is left with all three, and the odds.
    """
    width, levels, plane = lane_count(zero), blend.levels, opinions.shape[1] * opinions.shape[2]
    by_curves, odds, commonest = BY_CURVES * plane, ODDS * plane, 0.0
    all_votes, favorite, highest = zero, zero - np.inf, zero - np.inf
    for label in range(classes):
        at = label * width
        own = load_like(opinions, by_curves + at, zero) + item(blend.classes, 3 * label + LOG_COUNT)
        store(opinions, by_curves + at, own)
        all_votes, favorite = all_votes + load_like(opinions, at, zero), lanes.maximum(own, favorite)
        commonest = max(commonest, item(blend.classes, 3 * label + LOG_COUNT))
    for_each_vote = 1 / all_votes
    for label in range(classes):
        at, count = label * width, item(blend.classes, 3 * label + COUNT)
        vote = log(fma(load_like(opinions, at, zero), for_each_vote, FLOOR))
        curve = lanes.maximum(load_like(opinions, by_curves + at, zero) - favorite, -_LONGEST_ODDS)
        prior = item(blend.classes, 3 * label + LOG_COUNT) - commonest
        if count < NEW_UNTIL:
            known = (count / NEW_UNTIL) ** 2
            curve, prior = fma(curve - vote, known, vote), prior * known
        both = fma(curve, levels[BY_CURVES], fma(vote, levels[BY_VOTE], prior * levels[BY_PRIOR]))
        store(opinions, BY_PRIOR * plane + at, zero + prior)
        store(opinions, at, vote)
        store(opinions, by_curves + at, curve)
        store(opinions, odds + at, both)
        highest = lanes.maximum(both, highest)
    all_odds = best = confidence = lanes.convert(zero, np.float64)
    for at in range(odds, odds + classes * width, width):
        own = exp(load_like(opinions, at, zero) - highest)
        store(opinions, at, own)
        all_odds = all_odds + lanes.convert(own, np.float64)
    gain, winners = (1 - blend.levels[NOISE]) / all_odds, lanes.convert(zero, np.int64)
    for label in range(classes):
        chance = _chance(blend, load_like(opinions, odds + label * width, zero), gain, label)
        weighted = chance * item(blend.classes, 3 * label + WEIGHT)
        winners = lanes.where(weighted > best, label, winners)
        confidence, best = lanes.where(weighted > best, chance, confidence), lanes.maximum(weighted, best)
        for lane in range(width if len(chances) else 0):
            put(chances, (sample + lane) * classes + label, lanes.lane_at(chance, lane))
    return winners, lanes.minimum(confidence, 1)


@inline
def tune(blend: Blend, curvature: Array, opinions: Array, classes: int, label: int, weight: float) -> None:
    """After `decide` on one sample: a step of EM for the noise, and one of Newton's method for the exponents.

    `curvature` ends in two rows of scratch space.
    """
    levels, room, total = blend.levels, opinions.shape[1], 0.0
    slopes, steps = curvature[OPINIONS], curvature[OPINIONS + 1]
    for other in range(classes):
        total += item(opinions, ODDS * room + other)
    stray = levels[NOISE] * item(blend.classes, 3 * label + COUNT) / levels[TOTAL]
    stray /= stray + (1 - levels[NOISE]) * item(opinions, ODDS * room + label) / total
    noise = levels[NOISE] + weight * (stray - levels[NOISE]) / _NOISE_WINDOW
    levels[NOISE], weight = min(max(noise, LOWEST[NOISE]), HIGHEST[NOISE]), weight * (1 - stray)

    # Each opinion is centered on its mean, so that the label's is the slope of the log likelihood.
    for i in range(OPINIONS):
        mean = 0.0
        for other in range(classes):
            mean += item(opinions, ODDS * room + other) * item(opinions, i * room + other)
        for other in range(classes):
            put(opinions, i * room + other, item(opinions, i * room + other) - mean / total)
        slopes[i], steps[i] = item(opinions, i * room + label), 0
        for j in range(i + 1):
            both = 0.0
            for other in range(classes):
                product = item(opinions, i * room + other) * item(opinions, j * room + other)
                both += item(opinions, ODDS * room + other) * product
            both = both / total + _CAUTION * slopes[i] * slopes[j]
            curvature[i, j] = curvature[j, i] = curvature[i, j] * (1 - weight / _WINDOW) + weight * both
    # One exponent at a time, which unlike a direct solution can keep each within its bounds.
    for _ in range(_SWEEPS):
        for i in range(OPINIONS):
            left = weight * slopes[i]
            for j in range(OPINIONS):
                left -= curvature[i, j] * steps[j] if j != i else 0.0
            step = left * (1 / (curvature[i, i] + _FIRMNESS))
            steps[i] = min(max(step, LOWEST[i] - levels[i]), HIGHEST[i] - levels[i])
    for i in range(OPINIONS):
        levels[i] = min(max(levels[i] + steps[i], LOWEST[i]), HIGHEST[i])

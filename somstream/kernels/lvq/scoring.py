"""How the `auto` rule teaches the curves and the blend, also when classes come in runs.

A streak of one label that the priors make unlikely says nothing of the other classes. In one, the curves also
replay remembered rows. The blend must be tuned on samples of all classes that nothing has learned, so some of
the streak's are withheld for that.
"""

from typing import NamedTuple

import numpy as np

from somstream.kernels.draws import FOR_SCORES, uniform
from somstream.kernels.jit import Array, inline
from somstream.kernels.lvq import curves
from somstream.kernels.lvq.blend import (
    BY_CURVES,
    BY_PRIOR,
    BY_VOTE,
    COUNT,
    HIGHEST,
    LOG_COUNT,
    TOTAL,
    WEIGHT,
    Blend,
)
from somstream.kernels.lvq.curves import Terms
from somstream.kernels.reservoir import SIZE, ClassRows, offer_labelled
from somstream.kernels.vectors.lanes import item

REPLAYS = 6
"""For each sample of a streak."""
_RATE = 0.23  # AdaGrad's
_STREAK_RATE = 0.1  # Rows that are replayed again and again would be learned by heart.
_UNLIKELY = 9.0  # minus the logarithm of a streak's chance
_WITHHELD_EVERY = 16
_TESTS_WHILE_NEW, _NEW = 8, 256  # A class's first samples change most, and may be all that it gets.
_LEAST_TO_TUNE = 10  # samples of a class
_MEAN_SHARE, _LONGEST_MEAN = 0.25, 4000  # of the samples so far, and in samples
_KEPT_AT_CHANGE = 0.1  # of AdaGrad's sums, so that the curves take long steps again
_YOUNG, _YOUNG_PERIOD, _PERIOD = 1024, 8, 64  # samples between two uses of `average`, by their count

SURPRISE, LAST_LABEL, IS_BALANCED, CHANGED_AT = range(4)
"""The places in `Scoring.streak`. CHANGED_AT is TOTAL as it was when labels last changed their meaning."""


class Scoring(NamedTuple):
    blend: Blend
    live: Array
    squares: Array
    """The curves' table that takes the steps, and 1 plus AdaGrad's sums for it."""
    curvature: Array
    streak: Array
    withheld: ClassRows
    terms: Terms
    opinions: Array


@inline
def count_of(scoring: Scoring, label: int) -> float:
    return item(scoring.blend.classes, 3 * label + COUNT)  # type: ignore[no-any-return]


@inline
def is_familiar(scoring: Scoring, label: int) -> bool:
    return count_of(scoring, label) >= _LEAST_TO_TUNE


@inline
def follow_streak(scoring: Scoring, label: int) -> bool:
    """Whether a new sample is part of one."""
    streak, share = scoring.streak, (count_of(scoring, label) + 1) / (scoring.blend.levels[TOTAL] + 1)
    streak[SURPRISE] = min(streak[SURPRISE] * (label == streak[LAST_LABEL]) - np.log(share), 2 * _UNLIKELY)
    streak[LAST_LABEL] = label
    return streak[SURPRISE] > _UNLIKELY or share == 1  # type: ignore[no-any-return]


@inline
def withhold(scoring: Scoring, x: Array, sample: int, label: int, classes: int, seed: int, age: int) -> bool:
    """Perhaps keep a sample of a streak for tuning, after which it must not be learned."""
    is_due = (count_of(scoring, label) + 1) % _WITHHELD_EVERY == 0
    return is_due and offer_labelled(scoring.withheld, x, sample, label, classes, seed + 1, age)


@inline
def count_tests(scoring: Scoring, label: int) -> int:
    """How many withheld rows to tune on, for a sample of a streak."""
    withheld = scoring.withheld
    if withheld.kept[label] == withheld.rows.tally[SIZE]:
        return 0
    return _TESTS_WHILE_NEW if count_of(scoring, label) < _NEW else 1


@inline
def draw_test(scoring: Scoring, seed: int, age: int, turn: int) -> tuple[int, int, float]:
    """A withheld row's slot and class, and the weight that gives that class its share of the stream."""
    withheld, size = scoring.withheld, scoring.withheld.rows.tally[SIZE]
    slot = int(uniform(seed, age, FOR_SCORES + turn) * size)
    label = int(item(withheld.rows.labels, slot))
    share = count_of(scoring, label) / scoring.blend.levels[TOTAL]
    return slot, label, min(share * size / withheld.kept[label], _WITHHELD_EVERY)


@inline
def count(scoring: Scoring, label: int) -> None:
    own = scoring.blend.classes[label]
    scoring.blend.levels[TOTAL] += 1
    own[COUNT] += 1
    own[LOG_COUNT] = np.log(own[COUNT])
    if scoring.streak[IS_BALANCED]:
        own[WEIGHT] = 1 / own[COUNT]


@inline
def teach(scoring: Scoring, reservoir: ClassRows, label: int, classes: int, streak_label: int) -> None:
    """A step on the terms that are listed. `streak_label` is -1 outside a streak."""
    replayed = REPLAYS / max(reservoir.rows.tally[SIZE], 1)
    for other in range(classes):
        in_streak = replayed * reservoir.kept[other] + (other == streak_label)
        curves.set_prior(scoring.terms, other, count_of(scoring, other) if streak_label < 0 else in_streak)
    rate = _RATE if streak_label < 0 else _STREAK_RATE
    curves.step(scoring.live, scoring.squares, scoring.terms, label, classes, rate)


@inline
def follow_change(scoring: Scoring) -> None:
    """Labels have changed their meaning. The prototypes follow that sooner, so they take over for a while."""
    levels = scoring.blend.levels
    levels[BY_VOTE] = min(levels[BY_VOTE] + levels[BY_CURVES] / 2, HIGHEST[BY_VOTE])
    levels[BY_CURVES] = levels[BY_PRIOR] = 0
    scoring.streak[CHANGED_AT] = levels[TOTAL]


@inline
def average(scoring: Scoring, classes: int, streak_label: int, horizon: int) -> None:
    """Now and then. `horizon` is the mean life of what is remembered, in samples."""
    samples = scoring.blend.levels[TOTAL] - scoring.streak[CHANGED_AT] + 1
    samples = samples if streak_label < 0 else min(count_of(scoring, streak_label), samples)
    period = _YOUNG_PERIOD if samples < _YOUNG else _PERIOD
    if samples % period == 0:
        rate = min(period / min(_MEAN_SHARE * samples, _LONGEST_MEAN, _MEAN_SHARE * horizon), 1.0)
        kept = max(1 - period / horizon, 0.0) if samples > period or streak_label >= 0 else _KEPT_AT_CHANGE
        curves.average(scoring.blend.curves, scoring.live, scoring.squares, classes, rate, kept)

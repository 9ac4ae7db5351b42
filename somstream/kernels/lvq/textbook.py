"""The textbook LVQ rules. A class's first samples become its prototypes, up to its share of the units."""

from typing import NamedTuple

import numpy as np

from somstream.kernels.jit import Array, inline, kernel
from somstream.kernels.lvq import step
from somstream.kernels.lvq.metric import Prototypes, Query, lanes_in_use, measure, set_sample
from somstream.kernels.lvq.step import AGE, CLASSES, PROTOTYPES, Training
from somstream.kernels.lvq.vote import NEAREST_DECIDES, vote, vote_range
from somstream.kernels.reservoir import ClassRows, offer_labelled
from somstream.kernels.schedule import decayed
from somstream.kernels.vectors.lanes import item, put
from somstream.kernels.vectors.tiles import index_of, least_of

RULES = ("lvq1", "olvq1", "lvq2.1", "lvq3", "glvq", "gmlvq")
_LVQ1, _OLVQ1, _LVQ21, _LVQ3, _GLVQ, _GMLVQ = range(len(RULES))
_WINDOW = 0.3  # of LVQ2.1 and LVQ3
_EPSILON = 0.1  # LVQ3's rate when both of the nearest two are right, over its usual one
_SLOPE = 4.0  # of the sigmoid in GLVQ's cost
_METRIC_RATE = 0.05  # GMLVQ's rate for the metric, over that for the prototypes


class TextbookRule(NamedTuple):
    kind: int
    """Its place in RULES."""
    rate_start: float
    rate: float
    steps: int
    grows: bool
    """Whether a class takes its share of the units, rather than one prototype when it has none."""


@inline
def _free_unit(prototypes: Prototypes, training: Training) -> int:
    """The lane after the last prototype, or else the last prototype of the class that has most."""
    unit, largest = training.tally[PROTOTYPES], 0
    if unit == len(prototypes.weights):
        for label in range(training.tally[CLASSES]):
            largest = label if training.per_class[label] > training.per_class[largest] else largest
        unit -= 1
        while item(prototypes.labels, unit) != largest:
            unit -= 1
    return unit  # type: ignore[no-any-return]


@inline
def _kohonen_step(
    prototypes: Prototypes, query: Query, rule: TextbookRule, rates: Array, size: int, label: int, rate: float
) -> None:
    """LVQ1, OLVQ1, LVQ2.1 or LVQ3."""
    squared, lanes = query.squared, lanes_in_use(size)
    nearest = least_of(squared, lanes)
    first = second = index_of(squared, 0, lanes, nearest)
    right = item(prototypes.labels, first) == label
    first_rate, second_rate = rate if right else -rate, 0.0
    if rule.kind == _OLVQ1:
        first_rate = rates[first] if right else -rates[first]
        rates[first] = max(min(rates[first] / (1 + first_rate), rule.rate_start), rule.rate)
    elif rule.kind != _LVQ1:
        put(squared, first, np.inf)
        second = index_of(squared, 0, lanes, least_of(squared, lanes))
        if size < 2:
            return
        if right != (item(prototypes.labels, second) == label):
            if not nearest > item(squared, second) * ((1 - _WINDOW) / (1 + _WINDOW)):
                return
            second_rate = -first_rate
        elif right and rule.kind == _LVQ3:
            first_rate = second_rate = _EPSILON * rate
        else:
            return
    for turn in range(2 if second_rate else 1):
        step.move(prototypes, query, second if turn else first, second_rate if turn else first_rate)


@kernel
def learn_textbook(
    prototypes: Prototypes,
    training: Training,
    reservoir: ClassRows,
    query: Query,
    rule: TextbookRule,
    rates: Array,
    glitch_limit: float,
    seed: int,
    x: Array,
    labels: Array,
    distances: Array,
) -> None:
    """Learn the rows of x but for glitches, and note each one's distance in the frame."""
    tally, units, reach = training.tally, len(prototypes.weights), vote_range(NEAREST_DECIDES, False)
    for sample in range(len(x)):
        label, size, age = int(labels[sample]), tally[PROTOTYPES], tally[AGE]
        tally[AGE], tally[CLASSES] = age + 1, max(tally[CLASSES], label + 1)
        offer_labelled(reservoir, x, sample, label, tally[CLASSES], seed, age)
        set_sample(query, x, sample)
        nearest = measure(prototypes, query, size)
        distances[sample] = np.sqrt(nearest) if size else np.nan
        if size:
            answer, share = vote(prototypes, query, size, tally[CLASSES], nearest, NEAREST_DECIDES, reach)
            step.score_answer(training, answer == label)
            step.score_share(training, answer == label, share)
        correct, wrong, _, mu = step.nearest_pair(prototypes.labels, query.squared, size, label)
        if correct >= 0 and distances[sample] > glitch_limit:
            continue
        rate = decayed(rule.rate_start, rule.rate, age, rule.steps)
        if correct < 0 or (rule.grows and training.per_class[label] < units // tally[CLASSES]):
            unit = _free_unit(prototypes, training)
            step.add_prototype(prototypes, training, query, unit, label, correct)
            rates[unit] = rule.rate_start
        elif rule.kind < _GLVQ:
            _kohonen_step(prototypes, query, rule, rates, size, label, rate)
        elif wrong >= 0:
            rate *= step.sigmoid_slope(_SLOPE * mu)
            waiting = step.glvq_step(prototypes, query, correct, wrong, rate, _METRIC_RATE * rate, 0)
            step.step_omega(training, query, waiting)
            if len(prototypes.matrix):
                step.apply_omega(prototypes, training, query)

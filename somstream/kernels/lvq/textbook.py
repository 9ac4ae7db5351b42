"""The textbook LVQ rules. A class's first samples become its prototypes, up to its share of the units."""

from typing import NamedTuple

import numpy as np

from somstream.kernels.jit import Array, inline, kernel
from somstream.kernels.lvq.memory import Memory, remember
from somstream.kernels.lvq.metric import Layout, Probe, lanes_in_use, measure, take
from somstream.kernels.lvq.step import (
    AGE,
    CLASSES,
    SIZE,
    Book,
    adopt,
    contenders,
    descend,
    grade,
    move,
    refresh,
    sigmoid_slope,
)
from somstream.kernels.lvq.vote import NEAREST_DECIDES, reach_of, vote
from somstream.kernels.schedule import decayed
from somstream.kernels.vectors.lanes import item, put
from somstream.kernels.vectors.tiles import index_of, least_of

RULES = ("lvq1", "olvq1", "lvq2.1", "lvq3", "glvq", "gmlvq")
_LVQ1, _OLVQ1, _LVQ21, _LVQ3, _GLVQ, _GMLVQ = range(len(RULES))
WINDOW = 0.3
EPSILON = 0.1
"""LVQ3's rate when both of the nearest two are right, over its usual one."""
SLOPE = 4.0
"""Of the sigmoid in GLVQ's cost."""
METRIC_RATE = 0.05
"""GMLVQ's rate for the metric, over that for the prototypes."""


class Course(NamedTuple):
    rule: int
    rate_start: float
    rate: float
    steps: int
    grows: bool
    """Whether a class takes its share of the units, rather than one prototype when it has none."""


@inline
def _free_unit(layout: Layout, book: Book) -> int:
    """The lane after the last prototype, or else the last prototype of the class that has most."""
    unit, richest = book.tally[SIZE], 0
    if unit == len(layout.weights):
        for label in range(book.tally[CLASSES]):
            richest = label if book.owned[label] > book.owned[richest] else richest
        unit -= 1
        while item(layout.labels, unit) != richest:
            unit -= 1
    return unit  # type: ignore[no-any-return]


@inline
def _kohonen_step(
    layout: Layout, probe: Probe, course: Course, rates: Array, size: int, label: int, rate: float
) -> None:
    """LVQ1, OLVQ1, LVQ2.1 or LVQ3."""
    squared, lanes = probe.squared, lanes_in_use(size)
    nearest = least_of(squared, lanes)
    first = second = index_of(squared, 0, lanes, nearest)
    right = item(layout.labels, first) == label
    first_rate, second_rate = rate if right else -rate, 0.0
    if course.rule == _OLVQ1:
        first_rate = rates[first] if right else -rates[first]
        rates[first] = max(min(rates[first] / (1 + first_rate), course.rate_start), course.rate)
    elif course.rule != _LVQ1:
        put(squared, first, np.inf)
        second = index_of(squared, 0, lanes, least_of(squared, lanes))
        if size < 2:
            return
        if right != (item(layout.labels, second) == label):
            if not nearest > item(squared, second) * ((1 - WINDOW) / (1 + WINDOW)):
                return
            second_rate = -first_rate
        elif right and course.rule == _LVQ3:
            first_rate = second_rate = EPSILON * rate
        else:
            return
    for turn in range(2 if second_rate else 1):
        move(layout, probe, second if turn else first, second_rate if turn else first_rate)


@kernel
def learn_textbook(
    layout: Layout,
    book: Book,
    memory: Memory,
    probe: Probe,
    course: Course,
    rates: Array,
    cap: float,
    seed: int,
    x: Array,
    labels: Array,
    distances: Array,
) -> None:
    """Learn the rows of x that lie within `cap` of a prototype. Note each one's distance in the frame."""
    tally, reach = book.tally, reach_of(NEAREST_DECIDES)
    for sample in range(len(x)):
        label, size, age = int(labels[sample]), tally[SIZE], tally[AGE]
        tally[AGE], tally[CLASSES] = age + 1, max(tally[CLASSES], label + 1)
        remember(memory, x, sample, label, tally[CLASSES], seed, age)
        take(probe, x, sample)
        nearest = measure(layout, probe, size)
        distances[sample] = np.sqrt(nearest) if size else np.nan
        if size:
            answer, share = vote(layout, probe, size, tally[CLASSES], nearest, NEAREST_DECIDES, reach)
            grade(book, answer == label, share, True)
        ally, rival, _, depth = contenders(layout.labels, probe.squared, size, label)
        if ally >= 0 and distances[sample] > cap:
            continue
        rate = decayed(course.rate_start, course.rate, age, course.steps)
        if ally < 0 or (course.grows and book.owned[label] < len(layout.weights) // tally[CLASSES]):
            unit = _free_unit(layout, book)
            adopt(layout, book, probe, unit, label, ally)
            rates[unit] = course.rate_start
        elif course.rule < _GLVQ:
            _kohonen_step(layout, probe, course, rates, size, label, rate)
        elif rival >= 0:
            rate *= sigmoid_slope(SLOPE * depth)
            descend(layout, book, probe, ally, rival, rate, METRIC_RATE * rate)
            if len(layout.matrix):
                refresh(layout, book, probe)

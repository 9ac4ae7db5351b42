"""The LVQ `auto` rule: GMLVQ with replay, prototypes that pay rent, and an alarm for drift.

A sample's ally and rival are the nearest prototypes with and without its label. Its depth is
(a - r) / (a + r), of their squared distances: from -1, surely right, to 1, surely wrong.

Replay. Each new sample takes one GMLVQ step, and then some remembered ones take one each.

Rent. A new error or near miss adds a prototype in place of a step. A prototype earns credit when it alone
prevents an error, and pays rent in proportion to the error rate, so a noisy stream gets a small codebook.

Alarm. When one class keeps landing deep inside a prototype of another, that other forgets its older rows.

Absence. A class that has not come lately is neither doubted nor pushed back by new samples. In a run of
one class, the first replay adds prototypes as a new sample would, so that the other classes keep up.
"""

import numpy as np

from somstream.kernels.draws import FOR_RULE, uniform
from somstream.kernels.jit import Array, inline, kernel
from somstream.kernels.lvq.credit import (
    ALARMS,
    ERROR,
    LEAD,
    UPHEAVAL,
    WINDOW,
    Ledger,
    accuse,
    collect_rent,
    free_unit,
    settle,
)
from somstream.kernels.lvq.label_change import Witnesses, testify
from somstream.kernels.lvq.memory import KEPT, Memory, remember
from somstream.kernels.lvq.metric import Layout, Probe, measure, take
from somstream.kernels.lvq.step import (
    AGE,
    CLASSES,
    GRADED,
    SIZE,
    Book,
    adopt,
    contenders,
    descend,
    grade,
    refresh,
    sigmoid_slope,
)
from somstream.kernels.lvq.vote import reach_of, vote
from somstream.kernels.vectors.lanes import item, prefetch, put

SOFT, SHARP = 3, 11
"""The power of the vote on a noisy stream and on a clean one."""
CALM = 18
"""A stream's calm is (1 - its error rate) to this power: 0.4 at 5 %, and 0.02 at 20 %."""

_REPLAYS = 6
_RATE, _METRIC_RATE = 0.14, 0.012
_SLOPE = 10.0  # of the sigmoid in the cost
_DECIDED = 0.53  # the depth beyond which a step would be under 2 % of the largest
_MARGIN = 0.35  # times the calm: a new sample with a thinner margin adds a prototype
_REGROWTH = 0.15  # times the calm: the chance that a replayed error adds one
_RENT = 4.0  # remembered rows that a prototype must save, for each unit of the error rate
_FEWEST_ROWS = 300  # in the reckoning of rent
_LATELY = 8  # samples of a class
_FAMILIAR = 100  # samples of a class, after which answers in a run of it say something of later ones
_LEAD_WINDOW = 50
_LARGE_LEAD = 0.3
_YOUNG = 1024  # samples, until which the metric is refreshed more often


@inline
def _has_witness(layout: Layout, ledger: Ledger, probe: Probe, cap: float) -> bool:
    """Whether the far sample in hand lies beside the last. A glitch comes alone; a new state comes back."""
    squared = 0.0
    for feature in range(len(ledger.stray)):
        value = item(probe.sample, feature)
        apart = (value - item(ledger.stray, feature)) * item(layout.frame, layout.frame.shape[1] + feature)
        squared += apart * apart if apart == apart else 0.0
        put(ledger.stray, feature, value)
    return squared < cap * cap


@kernel
def learn_auto(
    layout: Layout,
    book: Book,
    memory: Memory,
    probe: Probe,
    ledger: Ledger,
    witnesses: Witnesses,
    cap: float,
    seed: int,
    x: Array,
    labels: Array,
    distances: Array,
) -> None:
    """Learn the rows of x, and note each one's distance in the frame. Beyond `cap`, it may be a glitch."""
    tally, levels = book.tally, ledger.levels
    for sample in range(len(x)):
        age, label = tally[AGE], int(item(labels, sample))
        classes = max(tally[CLASSES], label + 1)
        tally[AGE], tally[CLASSES] = age + 1, classes
        remember(memory, x, sample, label, classes, seed, age)
        count = item(memory.counts, label)
        lately = item(ledger.lately, label)
        lately += (age - lately) / (_LATELY if count > 1 else 1)
        put(ledger.lately, label, lately)
        put(ledger.latest, label, age)
        calm, in_run, draw = (1 - levels[ERROR]) ** CALM, False, 0.0
        take(probe, x, sample)
        for turn in range(1 + _REPLAYS):
            if turn:
                slot = int(draw * memory.tally[KEPT])
                label = int(item(memory.labels, slot))
                take(probe, memory.values, slot)
            draw = uniform(seed, age, FOR_RULE + turn)
            for at in range(0, min(x.shape[1], 32), 8):
                prefetch(memory.values, int(draw * memory.tally[KEPT]) * x.shape[1] + at)
            size = tally[SIZE]
            nearest = measure(layout, probe, size)
            ally, rival, decisive, depth = contenders(layout.labels, probe.squared, size, label)
            if not turn:
                in_run = rival < 0 or item(ledger.latest, item(layout.labels, rival)) < lately - 1
                lead = testify(witnesses, probe, label, age) * (not in_run)
                levels[LEAD] += (lead - levels[LEAD]) / _LEAD_WINDOW
                put(distances, sample, np.sqrt(nearest) if size else np.nan)
                if size:
                    power = int(SOFT + (SHARP - SOFT) * calm + 0.5)
                    answer, share = vote(layout, probe, size, classes, nearest, power, reach_of(power))
                    grade(book, answer == label, share, not in_run or count > _FAMILIAR)
                    levels[ERROR] += ((depth > 0) - levels[ERROR]) / min(tally[GRADED] + 20, WINDOW)

            is_new = item(book.owned, label) == 0
            if is_new:
                grows = True
            elif nearest > cap * cap:
                grows = not turn and _has_witness(layout, ledger, probe, cap)
                depth = np.inf
            elif ally < 0 or rival < 0:
                continue
            else:
                if decisive:
                    settle(layout.credit, ally, rival, depth)
                if turn:
                    chance = 1.0 if in_run and turn == 1 else _REGROWTH * calm
                    grows = depth > 0 and uniform(seed, age, FOR_RULE + _REPLAYS + turn) < chance
                else:
                    grows = depth > -_MARGIN * calm
                    if depth < 0:
                        put(ledger.doubt, ally, 0)
                    elif not in_run:
                        accuse(layout, ledger, memory, size, rival, label, depth)

            if grows and (is_new or classes < len(layout.weights)):
                unit = free_unit(layout, book)
                adopt(layout, book, probe, unit, label, ally)
                put(ledger.doubt, unit, 0)
                put(ledger.accusers, unit, -1)
            elif abs(depth) < _DECIDED and (turn or not in_run):
                gain = sigmoid_slope(_SLOPE * depth)
                descend(layout, book, probe, ally, rival, _RATE * gain, _METRIC_RATE * gain)

        levels[ALARMS] *= 1 - 1 / WINDOW
        levels[UPHEAVAL] = max(levels[UPHEAVAL] * (1 - 1 / WINDOW), levels[LEAD] > _LARGE_LEAD)
        rent = _RENT * levels[ERROR] * _REPLAYS / max(memory.tally[KEPT], _FEWEST_ROWS)
        collect_rent(layout, book, ledger, rent)
        if len(layout.matrix) and age % (8 if age < _YOUNG else 64) == 0:
            refresh(layout, book, probe)

"""The LVQ `auto` rule: GMLVQ with replay, prototypes that pay rent, and an alarm for drift."""

from typing import NamedTuple

import numpy as np

from somstream.kernels.chance import FOR_RULE, uniform
from somstream.kernels.jit import Array, inline, kernel
from somstream.kernels.lanes import bits, item, load, lowest_bit, maximum, prefetch, put, store
from somstream.kernels.lvq_memory import KEPT, Memory, forget_older, remember
from somstream.kernels.lvq_step import (
    AGE,
    CLASSES,
    GRADED,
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
from somstream.kernels.lvq_vote import reach_of, vote
from somstream.kernels.metric import Layout, Probe, lanes_in_use, measure, place, take, vacate
from somstream.kernels.pool import copy_row
from somstream.kernels.tiles import TILE, index_of, least_of

SOFT, SHARP = 4, 10
CALM = 18


class Tuning(NamedTuple):
    replays: int = 8
    rate: float = 0.14
    metric_rate: float = 0.012
    slope: float = 10.0
    margin: float = 0.35
    regrow: float = 0.15
    rent: float = 3.0
    savings: float = 6.0
    fine: float = 2.0
    patience: float = 2.0
    probation: float = 0.3
    floor: float = 300.0
    pace: float = 0.125
    run: float = 1.0
    track: float = 0.0
    unrest: float = 0.002
    a: float = 0.0
    b: float = 0.0
    c: float = 0.0
    d: float = 0.0


ERROR, UNREST = range(2)
"""The places in `Ledger.levels`."""


class Ledger(NamedTuple):
    doubt: Array
    """[unit]: the summed depth of the errors that it has won in a row."""
    latest: Array
    """[class]: the age at which it was last seen."""
    lately: Array
    """[class]: the mean age at which its last few samples came."""
    stray: Array
    """The last sample that was far from every prototype."""
    levels: Array


@inline
def _remove(layout: Layout, book: Book, ledger: Ledger, probe: Probe, unit: int) -> None:
    book.owned[item(layout.labels, unit)] -= 1
    book.tally[SIZE] = last = book.tally[SIZE] - 1
    copy_row(layout.weights, last, layout.weights, unit)
    for values in (layout.credit, ledger.doubt):
        put(values, unit, item(values, last))
    put(layout.labels, unit, item(layout.labels, last))
    place(layout, probe, unit)
    vacate(layout, last)


@inline
def _free_unit(layout: Layout, book: Book) -> int:
    """The lane after the last prototype, or else the poorest one that is not the last of its class."""
    size = book.tally[SIZE]
    while size == len(layout.weights):
        unit = index_of(layout.credit, 0, len(layout.credit), least_of(layout.credit, len(layout.credit)))
        if book.owned[item(layout.labels, unit)] > 1:
            return unit
        layout.credit[unit] += 1
    return size  # type: ignore[no-any-return]


@inline
def _collect_rent(layout: Layout, book: Book, ledger: Ledger, probe: Probe, rent: float) -> None:
    broke = -1
    for first in range(0, lanes_in_use(book.tally[SIZE]), TILE):
        left = load(layout.credit, first, TILE) - rent
        store(layout.credit, first, maximum(left, 0))
        mask = bits(left < 0)
        while mask:
            unit, mask = first + lowest_bit(mask), mask & (mask - 1)
            broke = unit if book.owned[item(layout.labels, unit)] > 1 else broke
    if broke >= 0:
        _remove(layout, book, ledger, probe, broke)


@inline
def _has_witness(layout: Layout, ledger: Ledger, probe: Probe, cap: float) -> bool:
    """Whether the far sample in hand lies beside the last one. A glitch comes alone; a new state comes back."""
    squared = 0.0
    for feature in range(len(ledger.stray)):
        apart = (item(probe.sample, feature) - ledger.stray[feature]) * layout.frame[1, feature]
        squared += apart * apart if apart == apart else 0.0
        ledger.stray[feature] = item(probe.sample, feature)
    return squared < cap * cap


@inline
def _raise_alarm(layout: Layout, book: Book, memory: Memory, label: int, probation: float) -> None:
    for unit in range(book.tally[SIZE]):
        if item(layout.labels, unit) == label:
            layout.credit[unit] *= probation
    forget_older(memory, label)


@kernel
def learn_auto(
    layout: Layout,
    book: Book,
    memory: Memory,
    probe: Probe,
    ledger: Ledger,
    s: Tuning,
    cap: float,
    seed: int,
    x: Array,
    labels: Array,
    distances: Array,
) -> None:
    """Learn the rows of x, and note each one's distance in the frame. Beyond `cap`, it may be a glitch."""
    tally, levels, credit = book.tally, ledger.levels, layout.credit
    for sample in range(len(x)):
        age, label = tally[AGE], np.int64(labels[sample])
        tally[AGE], tally[CLASSES] = age + 1, max(tally[CLASSES], label + 1)
        ledger.latest[label] = age
        ledger.lately[label] += (age - ledger.lately[label]) * (s.pace if memory.counts[label] else 1.0)
        calm = (1 - levels[ERROR]) ** CALM
        remember(memory, x, sample, label, tally[CLASSES], seed, age)
        take(probe, x, sample)
        slot = 0
        for turn in range(1 + s.replays):
            if turn:
                label = np.int64(item(memory.labels, slot))
                take(probe, memory.values, slot)
            slot = int(uniform(seed, age, FOR_RULE + turn) * memory.tally[KEPT])
            prefetch(memory.values, slot * x.shape[1])
            prefetch(memory.values, slot * x.shape[1] + 8)
            size = tally[SIZE]
            nearest = measure(layout, probe, size)
            ally, rival, decisive = contenders(layout.labels, probe.squared, size, label)
            to_ally = np.float64(item(probe.squared, ally)) if ally >= 0 else np.inf
            to_rival = np.float64(item(probe.squared, rival)) if rival >= 0 else np.inf
            depth = (to_ally - to_rival) / (to_ally + to_rival + 1e-30)
            contested = rival >= 0 and ledger.latest[item(layout.labels, rival)] >= ledger.lately[label] - 1
            if not turn:
                distances[sample] = np.sqrt(nearest) if size else np.nan
                if size:
                    power = int(SOFT + (SHARP - SOFT) * calm + 0.5)
                    answer, share = vote(layout, probe, size, tally[CLASSES], nearest, power, reach_of(power))
                    grade(book, answer == label, share, contested)
                    levels[ERROR] += ((to_rival < to_ally) - levels[ERROR]) / min(tally[GRADED], 500)
            if ally < 0:
                grows = True
            elif nearest > cap * cap:
                if turn or not _has_witness(layout, ledger, probe, cap):
                    continue
                grows = True
            elif rival < 0:
                continue
            else:
                if decisive and depth < 0:
                    credit[ally] = min(credit[ally] + 1, s.savings)
                elif decisive:
                    credit[rival] = max(credit[rival] - 1, 0)
                if not turn and depth < 0:
                    ledger.doubt[ally] = 0
                elif not turn and contested:
                    credit[rival] = max(credit[rival] - s.fine * depth, 0)
                    ledger.doubt[rival] += depth
                    if ledger.doubt[rival] > s.patience:
                        ledger.doubt[rival] = 0
                        levels[UNREST] += s.unrest
                        _raise_alarm(layout, book, memory, item(layout.labels, rival), s.probation)
                        slot = min(slot, memory.tally[KEPT] - 1)
                chance = uniform(seed, age, FOR_RULE + 64 + turn)
                if turn:
                    grows = depth > 0 and chance < s.regrow * calm
                else:
                    grows = depth > -s.margin * calm and (contested or chance < s.run * calm)
                grows = grows and len(layout.weights) > tally[CLASSES]
            if grows:
                unit = _free_unit(layout, book)
                adopt(layout, book, probe, unit, label, ally)
                ledger.doubt[unit] = 0
            elif abs(s.slope * depth) < 5.3 and (turn or contested):
                gain = sigmoid_slope(s.slope * depth)
                descend(layout, book, probe, ally, rival, s.rate * gain, s.metric_rate * gain)
            elif not turn and s.track:
                move(layout, probe, ally, min(s.track * levels[UNREST], 0.3))
        levels[UNREST] *= 1 - s.unrest
        _collect_rent(
            layout, book, ledger, probe, s.rent * levels[ERROR] * s.replays / max(memory.tally[KEPT], s.floor)
        )
        if len(layout.matrix) and age % (8 if age < 1024 else 64) == 0:
            refresh(layout, book, probe)

"""From samples to scores, and from scores to the moments at which an incident opens or ends.

Incidents can lie on top of each other, in layers. Each has a floor, which is the table of signs from just
before it began, and takes only what rises above that floor and stays under the floor of the next.
"""

from typing import NamedTuple

import numpy as np

from somstream.kernels.jit import Array, inline, kernel
from somstream.kernels.monitor.averages import RELATION, advance
from somstream.kernels.monitor.residuals import (
    MOST_TERM,
    Explained,
    Scaling,
    SmallMap,
    find_levels,
    relate,
    standardize,
)
from somstream.kernels.monitor.signs import (
    NOISE,
    RELATIONS,
    Limits,
    excuse,
    fill_table,
    greatest,
    note_readings,
    quick_score,
    scores_of,
    steadied,
)
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.lanes import item, load, put, splat, store, where
from somstream.kernels.vectors.rows import STRIDE

MOST_LAYERS = 8
EXCESS_TO_OPEN = 3.0
"""The sum over its rows of the score less 1."""
ROWS_TO_END = 100
QUIET = 0.7
"""An incident ends after `ROWS_TO_END` rows under this, or under its highest level over `_FALL`."""

ID, START, START_TIME, LAST, LAST_TIME, NEXT_TIME, HIGH_ROWS, LOW_ROWS = range(8)
EXCESS, LEVEL, TOP_LEVEL, PEAK, DUE, LAYER_FIELDS = range(8, 14)
"""A layer's fields. `ID` is 0 until it is an incident. `LAST` is its last high row, `NEXT_TIME` is the time
of the row after, and `LOW_ROWS` counts those since. `LEVEL` is its score, averaged."""
NOTHING, TO_OPEN, TO_FALL, TO_ABSORB = range(4)
"""What is `DUE` for a layer after the last row."""
FLOOR, EVIDENCE, PEAKS, LED, LAYER_TABLES = range(5)
"""A layer's tables. `EVIDENCE` sums the squares of the signs' heights above the floor, and `LED` is 1 for
those that were ever the worst."""
LAYER_COUNT, FIRST_ROW, LAST_RISE, COUNTERS = range(4)

_FALL = 3.0
_RISE = 2.0  # by which a sign must outgrow its recent past to begin a new layer
_ABOVE_FLOOR = 1.25
_BLOCK, _FADE = 32, 0.85  # The recent past is the greatest signs up to the block before the last, fading.
_SETTLING = 2 * _BLOCK + 16  # rows after a rise, in which a further one is part of the same fault
_LEVEL_SPAN = 16
_FAR_OFF, _DOUBTED_TERM = 4.0, 1.0


class Judge(NamedTuple):
    """What is normal, laid out for the kernel."""

    scaling: Scaling
    small: SmallMap
    limits: Limits
    accepted: Array


class Progress(NamedTuple):
    """All that carries over from one sample to the next."""

    running: Array
    readings: Array
    mean_score: Array
    counters: Array
    layers: Array
    """[layer, LAYER_FIELDS]"""
    tables: Array
    """[layer, LAYER_TABLES, sign, column]"""
    recent: Array
    """[3, sign, column]: the greatest signs in this block, in the last, and in the recent past."""


class Scratch(NamedTuple):
    row: Explained
    errors: Array
    table: Array


@inline
def _to_rise(past: lanes.Vector, table: Array, at: int) -> lanes.Vector:
    """What a stride of signs must pass to be new. More for relations, which an open incident puts off."""
    is_relation = RELATIONS * table.shape[1] <= at < NOISE * table.shape[1]
    return lanes.maximum(_RISE if is_relation else 1.0, past * _RISE)


@inline
def _rise(progress: Progress, table: Array, number: int) -> float:
    """Note the signs among the recent ones. Return how far the worst has outgrown its past: over 1 is new."""
    counters, recent, size = progress.counters, progress.recent, table.size
    turns = (number - counters[FIRST_ROW]) % _BLOCK == 0
    worst = splat(0, np.float32, STRIDE)
    for at in range(0, size, STRIDE):
        signs, now = load(table, at, STRIDE), load(recent, at, STRIDE)
        past = load(recent, 2 * size + at, STRIDE)
        if turns:
            past = lanes.maximum(past * _FADE, load(recent, size + at, STRIDE))
            store(recent, 2 * size + at, past)
            store(recent, size + at, now)
        store(recent, at, signs if turns else lanes.maximum(now, signs))
        worst = lanes.maximum(worst, signs / _to_rise(past, table, at))
    rise = greatest(worst)
    if rise > 1 and number - counters[LAST_RISE] <= _SETTLING:
        counters[LAST_RISE] = max(counters[LAST_RISE], number - _BLOCK)
        for at in range(0, size, STRIDE):
            past = load(recent, 2 * size + at, STRIDE)
            store(recent, 2 * size + at, lanes.maximum(past, load(table, at, STRIDE)))
        return 0.0
    return rise


@inline
def _add_layer(progress: Progress, number: int, time: float) -> None:
    counters, size = progress.counters, progress.recent[0].size
    layer = counters[LAYER_COUNT]
    if not layer:
        counters[FIRST_ROW] = counters[LAST_RISE] = number
        for at in range(0, progress.recent.size, STRIDE):
            store(progress.recent, at, splat(0, np.float32, STRIDE))
    own, start = progress.layers[layer], layer * LAYER_TABLES * size
    for field in range(LAYER_FIELDS):
        own[field] = 0
    own[START], own[LAST], own[START_TIME], own[LAST_TIME] = number, number, time, time
    for at in range(0, size, STRIDE):
        store(progress.tables, start + FLOOR * size + at, load(progress.recent, 2 * size + at, STRIDE))
        for kept in (EVIDENCE, PEAKS, LED):
            store(progress.tables, start + kept * size + at, splat(0, np.float32, STRIDE))
    counters[LAYER_COUNT] = layer + 1


@inline
def _share(progress: Progress, layer: int, table: Array, at: int) -> lanes.Vector:
    """A stride of the signs, as far as they are this layer's."""
    size, signs = table.size, load(table, at, STRIDE)
    floor = (layer * LAYER_TABLES + FLOOR) * size + at
    if layer + 1 < progress.counters[LAYER_COUNT]:
        ceiling = load(progress.tables, floor + LAYER_TABLES * size, STRIDE)
        # Of a sign that the next layer took over, this one keeps only what was beyond the limit before.
        signs = where(signs > _ABOVE_FLOOR * ceiling, where(ceiling > 1, ceiling, 0), signs)
    return where(signs > _ABOVE_FLOOR * load(progress.tables, floor, STRIDE), signs, 0)


@inline
def _follow_layer(
    progress: Progress, layer: int, table: Array, score: float, number: int, time: float
) -> None:
    own, tables, size = progress.layers[layer], progress.tables, table.size
    start = layer * LAYER_TABLES * size
    overall = worst = risen = splat(0, np.float32, STRIDE)
    for at in range(0, size, STRIDE):
        share, floor = _share(progress, layer, table, at), load(tables, start + FLOOR * size + at, STRIDE)
        overall, worst = lanes.maximum(overall, load(table, at, STRIDE)), lanes.maximum(worst, share)
        risen = lanes.maximum(risen, share / _to_rise(floor, table, at))
    most = greatest(worst)
    own_score = score * (most / max(greatest(overall), 1e-9))
    own[LEVEL] += (own_score - own[LEVEL]) / _LEVEL_SPAN
    own[TOP_LEVEL] = max(own[TOP_LEVEL], own[LEVEL])
    if not own[ID]:
        own[EXCESS] += (greatest(risen) if layer else own_score) - 1
    if own_score <= max(QUIET, own[TOP_LEVEL] / _FALL):
        if np.isnan(own[NEXT_TIME]):
            own[NEXT_TIME] = time
        own[LOW_ROWS] += 1
        if own[LOW_ROWS] == ROWS_TO_END // 2:  # The mean of a huge score would outlast the wait.
            own[LEVEL] = min(own[LEVEL], own_score)
        return
    own[HIGH_ROWS], own[LOW_ROWS], own[NEXT_TIME] = own[HIGH_ROWS] + 1, 0, np.nan
    own[LAST], own[LAST_TIME], own[PEAK] = number, time, max(own[PEAK], own_score)
    for at in range(0, size, STRIDE):
        share = _share(progress, layer, table, at)
        evidence, peaks = start + EVIDENCE * size + at, start + PEAKS * size + at
        added = lanes.maximum(0, share - load(tables, start + FLOOR * size + at, STRIDE))
        store(tables, evidence, lanes.fma(added, added, load(tables, evidence, STRIDE)))
        store(tables, peaks, lanes.maximum(load(tables, peaks, STRIDE), share))
        if own_score > 1:
            led = start + LED * size + at
            store(tables, led, where(share == most, 1, load(tables, led, STRIDE)))


@inline
def _due(own: Array, longest: float) -> int:
    if not own[ID]:
        return TO_OPEN if own[EXCESS] > EXCESS_TO_OPEN and not own[LOW_ROWS] else NOTHING
    if own[LOW_ROWS] >= ROWS_TO_END:
        return TO_FALL
    # An incident that is severe is given up to six times as long.
    patience = min(max(own[TOP_LEVEL] * own[TOP_LEVEL] / 4, 1.0), 6.0)
    return TO_ABSORB if own[LAST] - own[START] >= longest * patience else NOTHING


@inline
def _track(progress: Progress, table: Array, score: float, number: int, time: float, longest: float) -> bool:
    """Return whether a layer is now to be opened, ended or absorbed."""
    counters, layers = progress.counters, progress.layers
    if not counters[LAYER_COUNT]:
        _add_layer(progress, number, time)
    if _rise(progress, table, number) > 1 and layers[counters[LAYER_COUNT] - 1, ID]:
        _add_layer(progress, number, time)
    is_due = False
    for layer in range(counters[LAYER_COUNT]):
        _follow_layer(progress, layer, table, score, number, time)
        own = layers[layer]
        own[DUE] = _due(own, longest)
        is_due |= own[DUE] != NOTHING
        if not own[ID] and (own[EXCESS] <= 0 or own[LOW_ROWS] >= ROWS_TO_END):
            counters[LAYER_COUNT] = layer
    return is_due


@inline
def _doubt_those_far_off(judge: Judge, running: Array) -> None:
    """Give less say in the choice of the winner to a sensor whose longest mean level is far past its limit.

    Its wrong reading may fit another state, and in that the healthy sensors would seem to be at fault.
    """
    room = running.shape[1]
    for at in range(0, room, STRIDE):
        longest = (RELATION - 1) * room + at
        size = lanes.absolute(load(running, longest, STRIDE)) * load(judge.limits.weights, longest, STRIDE)
        doubted = splat(_DOUBTED_TERM, np.float32, STRIDE)
        store(judge.small.most_terms, at, where(size > _FAR_OFF, doubted, MOST_TERM))


@inline
def _is_empty(x: Array, sample: int) -> bool:
    column = 0
    while column < x.shape[1] and np.isnan(x[sample, column]):
        column += 1
    return column == x.shape[1]  # type: ignore[no-any-return]


@kernel
def watch_rows(
    judge: Judge,
    progress: Progress,
    scratch: Scratch,
    x: Array,
    times: Array,
    first: int,
    longest: float,
    scores: Array,
) -> int:
    """Score the rows of x, the first of which has the number `first`. `times` may be empty.

    A row with no values gets NaN, and changes nothing.
    Stops after a row at which a layer is to be opened, or ended, or has lasted `longest` rows, and returns
    how many rows were done. If it did not stop, it returns -1. The caller must keep one layer free.
    """
    row, errors, table = scratch
    for sample in range(len(x)):
        number, time = first + sample, item(times, sample) if len(times) else np.nan
        if _is_empty(x, sample):
            put(scores, sample, np.nan)
            continue
        standardize(judge.scaling, x, sample, row.values, 0)
        _doubt_those_far_off(judge, progress.running)
        find_levels(judge.small, row, 0)
        relate(judge.small.links, row.levels, row.relations, 0)
        advance(progress.running, judge.limits.limits, row, 0)
        is_overdue = note_readings(progress.readings, judge.limits, x, sample, number, time)
        score, overdue = quick_score(progress.running, judge.limits.weights), 0.0
        if max(score, progress.mean_score[0]) > 1 or is_overdue or progress.counters[LAYER_COUNT]:
            fill_table(progress.running, progress.readings, judge.limits, judge.small.links, errors, table)
            excuse(table, judge.accepted)
            score, overdue = scores_of(table)
        score = max(steadied(score, progress.mean_score), overdue)
        put(scores, sample, score)
        is_watched = score > 1 or progress.counters[LAYER_COUNT]
        if is_watched and _track(progress, table, score, number, time, longest):
            return sample + 1
    return -1

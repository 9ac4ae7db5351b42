"""A reservoir: a bounded random sample of a stream, in which old rows fade with a half-life.

`offer` treats all rows alike. `offer_labelled` protects the rows of a class that is rare or has stopped.
"""

from typing import NamedTuple

from somstream.kernels.draws import FOR_MEMORY, LAST_PURPOSE, uniform
from somstream.kernels.jit import Array, inline
from somstream.kernels.vectors.lanes import item, put
from somstream.kernels.vectors.rows import STRIDE, store_some, stride_of

SIZE, FILLED, OFFERED, SLOTS, HORIZON, LABELLED = range(6)
"""The places in `Rows.tally`: rows in use, those of them that `offer` has put in place of stand-ins, rows
ever offered, the most rows kept, a row's mean life in offers, and the sum of `ClassRows.counts`."""

_PROTECTED_SHARE = 0.8  # of the rows that a class would have if all samples were equally likely to stay
_MIN_PROTECTED = 16  # rows, however rare the class is
_MAX_PROTECTED = 0.5  # of an equal share of the rows, however common the class is
_ATTEMPTS = 64  # to draw a row that is not protected


class Rows(NamedTuple):
    values: Array
    """[slot, width]: float64, in the user's units, so that no change of scale can spoil them."""
    labels: Array
    tally: Array


class ClassRows(NamedTuple):
    """Rows, with what it takes to keep a share of them for each class."""

    rows: Rows
    times: Array
    """[slot]: the model's age when the row arrived, or -1 for a stand-in."""
    kept: Array
    """[class]: how many rows it has."""
    counts: Array
    """[class]: how many of its samples have been offered."""


@inline
def copy_row(source: Array, row: int, target: Array, slot: int) -> None:
    width = source.shape[1]
    for at in range(0, width, STRIDE):
        store_some(target, slot * width + at, stride_of(source, row, at), width - at)


@inline
def entry_chance(rows: Rows) -> float:
    """The chance that the next row is kept."""
    return min(1.0, rows.tally[SLOTS] / min(rows.tally[OFFERED] + 1, rows.tally[HORIZON]))


@inline
def offer(rows: Rows, x: Array, row: int, label: int, draw: float) -> None:
    """Perhaps keep x[row], as a uniform `draw` decides. Stand-ins are the first to be replaced."""
    tally = rows.tally
    tally[OFFERED] += 1
    slot = int(draw * max(min(tally[OFFERED], tally[HORIZON]), 1))
    if slot < tally[SLOTS]:
        if tally[FILLED] < tally[SLOTS]:
            slot = tally[FILLED]
            tally[FILLED] += 1
            tally[SIZE] = max(tally[SIZE], tally[FILLED])
        copy_row(x, row, rows.values, slot)
        put(rows.labels, slot, label)


@inline
def _is_protected(reservoir: ClassRows, label: int, classes: int) -> bool:
    """Whether a class has so few rows that it should lose none, and keep each new one."""
    tally = reservoir.rows.tally
    natural = tally[SLOTS] * (reservoir.counts[label] / tally[LABELLED])
    protected = min(max(_PROTECTED_SHARE * natural, _MIN_PROTECTED), _MAX_PROTECTED * tally[SLOTS] / classes)
    return reservoir.kept[label] < protected  # type: ignore[no-any-return]


@inline
def count_labelled(reservoir: ClassRows, label: int) -> None:
    reservoir.counts[label] += 1
    reservoir.rows.tally[LABELLED] += 1


@inline
def offer_labelled(
    reservoir: ClassRows, x: Array, row: int, label: int, classes: int, seed: int, age: int
) -> bool:
    """Count x[row], and perhaps keep it. Return whether it was kept."""
    values, labels, tally = reservoir.rows
    count_labelled(reservoir, label)
    tally[OFFERED] += 1
    slot = tally[SIZE]
    if slot < tally[SLOTS]:
        tally[SIZE] += 1
    else:
        draw = uniform(seed, age, FOR_MEMORY) * min(tally[OFFERED], tally[HORIZON])
        if draw >= tally[SIZE] and not _is_protected(reservoir, label, classes):
            return False
        for attempt in range(_ATTEMPTS):
            slot = int(uniform(seed, age, LAST_PURPOSE - attempt) * tally[SIZE])
            if not _is_protected(reservoir, item(labels, slot), classes):
                break
        reservoir.kept[item(labels, slot)] -= 1
    reservoir.kept[label] += 1
    copy_row(x, row, values, slot)
    put(labels, slot, label)
    put(reservoir.times, slot, age)
    return True


@inline
def forget_older(reservoir: ClassRows, label: int) -> None:
    """Forget the rows of a class that are older than its mean: about half of them."""
    (values, labels, tally), times, summed = reservoir.rows, reservoir.times, 0.0
    for slot in range(tally[SIZE]):
        summed += item(times, slot) if item(labels, slot) == label else 0
    mean = summed / max(reservoir.kept[label], 1)
    for slot in range(tally[SIZE] - 1, -1, -1):
        if item(labels, slot) == label and item(times, slot) < mean:
            tally[SIZE] = last = tally[SIZE] - 1
            reservoir.kept[label] -= 1
            copy_row(values, last, values, slot)
            put(labels, slot, item(labels, last))
            put(times, slot, item(times, last))

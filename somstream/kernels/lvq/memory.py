"""A reservoir of labelled samples in which a class that is rare, or absent for a while, keeps its place."""

from typing import NamedTuple

from somstream.kernels.draws import FOR_MEMORY, uniform
from somstream.kernels.jit import Array, inline
from somstream.kernels.reservoir import copy_row
from somstream.kernels.vectors.lanes import item, put

KEPT, OFFERED, SLOTS, HORIZON, LEARNED = range(5)
"""The places in `Memory.tally`: rows in use, rows that they stand for, the most rows kept, a row's mean
life in offers, and the sum of the classes' counts."""

_FEWEST = 16  # rows that a class may keep, however rare it is
_SPARED = 0.5  # of an equal share: what a common class may keep, however long it is absent
_TRIES = 64


class Memory(NamedTuple):
    values: Array
    """[slot, feature]: float64, in the user's units."""
    labels: Array
    times: Array
    """[slot]: the model's age when the row arrived."""
    held: Array
    """[class]: how many rows it has."""
    counts: Array
    """[class]: how many of its samples have been learned."""
    tally: Array


@inline
def _is_spared(memory: Memory, label: int, classes: int) -> bool:
    slots = memory.tally[SLOTS]
    natural = slots * (memory.counts[label] / memory.tally[LEARNED])
    return memory.held[label] < min(max(0.8 * natural, _FEWEST), _SPARED * slots / classes)  # type: ignore[no-any-return]


@inline
def remember(memory: Memory, x: Array, sample: int, label: int, classes: int, seed: int, age: int) -> None:
    """Count x[sample], and perhaps keep it."""
    tally = memory.tally
    memory.counts[label] += 1
    tally[LEARNED] += 1
    tally[OFFERED] += 1
    slot = tally[KEPT]
    if slot < tally[SLOTS]:
        tally[KEPT] += 1
    else:
        draw = uniform(seed, age, FOR_MEMORY)
        if draw * min(tally[OFFERED], tally[HORIZON]) >= slot and not _is_spared(memory, label, classes):
            return
        for attempt in range(_TRIES):
            slot = int(uniform(seed, age, 255 - attempt) * tally[KEPT])
            if not _is_spared(memory, item(memory.labels, slot), classes):
                break
        memory.held[item(memory.labels, slot)] -= 1
    memory.held[label] += 1
    copy_row(x, sample, memory.values, slot)
    put(memory.labels, slot, label)
    put(memory.times, slot, age)


@inline
def forget_older(memory: Memory, label: int) -> None:
    """Forget the rows of a class that are older than its mean."""
    tally, times = memory.tally, 0.0
    for slot in range(tally[KEPT]):
        times += item(memory.times, slot) if item(memory.labels, slot) == label else 0
    cut = times / max(memory.held[label], 1)
    for slot in range(tally[KEPT] - 1, -1, -1):
        if item(memory.labels, slot) == label and item(memory.times, slot) < cut:
            tally[KEPT] = last = tally[KEPT] - 1
            memory.held[label] -= 1
            copy_row(memory.values, last, memory.values, slot)
            put(memory.labels, slot, item(memory.labels, last))
            put(memory.times, slot, item(memory.times, last))

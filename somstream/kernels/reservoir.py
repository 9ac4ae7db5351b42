"""A reservoir: a bounded random sample of a stream, in which old rows fade with a half-life."""

from typing import NamedTuple

from somstream.kernels.jit import Array, inline
from somstream.kernels.vectors.lanes import item, put

SIZE, FILLED, OFFERED, SLOTS, HORIZON = range(5)
"""The places in `Rows.tally`: rows in use, those of them that are real rather than stand-ins, rows ever
offered, the most rows kept, and a row's mean life in offers."""


class Rows(NamedTuple):
    values: Array
    """[slot, width]: float64, in the user's units, so that no change of scale can spoil them."""
    labels: Array
    tally: Array


@inline
def copy_row(source: Array, row: int, target: Array, slot: int) -> None:
    width = source.shape[1]
    for column in range(width):
        put(target, slot * width + column, item(source, row * width + column))


@inline
def entry_chance(pool: Rows) -> float:
    """The chance that the next row is kept."""
    return min(1.0, pool.tally[SLOTS] / min(pool.tally[OFFERED] + 1, pool.tally[HORIZON]))


@inline
def offer(pool: Rows, x: Array, row: int, label: int, draw: float) -> None:
    """Perhaps keep x[row], as a uniform `draw` decides. Stand-ins are the first to give way."""
    tally = pool.tally
    tally[OFFERED] += 1
    slot = int(draw * max(min(tally[OFFERED], tally[HORIZON]), 1))
    if slot < tally[SLOTS]:
        if tally[FILLED] < tally[SLOTS]:
            slot = tally[FILLED]
            tally[FILLED] += 1
            tally[SIZE] = max(tally[SIZE], tally[FILLED])
        copy_row(x, row, pool.values, slot)
        put(pool.labels, slot, label)

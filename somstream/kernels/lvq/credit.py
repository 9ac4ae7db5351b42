"""The accounts of the LVQ `auto` rule: prototypes earn credit, pay rent, and come under doubt."""

from typing import NamedTuple

import numpy as np

from somstream.kernels.jit import Array, inline
from somstream.kernels.lvq.memory import Memory, forget_older
from somstream.kernels.lvq.metric import Layout, lanes_in_use, vacate
from somstream.kernels.lvq.step import SIZE, Book
from somstream.kernels.reservoir import copy_row
from somstream.kernels.vectors.lanes import bits, item, load, lowest_bit, maximum, put, store
from somstream.kernels.vectors.tiles import TILE, index_of, least_of, place_of

_SAVINGS = 6.0  # the most credit that a prototype holds
_FINE = 2.0  # credit lost by a new sample's error, for each unit of its depth
_PATIENCE = 3.0  # doubt that raises an alarm
_IMPATIENCE = 300.0  # during a change, the patience is divided by this times the rate of alarms
_CHANGING = 0.15  # the lead of the latest samples over older ones that shows a change
_PROBATION = 0.3  # the share of its credit that a class keeps at an alarm
_HALVINGS = 2  # of its memories

WINDOW = 500
"""The samples over which the rates of errors and of alarms are taken."""

ERROR, ALARMS, UPHEAVAL, LEAD = range(4)
"""The places in `Ledger.levels`: how often the nearest prototype is wrong, how often an alarm is raised,
a mark that fades from 1 after a large lead, and how much more often the latest samples know a label than
older ones do."""


class Ledger(NamedTuple):
    doubt: Array
    """[unit]: the summed depth of the errors that it has made in a row, all on one class."""
    accusers: Array
    """[unit]: that class."""
    latest: Array
    """[class]: the age at which it was last seen."""
    lately: Array
    """[class]: the mean age at which its last few samples came."""
    stray: Array
    """The last sample that was far from every prototype."""
    levels: Array


@inline
def settle(credit: Array, ally: int, rival: int, depth: float) -> None:
    """Reward the ally that alone prevented an error, or charge the rival that alone caused one."""
    if depth < 0:
        put(credit, ally, min(item(credit, ally) + 1, _SAVINGS))
    else:
        put(credit, rival, max(item(credit, rival) - 1, 0))


@inline
def accuse(
    layout: Layout, ledger: Ledger, memory: Memory, size: int, unit: int, label: int, depth: float
) -> None:
    """Fine a prototype for a new sample's error. With too much doubt, its class forgets most of its past."""
    credit, levels = layout.credit, ledger.levels
    put(credit, unit, max(item(credit, unit) - _FINE * depth, 0))
    doubt = depth + (item(ledger.doubt, unit) if item(ledger.accusers, unit) == label else 0)
    # Forgetting causes errors, so alarms alone must not hasten more alarms.
    if doubt * (1 + _IMPATIENCE * levels[ALARMS] * (levels[LEAD] > _CHANGING)) > _PATIENCE:
        doubt, accused = 0.0, item(layout.labels, unit)
        levels[ALARMS] += 1 / WINDOW
        for other in range(size):
            put(
                credit,
                other,
                item(credit, other) * (_PROBATION if item(layout.labels, other) == accused else 1),
            )
        for _ in range(_HALVINGS):
            forget_older(memory, accused)
    put(ledger.doubt, unit, doubt)
    put(ledger.accusers, unit, label)


@inline
def free_unit(layout: Layout, book: Book) -> int:
    """The lane after the last prototype, or else the poorest one that is not the last of its class."""
    credit, size = layout.credit, book.tally[SIZE]
    while size == len(layout.weights):
        unit = index_of(credit, 0, len(credit), least_of(credit, len(credit)))
        if item(book.owned, item(layout.labels, unit)) > 1:
            return unit
        put(credit, unit, item(credit, unit) + 1)
    return size  # type: ignore[no-any-return]


@inline
def collect_rent(layout: Layout, book: Book, ledger: Ledger, rent: float) -> None:
    """Charge every prototype, and remove one that cannot pay, unless it is the last of its class."""
    broke, last, tiles = -1, book.tally[SIZE] - 1, layout.tiles
    for first in range(0, lanes_in_use(last + 1), TILE):
        left = load(layout.credit, first, TILE) - np.float32(rent)
        store(layout.credit, first, maximum(left, 0))
        mask = bits(left < 0)
        while mask:
            unit, mask = first + lowest_bit(mask), mask & (mask - 1)
            broke = unit if item(book.owned, item(layout.labels, unit)) > 1 else broke
    if broke < 0:
        return
    book.owned[item(layout.labels, broke)] -= 1
    book.tally[SIZE] = last
    copy_row(layout.weights, last, layout.weights, broke)
    put(layout.labels, broke, item(layout.labels, last))
    put(layout.credit, broke, item(layout.credit, last))
    put(ledger.doubt, broke, item(ledger.doubt, last))
    put(ledger.accusers, broke, item(ledger.accusers, last))
    for axis in range(tiles.shape[1]):
        put(tiles, place_of(tiles, broke) + axis * TILE, item(tiles, place_of(tiles, last) + axis * TILE))
    vacate(layout, last)

"""Keeping the samples and distances by which a model is judged."""

from typing import NamedTuple

from somstream.kernels.draws import FOR_HOLDOUT, FOR_VOTES, is_held, uniform
from somstream.kernels.jit import Array, kernel
from somstream.kernels.reservoir import Rows, copy_row, offer
from somstream.kernels.vectors.lanes import item

RECENT, MEASURED = range(2)
"""The places in `Rings.counts`."""


class Rings(NamedTuple):
    recent: Array
    """The latest rows."""
    recent_labels: Array
    measured: Array
    """[entry, 2]: a sample's distance just before it was learned, and how many features it lacked."""
    counts: Array


@kernel
def observe(
    rings: Rings, held: Rows, labelled: Rows, x: Array, labels: Array, distances: Array, seed: int, seen: int
) -> None:
    """Take note of rows that were just learned, the first of which has the number `seen`."""
    counts, width = rings.counts, x.shape[1]
    slot, entry = counts[RECENT] % len(rings.recent), counts[MEASURED] % len(rings.measured)
    for row in range(len(x)):
        label = item(labels, row)
        if len(x) - row <= len(rings.recent):
            copy_row(x, row, rings.recent, slot)
        rings.recent_labels[slot] = label
        slot = slot + 1 if slot + 1 < len(rings.recent) else 0
        if distances[row] < 0:  # it holds nothing to judge by
            continue
        if distances[row] >= 0:
            missing = 0
            for column in range(width):
                missing += item(x, row * width + column) != item(x, row * width + column)
            rings.measured[entry, 0], rings.measured[entry, 1] = min(distances[row], 1e100), missing
            entry = entry + 1 if entry + 1 < len(rings.measured) else 0
            counts[MEASURED] += 1
        if is_held(seed, seen + row):
            offer(held, x, row, label, uniform(seed, seen + row, FOR_HOLDOUT))
        if label >= 0 and len(labelled.values):
            offer(labelled, x, row, label, uniform(seed, seen + row, FOR_VOTES))
    counts[RECENT] += len(x)

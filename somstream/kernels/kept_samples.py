"""Keeping the samples and distances by which a model is measured and labelled."""

from typing import NamedTuple

from somstream.kernels.draws import FOR_HOLDOUT, FOR_VOTES, is_held, uniform
from somstream.kernels.jit import Array, kernel
from somstream.kernels.reservoir import Rows, copy_row, offer
from somstream.kernels.vectors.lanes import bits, count_bits, item
from somstream.kernels.vectors.rows import STRIDE, stride_of

RECENT, MEASURED, LATEST = range(3)
"""The places in `Rings.counts`."""


class Rings(NamedTuple):
    """Buffers in which entry number n lies at n modulo their length, and so replaces the oldest."""

    recent: Array
    recent_labels: Array
    measured: Array
    """[entry, 2]: a sample's distance just before it was learned, and how many features it lacked."""
    counts: Array
    latest: Array
    """The latest rows that have a label. There is no room for any until a label comes."""
    latest_tags: Array
    """[entry, 2]: each one's class, and how many samples the model had seen before it."""


@kernel
def keep(
    rings: Rings, held: Rows, labelled: Rows, x: Array, labels: Array, distances: Array, seed: int, seen: int
) -> None:
    """Put newly learned rows in the rings, and offer them to the reservoirs. x[0] has the number `seen`."""
    counts, width = rings.counts, x.shape[1]
    slot, entry = counts[RECENT] % len(rings.recent), counts[MEASURED] % len(rings.measured)
    for row in range(len(x)):
        label = item(labels, row)
        if len(x) - row <= len(rings.recent):
            copy_row(x, row, rings.recent, slot)
        rings.recent_labels[slot] = label
        slot = slot + 1 if slot + 1 < len(rings.recent) else 0
        if distances[row] < 0:  # The rule found nothing in it to learn from.
            continue
        if distances[row] >= 0:  # It is NaN if there were no units yet.
            missing = 0
            for at in range(0, width, STRIDE):
                values = stride_of(x, row, at)
                missing += count_bits(bits(values != values))
            rings.measured[entry, 0], rings.measured[entry, 1] = min(distances[row], 1e100), missing
            entry = entry + 1 if entry + 1 < len(rings.measured) else 0
            counts[MEASURED] += 1
        if is_held(seed, seen + row):
            offer(held, x, row, label, uniform(seed, seen + row, FOR_HOLDOUT))
        if label >= 0 and len(rings.latest):
            place = counts[LATEST] % len(rings.latest)
            copy_row(x, row, rings.latest, place)
            rings.latest_tags[place, 0], rings.latest_tags[place, 1] = label, seen + row
            counts[LATEST] += 1
        if label >= 0 and len(labelled.values):
            offer(labelled, x, row, label, uniform(seed, seen + row, FOR_VOTES))
    counts[RECENT] += len(x)

"""Hashes of labelled rows, by which one that is sent again is known."""

import numpy as np

from somstream.kernels.draws import mixed
from somstream.kernels.jit import Array, inline, kernel
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.lanes import item, load
from somstream.kernels.vectors.rows import STRIDE, stride_of

NUMBER, HASH = range(2)
"""The columns of the log: how many samples the model had seen before a row, and its hash."""
TIMES = 0
"""In the rows from before a rollback, this column goes beside HASH: how often each has come since."""


@inline
def _hash(x: Array, row: int, keys: Array) -> int:
    """A sum over the columns, to which 0 and NaN add nothing, so that a row keeps it as columns are added.

    Values count as float32, since a row may come back in the other type.
    """
    sums = lanes.splat(0, np.int64, STRIDE)
    for at in range(0, x.shape[1], STRIDE):
        values = lanes.convert(stride_of(x, row, at), np.float32)
        bits = lanes.reinterpret(lanes.where(lanes.absolute(values) > 0, values, 0), np.int32)
        sums = sums + lanes.convert(bits, np.int64) * load(keys, at, STRIDE)
    return np.int64(mixed(np.uint64(lanes.total(sums))) >> np.uint64(32))  # type: ignore[return-value]


@kernel
def note_rows(log: Array, count: int, earlier: Array, keys: Array, x: Array, labels: Array, seen: int) -> int:
    """Add the labelled rows to a ring that has been given `count`, and return its new count.

    `earlier` is sorted by HASH, and `keys` has an odd number for each column, in whole strides.
    """
    for row in range(len(x)):
        if item(labels, row) < 0:
            continue
        own, low, high = _hash(x, row, keys), 0, len(earlier)
        log[count % len(log), NUMBER], log[count % len(log), HASH] = seen + row, own
        count += 1
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if earlier[middle, HASH] < own else (low, middle)
        if low < len(earlier) and earlier[low, HASH] == own:
            earlier[low, TIMES] += 1
    return count

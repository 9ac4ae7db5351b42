"""A block of samples, copied to where every later pass finds them alike: float64, padded to whole strides.

A sample's place in its block is called its row.
"""

import numpy as np

from somstream.kernels.jit import Array, inline, kernel, run
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.lanes import WIDTH, item, load, put, round_up, store
from somstream.kernels.vectors.rows import STRIDE, AnyFloats, any_floats, any_stride, store_some

BLOCK = WIDTH * (4 if WIDTH == 16 else 2)
"""The most rows: as many as the registers can score at once, of which AVX-512 has twice as many."""
# Below such a sum, squares may have underflowed. Once enlarged, even the least float's square does not.
_LEAST_SQUARES, _ENLARGEMENT = 1e-280, 2.0**600


@inline
def read_block(x: AnyFloats, start: int, rows: int, largest: float, block: Array) -> bool:
    """Copy the samples from `start`. Are all their values present, and no larger than `largest`?"""
    size, unusual = block.shape[1], lanes.splat(0, np.float64, STRIDE)
    for row in range(rows):
        at = 0
        while True:
            lanes.as_written()
            values = any_stride(x, start + row, at)
            store(block, row * size + at, values)
            unusual = lanes.where(lanes.absolute(values) <= largest, unusual, 1)
            at += STRIDE
            if at == size:
                break
    return not lanes.bits(unusual != 0)


@inline
def count_missing(block: Array, row: int, largest: float) -> int:
    """The NaNs in a row, or -1 if a value is larger than `largest`."""
    missing = 0
    for at in range(row * block.shape[1], (row + 1) * block.shape[1], STRIDE):
        lanes.as_written()
        values = load(block, at, STRIDE)
        if lanes.bits(lanes.absolute(values) > largest):
            return -1
        missing += lanes.count_bits(lanes.bits(values != values))
    return missing


@inline
def _sum_of_squares(block: Array, row: int) -> float:
    sums = lanes.splat(0, np.float64, STRIDE)
    for at in range(row * block.shape[1], (row + 1) * block.shape[1], STRIDE):
        lanes.as_written()
        values = load(block, at, STRIDE)
        sums = sums + lanes.maximum(values * values, 0)
    return float(lanes.total(sums))


@inline
def _multiply(block: Array, row: int, gain: float) -> None:
    for at in range(row * block.shape[1], (row + 1) * block.shape[1], STRIDE):
        lanes.as_written()
        store(block, at, load(block, at, STRIDE) * gain)


@inline
def to_directions(block: Array, rows: int, gains: Array) -> None:
    """Scale rows to length 1 over the values present. `gains` is then infinite only for a row of zeros.

    Each pass runs over all the rows, so that the CPU need not wait for one row's square root.
    """
    for row in range(rows):
        squares = _sum_of_squares(block, row)
        if squares < _LEAST_SQUARES:
            _multiply(block, row, _ENLARGEMENT)
            squares = _sum_of_squares(block, row)
        put(gains, row, squares)
    for row in range(0, rows, STRIDE):
        lanes.as_written()
        store(gains, row, 1 / lanes.square_root(load(gains, row, STRIDE)))
    for row in range(rows):
        gain = item(gains, row)
        if gain < np.inf:
            _multiply(block, row, gain)


@kernel
def _fill_directions(x: AnyFloats, block: Array, gains: Array, directions: Array) -> None:
    (count, dim), size = directions.shape, block.shape[1]
    for start in range(0, count, BLOCK):
        rows = min(BLOCK, count - start)
        read_block(x, start, rows, np.inf, block)
        to_directions(block, rows, gains)
        for row in range(rows):
            for at in range(0, size, STRIDE):
                lanes.as_written()
                first = (start + row) * dim + at  # What spills past a row is written over by the next.
                store_some(directions, first, load(block, row * size + at, STRIDE), directions.size - first)


def directions(rows: Array) -> Array:
    """Rows scaled to length 1 over the features present, in float64. A row of zeros stays one."""
    x = np.ascontiguousarray(rows, np.float32 if rows.dtype == np.float32 else np.float64)
    block, scaled = np.empty((min(len(x), BLOCK), round_up(x.shape[1], STRIDE))), np.empty(x.shape)
    if x.size:
        run(_fill_directions, any_floats(x), block, np.zeros(BLOCK), scaled)
    return scaled

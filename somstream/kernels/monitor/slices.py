"""Sums over slices, which are short runs of rows, for the search for states."""

import numpy as np

from somstream.kernels.jit import Array, kernel
from somstream.kernels.monitor.states import AXES
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.lanes import convert, fma, item, load, put, splat, store
from somstream.kernels.vectors.rows import STRIDE

STRANGE = 4.0
"""The spreads from a state's center, beyond which one column puts a slice outside it."""
EACH_COLUMN, ALLOWANCE = 2.0, 10.0
"""All columns together put it outside if their squares add up to more than this."""
GLITCH = 1.01
"""In usual ranges. It is over 1, so that a flag that is set for one row is no glitch."""


@kernel
def drop_glitches(values: Array) -> None:
    """Give a value that lies far above both its neighbors, or far below, the one before it.

    `values` is [row, column], in whole strides and in usual ranges.
    """
    room, far = values.shape[1], np.float32(GLITCH)
    for at in range(room, values.size - room, STRIDE):
        before, own = load(values, at - room, STRIDE), load(values, at, STRIDE)
        rise, fall = own - before, own - load(values, at + room, STRIDE)
        is_lone = ((rise > far) & (fall > far)) | ((rise < -far) & (fall < -far))
        store(values, at, lanes.where(is_lone, before, own))


@kernel
def survey_slices(slices: Array, means: Array, squares: Array) -> None:
    """From [slice, row, column], in whole strides: each slice's means, and two sums over all of them.

    `squares` is [2, column], and comes in as 0. It gets the squares about those means, and of the steps
    from row to row within a slice.
    """
    count, size, room = slices.shape
    for own in range(count):
        for column in range(0, room, STRIDE):
            first = own * size * room + column
            total = within = steps = splat(0, np.float32, STRIDE)
            for at in range(first, first + size * room, room):
                total = total + load(slices, at, STRIDE)
            mean, last = total / np.float32(size), load(slices, first, STRIDE)
            for at in range(first, first + size * room, room):
                values = load(slices, at, STRIDE)
                offset, step, last = values - mean, values - last, values
                within, steps = fma(offset, offset, within), fma(step, step, steps)
            store(means, own * room + column, convert(mean, np.float64))
            store(squares, column, load(squares, column, STRIDE) + convert(within, np.float64))
            store(squares, room + column, load(squares, room + column, STRIDE) + convert(steps, np.float64))


@kernel
def sum_moments(slices: Array, sums: Array) -> None:
    """From [slice, row, AXES]: the running sums, over the slices, of their mean products and their means.

    `sums` is [slice + 1, AXES + 1, AXES], with the means last, and its first entry is left as it is.
    """
    count, size, step = len(slices), slices.shape[1], (AXES + 1) * AXES
    for own in range(count):
        for axis in range(0, AXES, 2):  # Two at a time, since each sum must wait for its last term.
            first = second = total = splat(0, np.float64, AXES)
            for at in range(own * size * AXES, (own + 1) * size * AXES, AXES):
                row = convert(load(slices, at, AXES), np.float64)
                first = fma(row, np.float64(item(slices, at + axis)), first)
                second, total = fma(row, np.float64(item(slices, at + axis + 1)), second), total + row
            at, last = own * step + axis * AXES, own * step + AXES * AXES
            store(sums, at + step, fma(first, 1 / size, load(sums, at, AXES)))
            store(sums, at + step + AXES, fma(second, 1 / size, load(sums, at + AXES, AXES)))
            store(sums, last + step, fma(total, 1 / size, load(sums, last, AXES)))


@kernel
def mark_strange(slices: Array, centers: Array, spreads: Array, means: Array, is_strange: Array) -> None:
    """Whether the means of each of [slice, row, column] lie outside every state. `means` is scratch.

    What is missing, in a slice or a center, counts for nothing.
    """
    count, size, width = slices.shape
    for own in range(count):
        for column in range(width):
            total, readings = 0.0, 0
            for row in range(own * size, (own + 1) * size):
                value = item(slices, row * width + column)
                if value == value:
                    total, readings = total + value, readings + 1
            put(means, column, total / readings)
        is_outside = True
        for start in range(0, centers.size, width):
            excess, most = -ALLOWANCE, 0.0
            for column in range(width):
                center = item(centers, start + column)
                # A mean of readings that never varied may be off in its last digits.
                far = (item(means, column) - center) / (item(spreads, start + column) + 2.5e-7 * abs(center))
                if far == far:
                    excess, most = excess + far * far - EACH_COLUMN, max(most, abs(far))
            if excess <= 0 and most <= STRANGE:
                is_outside = False
                break
        put(is_strange, own, is_outside)

"""Telling from readings how coarsely they were rounded, since a coarser rounding is no fault."""

import numpy as np

from somstream.kernels.jit import Array, inline, kernel

_SLACK = 2.5e-7  # relative, since a reading may have been a float32


@inline
def _is_multiple(value: float, step: float) -> bool:
    steps = abs(value) / step
    return steps < 1e6 and abs(steps - np.floor(steps + 0.5)) <= min(_SLACK * steps, 0.02)


@inline
def grid_of(reading: float, earlier: float, finest: float, coarsest: float) -> float:
    """The coarsest step to which a reading seems rounded: a power of ten, or its last change. Or else 0.

    `finest` is a power of ten. Zero lies on every grid, so there the earlier reading must tell.
    """
    grid, step, telling = 0.0, finest, reading if reading else earlier
    while step <= coarsest and _is_multiple(telling, step):
        grid, step = step, 10 * step
    change = abs(reading - earlier)
    if reading and earlier and max(grid, finest / 3) < change <= coarsest:
        # A change is the difference of two float32 values, so its error grows with the readings.
        steps = abs(reading) / change
        if abs(steps - np.floor(steps + 0.5)) <= min(_SLACK * steps * (1 + steps), 0.02):
            return change
    return grid


@kernel
def find_grids(rows: Array, picks: Array, finest: Array, coarsest: Array, grids: Array) -> None:
    """`grids` is [column, pick]: the step to which that row's reading seems rounded. No pick may be row 0."""
    for column in range(rows.shape[1]):
        for place, row in enumerate(picks):
            grids[column, place] = grid_of(
                rows[row, column], rows[row - 1, column], finest[column], coarsest[column]
            )

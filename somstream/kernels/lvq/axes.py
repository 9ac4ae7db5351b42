"""Principal axes by subspace iteration. Unlike LAPACK's, its bits do not depend on the number of threads."""

import numpy as np

from somstream.kernels.jit import Array, inline, kernel
from somstream.kernels.lvq.metric import add_outers, frame_row, project_four, scale_row
from somstream.kernels.vectors.lanes import fma, item, load, put, splat, store
from somstream.kernels.vectors.tiles import TILE

_OLD_WEIGHT = 1e-3  # of the old axes in the new, which keeps them independent if the rows span too few


@inline
def _orthonormalize(axes: Array, dots: Array) -> None:
    """Gram-Schmidt on the columns of [feature, TILE]."""
    for axis in range(TILE):
        sums = splat(0, np.float32, TILE)
        for feature in range(len(axes)):
            sums = fma(item(axes, feature * TILE + axis), load(axes, feature * TILE, TILE), sums)
        store(dots, 0, sums)
        squared = max(item(dots, axis), np.float32(1e-30))
        for other in range(TILE):
            put(dots, other, -item(dots, other) / squared if other > axis else 0)
        for feature in range(len(axes)):
            value = item(axes, feature * TILE + axis)
            store(axes, feature * TILE, fma(value, load(dots, 0, TILE), load(axes, feature * TILE, TILE)))
            put(axes, feature * TILE + axis, value / np.sqrt(squared))


@inline
def _weight(images: Array, index: int, count: int) -> float:
    squared = 0.0
    for axis in range(TILE):
        squared += item(images, index * images.shape[1] + axis) ** 2
    return 1 / max(squared, 1.0) / count


@kernel
def turn_axes(axes: Array, frame: Array, rows: Array, turned: Array, four: Array, images: Array) -> None:
    """Turn TILE axes one step towards the principal ones of the rows, which the frame must center.

    A row longer than 1 counts as if it were that long, so that no axis points at a glitch.
    `four` and `images` are scratch space for four rows, of one width.
    """
    for at in range(0, axes.size, TILE):
        store(turned, at, load(axes, at, TILE) * (_OLD_WEIGHT / TILE))
    for first in range(0, len(rows), 4):
        for index in range(min(4, len(rows) - first)):
            frame_row(frame, rows, first + index, four, index * four.shape[1], 0.0)
        project_four(axes, four, images)
        for index in range(min(4, len(rows) - first)):
            scale_row(four, index, _weight(images, index, len(rows)), four, index)
        add_outers(turned, four, images, min(4, len(rows) - first))
    for _ in range(2):  # once leaves float32's errors in the weakest axes
        _orthonormalize(turned, images)
    for at in range(0, axes.size, TILE):
        store(axes, at, load(turned, at, TILE))

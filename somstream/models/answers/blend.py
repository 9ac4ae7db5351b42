"""The curves and the blend, from a codebook's fields to the kernels' arrays."""

import numpy as np

from somstream.kernels.lvq.blend import COUNT, HIGHEST, LOG_COUNT, LOWEST, TOTAL, WEIGHT, Blend
from somstream.kernels.lvq.curves import KNOTS, MOST_PAIRED, Curves, first_knot
from somstream.kernels.vectors.lanes import WIDTH, aligned, round_up
from somstream.kernels.vectors.rows import STRIDE
from somstream.protocol.arrays import Array, Floats, Integers
from somstream.protocol.codebook import Codebook
from somstream.protocol.errors import BadRequest

CENTER, GAIN, IS_WORD = range(3)
"""The rows of a codebook's `curve_frame`. A word's center is how often it occurs."""
LARGEST_CELL = 1e6
_MOST_CELLS = 2**21
_LANES = 16  # of the widest CPU, so that the limit on classes is the same on all


def paired_columns(frame: Floats) -> Integers:
    numbers = np.flatnonzero(frame[IS_WORD] == 0)
    return numbers if len(numbers) <= MOST_PAIRED else numbers[:0]


def row_count(frame: Floats) -> int:
    return first_knot(len(paired_columns(frame))) + KNOTS * len(frame[0])


def lanes_for(classes: int, dim: int) -> int:
    """Of the curves' tables. If that is fewer than the classes, the vote and the priors answer alone."""
    return min(round_up(classes, WIDTH), _MOST_CELLS // ((KNOTS + 1) * dim) // _LANES * _LANES)


def table_bytes(classes: int, dim: int) -> int:
    """The most that one table takes."""
    return 4 * lanes_for(classes, dim) * (first_knot(min(dim, MOST_PAIRED)) + (KNOTS + 1) * dim)


def set_frame(curves: Curves, frame: Floats) -> None:
    """A word counts only where it occurs, and a column that has never varied does not count."""
    is_word, gain = frame[IS_WORD] > 0, frame[GAIN]
    curves.frame[:, : len(gain)] = np.where(is_word, 0, frame[CENTER]), gain, (is_word | (gain == 0)) / 2


def new_curves(frame: Floats, lanes: int) -> Curves:
    padded = np.zeros((3, round_up(frame.shape[1], STRIDE)))
    padded[2] = 1  # which keeps the padding from counting
    curves = Curves(aligned((row_count(frame), lanes), np.float32), padded, paired_columns(frame))
    set_frame(curves, frame)
    return curves


def class_table(counts: Array, weights: Floats | float) -> Floats:
    table = np.empty((len(counts), 3))
    table[:, COUNT], table[:, LOG_COUNT], table[:, WEIGHT] = counts, np.log(np.maximum(counts, 1)), weights
    return table


NO_BLEND = Blend(new_curves(np.zeros((3, 1)), 0), np.zeros(TOTAL + 1), np.empty((0, 3)))


def blend_of(book: Codebook) -> Blend:
    if book.blend is None:
        return NO_BLEND
    curves = new_curves(book.curve_frame, 0 if book.curves is None else round_up(len(book.classes), WIDTH))
    if book.curves is not None:
        if len(book.curves) != len(curves.table):
            raise BadRequest("curves does not fit curve_frame")
        curves.table[:, : len(book.classes)] = book.curves.clip(-LARGEST_CELL, LARGEST_CELL)
    levels = np.append(book.blend.clip(LOWEST, HIGHEST), book.class_counts.sum())
    return Blend(
        curves, levels, class_table(book.class_counts, 1 if book.class_weight is None else book.class_weight)
    )

"""Reading samples, a stride of features at a time.

A frame is a [2, feature] array of a center and a gain, which take a sample to the coordinates of the units.
"""

import numpy as np

from somstream.kernels.jit import Array, inline
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.lanes import Vector, aligned, load, round_up, store
from somstream.kernels.vectors.tiles import FARTHEST

STRIDE = 8


def new_row(dim: int) -> Array:
    """Room for one float32 sample, in whole strides."""
    return aligned(round_up(dim, STRIDE), np.float32)


@inline
def stride_of(x: Array, sample: int, at: int) -> Vector:
    """STRIDE values of a sample from feature `at`, with zeros past its end."""
    dim = x.shape[1]
    if at + STRIDE <= dim:
        return load(x, sample * dim + at, STRIDE)
    return lanes.load_where(x, sample * dim + at, lanes.lane_numbers(STRIDE) < dim - at)


@inline
def in_frame(frame: Array, values: Vector, at: int) -> Vector:
    """(values - center) * gain, from feature `at`. Converting last keeps the digits under a large offset."""
    offsets = values - load(frame, at, STRIDE)
    return lanes.convert(offsets * load(frame, frame.shape[1] + at, STRIDE), np.float32)


@inline
def into_frame(frame: Array, x: Array, sample: int, row: Array) -> None:
    """Put a whole sample into `row`, in the frame's coordinates."""
    for at in range(0, x.shape[1], STRIDE):
        store(row, at, lanes.clamp(in_frame(frame, stride_of(x, sample, at), at), FARTHEST))

"""Reading samples, a stride of features at a time."""

import numpy as np

from somstream.kernels.jit import Array, inline
from somstream.kernels.vectors.lanes import (
    Vector,
    aligned,
    convert,
    lane_numbers,
    load,
    load_where,
    maximum,
    minimum,
    round_up,
    store,
)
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
    return load_where(x, sample * dim + at, lane_numbers(STRIDE) < dim - at)


@inline
def into_frame(frame: Array, x: Array, sample: int, row: Array) -> None:
    """Put (x[sample] - frame[0]) * frame[1] into `row`. In float64, an offset costs no precision."""
    for at in range(0, x.shape[1], STRIDE):
        framed = (stride_of(x, sample, at) - load(frame, at, STRIDE)) * load(
            frame, frame.shape[1] + at, STRIDE
        )
        store(row, at, minimum(FARTHEST, maximum(-FARTHEST, convert(framed, np.float32))))

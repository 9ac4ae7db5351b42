"""Reading samples, a stride of features at a time.

A frame is a [2, feature] array of a center and a gain, which take a sample to the coordinates of the units.
"""

from typing import NamedTuple

import numpy as np

from somstream.kernels.jit import Array, inline, read_only
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.lanes import Vector, aligned, load, round_up, store
from somstream.kernels.vectors.tiles import FARTHEST

STRIDE = 8
_NO_SINGLES, _NO_DOUBLES = (read_only(np.empty((0, 0), dtype)) for dtype in (np.float32, np.float64))


class AnyFloats(NamedTuple):
    """Samples of either type, with the other array empty, so that one compiled kernel reads both."""

    singles: Array
    doubles: Array


def any_floats(x: Array) -> AnyFloats:
    """From a contiguous float32 or float64 matrix."""
    return AnyFloats(*by_type(read_only(x)))


def by_type(x: Array) -> tuple[Array, Array]:
    """A quicker `any_floats`, for a kernel that has been `bound` already."""
    return (x, _NO_DOUBLES) if x.itemsize == 4 else (_NO_SINGLES, x)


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
def any_stride(x: AnyFloats, sample: int, at: int) -> Vector:
    """`stride_of`, as float64."""
    if len(x.singles):
        return lanes.convert(stride_of(x.singles, sample, at), np.float64)
    return stride_of(x.doubles, sample, at)


@inline
def store_some(array: Array, at: int, values: Vector, room: int) -> None:
    """Write a stride of values at offset `at`, but no more than there is `room` for."""
    if room >= STRIDE:
        store(array, at, values)
    else:
        lanes.store_where(array, at, values, lanes.lane_numbers(STRIDE) < room)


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


@inline
def fetch_ahead(x: AnyFloats, start: int, stop: int) -> None:
    """Start fetching the values from offset `start` to `stop`, which may lie past the end."""
    if len(x.singles):
        for at in range(start, stop, 16):
            lanes.as_written()
            lanes.prefetch(x.singles, at)
    else:
        for at in range(start, stop, 8):
            lanes.as_written()
            lanes.prefetch(x.doubles, at)

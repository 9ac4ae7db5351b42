"""The scale and the axes from which a learned metric starts."""

from functools import lru_cache

import numpy as np

from somstream.kernels.jit import run
from somstream.kernels.lvq.axes import turn_axes
from somstream.kernels.lvq.spread import sum_offsets
from somstream.kernels.vectors.lanes import aligned, round_up
from somstream.kernels.vectors.rows import STRIDE
from somstream.kernels.vectors.tiles import TILE
from somstream.models.reservoir import some_of
from somstream.models.scaling import Frame, Spread, robust_spread
from somstream.protocol.arrays import Array, Floats

MAX_RANK = TILE
_MIN_ROWS, _MAX_ROWS, _MAX_VALUES = 512, 2048, 2**18
_ITERATIONS = 3
_GLITCH_DEVIATIONS = 50.0  # from the center, beyond which a value is left out
_RARE_STEP = 20.0  # the size of a very rare feature's steps, over its deviation


def _enough_of(rows: Floats) -> Floats:
    return some_of(rows, min(max(_MAX_VALUES // rows.shape[1], _MIN_ROWS), _MAX_ROWS))


def spread_of(rows: Floats) -> Spread:
    return robust_spread(_enough_of(rows))


def spread_for_metric(spread: Spread) -> Spread:
    """With a deviation that is E[e²] / E[|e|], of the offsets e from the mean.

    For a feature that is mostly zero, that is the size of its steps. The usual one would magnify them.
    """
    rows = spread.rows
    center, sums = np.ascontiguousarray(spread.center), np.zeros((4, rows.shape[1]))
    run(sum_offsets, np.ascontiguousarray(rows), center, _GLITCH_DEVIATIONS * spread.deviation, sums)
    ratio = sums[3] / np.maximum(sums[2], 1e-300)
    least = np.where(spread.high > spread.low, 1, _RARE_STEP) * spread.deviation
    return spread._replace(deviation=np.maximum(ratio, least))


@lru_cache(maxsize=1)
def _random_axes(dim: int) -> Array:
    """Kept, since a young model asks for the same ones some thirty times."""
    return np.asarray(np.random.default_rng(0).standard_normal((dim, MAX_RANK)) / np.sqrt(dim), np.float32)


def principal_axes(rows: Floats, center: Floats, frame: Frame) -> Array:
    """[MAX_RANK, feature]: orthonormal axes along which the scaled rows vary most."""
    dim = rows.shape[1]
    table, rows = np.zeros((2, round_up(dim, STRIDE))), np.ascontiguousarray(_enough_of(rows))
    table[:, :dim] = np.nan_to_num(center), 1 / (frame.scale * frame.radius)
    axes, turned = aligned((dim, MAX_RANK), np.float32), aligned((dim, MAX_RANK), np.float32)
    axes[:] = _random_axes(dim)
    scratch = aligned((2, 4, round_up(max(dim, MAX_RANK), STRIDE)), np.float32)
    for _ in range(_ITERATIONS):
        run(turn_axes, axes, table, rows, turned, *scratch)
    return axes.T

"""The scale and the axes from which a learned metric starts."""

import numpy as np

from somstream.kernels.lanes import aligned
from somstream.kernels.metric_axes import turn_axes
from somstream.kernels.rows import new_row
from somstream.kernels.tiles import TILE
from somstream.models.metric import run
from somstream.models.pool import some_of
from somstream.models.scaling import Frame, Spread, robust_spread
from somstream.protocol.arrays import Array, Floats

MOST_RANK = TILE
_ROWS = 1024
_TURNS = 3
_RARE = 20.0  # the size of a very rare feature's steps, over its deviation


def spread_for_metric(rows: Floats) -> Spread:
    """Robust statistics with E[e²] / E[|e|] as the deviation, which does not blow up a rarely used feature."""
    spread = robust_spread(rows)
    clipped = np.clip(some_of(rows, _ROWS), spread.low, spread.high)
    present = clipped == clipped
    mean = np.where(present, clipped - spread.center, 0).sum(0) / np.maximum(present.sum(0), 1)
    sizes = np.abs(np.where(present, clipped - spread.center - mean, 0))
    ratio = np.einsum("nf,nf->f", sizes, sizes) / np.maximum(sizes.sum(0), 1e-300)
    deviation = np.where(spread.high > spread.low, np.fmax(ratio, spread.deviation), _RARE * spread.deviation)
    return spread._replace(deviation=deviation)


def principal_axes(rows: Floats, center: Floats, frame: Frame) -> Array:
    """[MOST_RANK, feature]: orthonormal axes along which the scaled rows vary most."""
    dim, row = rows.shape[1], new_row(rows.shape[1])
    table, rows = np.zeros((2, len(row))), np.ascontiguousarray(some_of(rows, _ROWS))
    table[:, :dim] = np.nan_to_num(center), 1 / (frame.scale * frame.radius)
    axes, turned = aligned((dim, MOST_RANK), np.float32), aligned((dim, MOST_RANK), np.float32)
    axes[:] = np.random.default_rng(0).standard_normal(axes.shape) / np.sqrt(dim)
    for _ in range(_TURNS):
        run(turn_axes, axes, table, rows, turned, row, aligned(MOST_RANK, np.float32))
    return axes.T

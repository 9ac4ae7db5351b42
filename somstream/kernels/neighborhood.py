"""How strongly each unit of a lattice follows the winner, a register of units at a time."""

import math
from typing import NamedTuple

import numpy as np

from somstream.kernels.jit import Array, inline
from somstream.kernels.vectors import lanes
from somstream.kernels.vectors.lanes import ROUNDER, WIDTH, Vector, aligned, item, load, round_up
from somstream.kernels.vectors.tiles import TILE

_FAR_AWAY = 1e9  # the position that fills up the last tile
_ROUNDER = ROUNDER + 127  # also adds the bias of a float32's exponent
_SERIES = tuple(math.log(2) ** power / math.factorial(power) for power in range(6, -1, -1))  # of 2^x


class Grid(NamedTuple):
    positions: Array
    """[axis, unit]: float32, without the axes of length one."""
    periods: Array
    """[axis]: far beyond the lattice unless it wraps."""
    units: int
    units_per_step: float
    """How far the units' numbers advance, at most, over one step of distance."""
    layer: int
    """How many units have each first coordinate."""
    wraps: bool
    bubble: bool


def new_grid(positions: Array, periods: Array, wraps: bool, bubble: bool) -> Grid:
    """From each unit's place, [unit, axis] in C order, and the length of each axis."""
    units = len(positions)
    axes = np.flatnonzero(np.ptp(positions, axis=0)) if units > 1 else np.zeros(1, int)
    table = aligned((len(axes), round_up(units, TILE)), np.float32, _FAR_AWAY)
    table[:, :units] = positions.T[axes]
    lengths = np.where(wraps, periods[axes], 4 * _FAR_AWAY).astype(np.float32)
    layer = int(np.count_nonzero(table[0] == table[0, 0]))
    return Grid(table, lengths, units, units / float(periods[axes[0]]), layer, wraps, bubble)


@inline
def reach_of(grid: Grid, sigma: float, cutoff: float) -> float:
    """The squared distance within which units move. A Gaussian is cut off at exp(-cutoff)."""
    # The allowance keeps a neighbor at exactly the radius inside, despite rounding.
    return (1.0 if grid.bubble else 2 * cutoff) * sigma * sigma * 1.0001


@inline
def band_of(grid: Grid, winner: int, reach: float) -> tuple[int, int]:
    """A range of units, starting on a whole register, that holds all within `reach` of the winner."""
    # Units with the same first coordinate are consecutive. The band is a whole number of such layers.
    around = int(np.sqrt(reach) * grid.units_per_step / grid.layer) * grid.layer
    own = int(item(grid.positions, winner) * np.float64(grid.units_per_step / grid.layer) + 0.5) * grid.layer
    first, stop = own - around, own + around + grid.layer
    if grid.wraps and (first < 0 or stop > grid.units):
        return 0, grid.units
    return max(first, 0) & -WIDTH, min(stop, grid.units)


@inline
def squared_distances_from(grid: Grid, winner: int, first: int) -> Vector:
    """The squared lattice distances from the winner to the WIDTH units from `first`."""
    axes, padded = grid.positions.shape
    squared = lanes.splat(0, np.float32, WIDTH)
    for axis in range(axes):
        lanes.as_written()
        center = item(grid.positions, axis * padded + winner)
        apart = lanes.absolute(load(grid.positions, axis * padded + first, WIDTH) - center)
        apart = lanes.minimum(item(grid.periods, axis) - apart, apart)
        squared = lanes.fma(apart, apart, squared)
    return squared


@inline
def influence(grid: Grid, squared: Vector, sigma: float, reach: float) -> Vector:
    """exp(-squared / (2 sigma^2)), or 1 for a bubble, and 0 beyond `reach`.

    It is worked out as a power of 2: the whole part goes into a float's exponent, and the rest into a series.
    """
    power = squared * (0.0 if grid.bubble else -0.5 / math.log(2) / max(sigma * sigma, 1e-12))
    rounded = power + _ROUNDER
    fraction = power - (rounded - _ROUNDER)
    series = lanes.splat(0, np.float32, WIDTH)
    for coefficient in _SERIES:
        series = lanes.fma(series, fraction, coefficient)
    whole_power = lanes.reinterpret(lanes.reinterpret(rounded, np.int32) << 23, np.float32)
    return lanes.where(squared <= reach, series * whole_power, 0)

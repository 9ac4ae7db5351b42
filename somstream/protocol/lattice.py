"""Where the units of a map lie, and which are neighbors."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import NDArray

from somstream.protocol.arrays import Array, Floats, Integers

_HEX_ROW = math.sqrt(3) / 2


@dataclass(frozen=True)
class Lattice:
    """A grid of 1 to 3 axes, in C order. On a hex lattice, odd rows are shifted half a step right."""

    shape: tuple[int, ...]
    hex: bool = False
    wrap: bool = False

    @property
    def units(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def indices(self) -> Integers:
        """Each unit's index along each axis: [units, axes]."""
        return np.indices(self.shape).reshape(len(self.shape), -1).T

    @cached_property
    def positions(self) -> Floats:
        """Each unit's place, with the nearest neighbors 1 apart: [units, axes]."""
        positions = self.indices.astype(np.float64)
        if self.hex:
            positions[:, 1] += positions[:, 0] % 2 / 2
            positions[:, 0] *= _HEX_ROW
        return positions

    @cached_property
    def periods(self) -> Floats:
        """The length after which each axis repeats, if the lattice wraps."""
        return np.array(self.shape, np.float64) * ((_HEX_ROW, 1) if self.hex else 1)

    def offsets(self, a: Array, b: Array) -> Floats:
        """How far apart units are along each axis, by the shortest way."""
        apart: Floats = np.abs(self.positions[a] - self.positions[b])
        return np.minimum(apart, self.periods - apart) if self.wrap else apart

    def adjacent(self, a: Array, b: Array) -> NDArray[np.bool_]:
        """Whether units touch. On a rectangular lattice, diagonal neighbors do."""
        offsets = self.offsets(a, b)
        gap = np.linalg.norm(offsets, axis=-1) if self.hex else offsets.max(-1)
        return np.asarray(gap < 1.001)

    @cached_property
    def edges(self) -> Integers:
        """Each pair of units that are one step apart, once: [pairs, 2]."""
        steps = [(0, 1), (1, -1), (1, 0), (1, 1)] if self.hex else np.eye(len(self.shape), dtype=int).tolist()
        ends = (self.indices + np.array(steps)[:, None]).reshape(-1, len(self.shape))
        other = np.ravel_multi_index(tuple(ends.T), self.shape, "wrap")
        pairs = np.sort(np.c_[np.tile(np.arange(self.units), len(steps)), other])
        one_step = np.isclose(np.linalg.norm(self.offsets(pairs[:, 0], pairs[:, 1]), axis=1), 1)
        return np.unique(pairs[one_step], axis=0)

    @cached_property
    def neighbors(self) -> NDArray[np.int32]:
        """[unit, neighbor]: those that touch it, filled up with the number of units."""
        steps = np.array([step for step in product((-1, 0, 1), repeat=len(self.shape)) if any(step)])
        ends, own = self.indices[:, None] + steps, np.arange(self.units)[:, None]
        others = np.ravel_multi_index(tuple(np.moveaxis(ends, 2, 0)), self.shape, "wrap")
        others = np.sort(np.where(self.adjacent(own, others) & (others != own), others, self.units))
        others[:, 1:][others[:, 1:] == others[:, :-1]] = self.units  # On a short ring, both ways may meet.
        others.sort()
        return others[:, : max((others < self.units).sum(1).max(), 1)].astype(np.int32, order="C")

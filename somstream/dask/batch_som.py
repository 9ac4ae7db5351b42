"""One step of the batch SOM: sums over each partition, then every unit to its neighborhood's mean."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import msgspec
import numpy as np

from somstream.dask.archive import Partition
from somstream.kernels.jit import read_only
from somstream.kernels.som.batch import add_to_cells
from somstream.models import Encoder
from somstream.models.answers.space import directions
from somstream.protocol.arrays import Array, Floats, Integers
from somstream.protocol.codebook import Codebook
from somstream.protocol.lattice import Lattice
from somstream.protocol.options import SomOptions

_GAUSSIAN_REACH_SIGMAS = 3.5
_BUBBLE_REACH_SIGMAS = 1.0001  # A bubble includes its edge, despite rounding.


class Sums(NamedTuple):
    """What `add_to_cells` adds up."""

    pull: Floats
    mass: Floats
    spread: Floats


def sums_of(encoder: Encoder, cap: float, left_out: Integers, part: Partition) -> Sums:
    """`left_out` lists rows, as [partition, row], that the map must not learn."""
    book, samples = encoder.codebook, encoder.read(part.block)
    codes = encoder.space.match(samples)[0]
    codes[left_out[left_out[:, 0] == part.number, 1]] = -1
    sums = Sums(np.zeros((book.units, book.dim)), np.zeros((book.units, book.dim)), np.zeros(book.units))
    rows, units = as_compared(book, samples.values), as_compared(book, book.weights)
    add_to_cells(read_only(rows), codes, read_only(units), 1 / book.scale, cap, *sums)
    return sums


def add_up(parts: list[Sums]) -> Sums:
    return Sums(*(np.sum(arrays, axis=0) for arrays in zip(*parts, strict=True)))


def as_compared(codebook: Codebook, rows: Array) -> Array:
    """Rows in the form in which the codebook's distance compares them."""
    return directions(rows) if codebook.distance == "cosine" else rows


def moved(codebook: Codebook, sums: Sums, options: SomOptions) -> Codebook:
    """Each unit at the mean of the rows in its neighbors' cells, weighted by the neighborhood.

    As in the `auto` rule, a cell pulls less on a unit that is much farther from it than its own is,
    so that none is stranded between clusters.
    """
    assert codebook.grid is not None
    units = as_compared(codebook, codebook.weights)
    width = sums.spread / np.maximum(sums.mass.max(axis=1), np.finfo(float).tiny)
    pull, mass = np.zeros_like(units), np.zeros_like(units)
    for unit, cell, influence in _neighbors(codebook.grid, options):
        apart = (units[cell] - units[unit]) / codebook.scale
        if options.rule == "auto":
            gap = np.einsum("ud,ud->u", apart, apart)
            influence *= np.divide(width[cell], width[cell] + gap, out=np.ones_like(gap), where=gap > 0)
        pull[unit] += influence[:, None] * (sums.pull[cell] + sums.mass[cell] * apart)
        mass[unit] += influence[:, None] * sums.mass[cell]
    step = np.divide(pull, mass, out=np.zeros_like(pull), where=mass > 0)
    return msgspec.structs.replace(codebook, weights=units + step * codebook.scale)


def _neighbors(grid: Lattice, options: SomOptions) -> Iterator[tuple[Integers, Integers, Floats]]:
    """For each shift of the lattice: units, the neighbor that each has there, and its influence."""
    sigma, bubble = options.sigma or 0.0, options.neighborhood == "bubble"
    reach = sigma * (_BUBBLE_REACH_SIGMAS if bubble else _GAUSSIAN_REACH_SIGMAS)
    most = int(reach * 1.2) + 1  # hex rows are closer than one step, and shifted
    shifts = [np.unique(np.arange(-min(most, side), min(most, side) + 1) % side) for side in grid.shape]
    everyone = np.arange(grid.units)
    for shift in product(*shifts):
        other = np.ravel_multi_index(tuple((grid.indices + shift).T), grid.shape, "wrap")
        gap = np.linalg.norm(grid.offsets(everyone, other), axis=1)
        near = np.flatnonzero(gap <= reach)
        flat = bubble or not sigma
        yield near, other[near], np.ones(len(near)) if flat else np.exp(-np.square(gap[near] / sigma) / 2)

"""The options that the SOM and the ASSOM share, in the form that their kernels take."""

from functools import lru_cache

from somstream.kernels.neighborhood import Grid, new_grid
from somstream.kernels.schedule import Schedule
from somstream.protocol.lattice import Lattice
from somstream.protocol.options import AssomOptions, SomOptions


def schedule_of(options: SomOptions | AssomOptions) -> Schedule:
    """Of options whose defaults have been filled in."""
    values = options.rate_start, options.rate, options.sigma_start, options.sigma
    rate_start, rate, sigma_start, sigma = (float(value or 0) for value in values)
    return Schedule(rate_start, rate, sigma_start, sigma, options.steps or 1)


def lattice_of(options: SomOptions | AssomOptions) -> tuple[Lattice, Grid]:
    """The lattice that the options describe, and the kernels' form of it."""
    lattice = Lattice(options.shape, options.lattice == "hex", options.wrap)
    return _shared_lattice(lattice, options.neighborhood == "bubble")


@lru_cache(16)
def _shared_lattice(lattice: Lattice, bubble: bool) -> tuple[Lattice, Grid]:
    return lattice, new_grid(lattice.positions, lattice.periods, lattice.wrap, bubble)

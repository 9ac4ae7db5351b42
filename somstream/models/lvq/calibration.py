"""From the winner's share of a vote to the chance that it is right, by the record of past answers."""

import numpy as np

from somstream.kernels.lvq.step import BINS
from somstream.protocol.arrays import Floats

_SHARES = 1 - ((np.arange(BINS) + 0.5) / BINS) ** 2  # at the middle of each bin, falling
_PRIOR = 5.0  # a new bin starts as if from this many answers, right as often as their share says
_MAX_INHERITED = 100.0  # the most answers that a codebook's calibration counts for in a bin


def new_bins() -> Floats:
    return np.column_stack([_SHARES, np.ones(BINS)]) * _PRIOR


def bins_for(calibration: Floats, seen: int) -> Floats:
    """A record that gives this calibration, from a codebook that had seen so many samples."""
    chances = np.interp(_SHARES, *calibration.T).clip(0, 1)
    return np.column_stack([chances, np.ones(BINS)]) * min(_PRIOR + seen / BINS, _MAX_INHERITED)


def new_calibration() -> Floats:
    """[point, 2]: rising shares, and room for the chance at each."""
    return np.column_stack([_SHARES[::-1], np.zeros(BINS)])

"""How the textbook rules lower their rate and width over a run."""

import math
from typing import NamedTuple

from somstream.kernels.jit import inline


class Schedule(NamedTuple):
    """Rate and width fall exponentially from their start to their final value over `steps`, then stay."""

    rate_start: float
    rate: float
    sigma_start: float
    sigma: float
    steps: int


@inline
def decayed(start: float, end: float, step: int, steps: int) -> float:
    """The value at `step`. No exponential reaches zero, so the way to it aims at a thousandth instead."""
    if step >= steps:
        return end
    return start * math.exp(math.log((end or start / 1000) / start) / steps * step) if start else 0.0

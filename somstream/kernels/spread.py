"""The center and deviation of each feature, which glitches do not disturb."""

import numpy as np

from somstream.kernels.jit import Array, inline, kernel

_TAIL = 0.1  # the share of the values at each end that is left out of a feature's core
_FENCE = 20.0  # core widths beyond the core, past which a value is taken for a glitch
_TRIM = 0.005  # share of each tail that is winsorized


@inline
def _count_up_to(values: Array, bound: float, inclusive: bool) -> int:
    """How many sorted values are under `bound`, or also equal to it. NaNs lie last."""
    low, high = 0, len(values)
    while low < high:
        middle = (low + high) // 2
        if values[middle] < bound or (inclusive and values[middle] == bound):
            low = middle + 1
        else:
            high = middle
    return low


@inline
def _inner(values: Array, first: int, stop: int, share: float) -> tuple[float, float]:
    """The least and greatest of values[first:stop], without a share of it at each end."""
    cut = 1 + int(share * (stop - first)) if stop - first > 3 else 0
    return values[first + cut], values[stop - 1 - cut]


@inline
def _median_step(values: Array, present: int, first: int, stop: int) -> float:
    """The median distance of the other values from values[first:stop], which are equal."""
    center, below, above = values[first], first - 1, stop
    count, step, before = present - (stop - first), 0.0, 0.0
    for _ in range(count // 2 + 1):
        down = center - values[below] if below >= 0 else np.inf
        up = values[above] - center if above < present else np.inf
        before, step = step, min(down, up)
        below, above = below - (down <= up), above + (down > up)
    return step if count % 2 else (before + step) / 2


@kernel
def measure_spread(ordered: Array, results: Array) -> None:
    """From each feature's sorted values, fill in its median, winsorized deviation, low and high, or NaN."""
    for feature in range(len(ordered)):
        values = ordered[feature]
        present = _count_up_to(values, np.inf, True)
        center = deviation = low = high = np.nan
        if present:
            center = values[present // 2]
            low, high = _inner(values, 0, present, _TAIL)
            first, stop = _count_up_to(values, center, False), _count_up_to(values, center, True)
            width = high - low
            # If a feature mostly has one value, as rainfall does, its core may be so narrow that the ordinary
            # other values would pass for glitches. It is widened to their median.
            if width > 0 and 2 * (stop - first) > present:
                width = max(width, _median_step(values, present, first, stop))
            fence = _FENCE * width if width > 0 else np.inf
            first, stop = _count_up_to(values, low - fence, False), _count_up_to(values, high + fence, True)
            low, high = _inner(values, first, stop, _TRIM)
            summed = squares = 0.0
            for at in range(first, stop):
                offset = min(max(values[at], low), high) - center
                summed, squares = summed + offset, squares + offset * offset
            deviation = np.sqrt(max(squares / (stop - first) - (summed / (stop - first)) ** 2, 0))
        results[0, feature], results[1, feature] = center, deviation
        results[2, feature], results[3, feature] = low, high

"""A counter's readings as the rate at which it rises."""

import math
import re

import numpy as np

from somstream.protocol.arrays import Array, Floats

_MODULI = sorted([2.0**8, 2.0**15, 2.0**16, 2.0**24, 2.0**31, 2.0**32, *(10.0**n for n in range(2, 13))])
_MAX_SPEEDUP = 3


def rate_name(counter: str, timed: bool) -> str:
    """The feature that a counter becomes. By this name, a model remembers how its column is to be read."""
    return f"{'rate' if timed else 'rise'}({counter})"


def counter_of(feature: str) -> str | None:
    """The counter that `rate_name` gave this name to, if it did."""
    match = re.fullmatch(r"(?:rate|rise)\((.+)\)", feature)
    return match[1] if match else None


class Rate:
    """Gives the same rates however one counter's readings are batched."""

    def __init__(self) -> None:
        self._value = self._time = self._rate = math.nan
        self._rows = 0

    def of(self, values: Array, times: Floats | None) -> Floats:
        """The rise since the reading before, for each second, or with no `times` for each row.

        It is missing for the first reading, and after a reset.
        """
        if times is None:
            times = self._rows + np.arange(len(values), dtype=np.float64)
        self._rows += len(values)
        known = np.flatnonzero(np.isfinite(values) & ~np.isnan(times))
        counts, moments = np.r_[self._value, values[known]], np.r_[self._time, times[known]]
        seconds = np.diff(moments)
        rates = np.r_[self._rate, np.diff(counts) / np.where(seconds == 0, np.nan, seconds)]
        for row in np.flatnonzero(rates < 0).tolist():
            # It wrapped if going on past the next round number would give about the rate that it had.
            modulus = next((modulus for modulus in _MODULI if modulus > counts[row - 1]), math.nan)
            wrapped = (counts[row] + modulus - counts[row - 1]) / seconds[row - 1]
            rates[row] = wrapped if 0 < wrapped <= _MAX_SPEEDUP * rates[row - 1] else np.nan
        self._value, self._time, self._rate = counts[-1], moments[-1], rates[-1]
        result = np.full(len(values), np.nan)
        result[known] = rates[1:]
        return result

"""What the past says of each column on its own: its range, its steps, and how long it rests or is silent."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from somstream.kernels.jit import run
from somstream.kernels.monitor import habits as found
from somstream.kernels.monitor import signs
from somstream.kernels.monitor.rounding import find_grids
from somstream.protocol.arrays import Floats, Integers

STRETCHES = 8
"""Of time, into which the past is cut. What shows in under `RECURRING` of them is not taken for normal."""
RECURRING = 3

_SORTED_ROWS, _GRID_ROWS = 512, 64
_MIN_READINGS = 32  # for a column to be judged
_GLITCH_RANGES = 20  # times the usual range, beyond which a reading is a glitch
_FEW_VALUES, _LONG_RUN = 8, 200
_RUN_ALLOWANCE = 1.5


@lru_cache(8)
def _fractions(count: int) -> Floats:
    return np.sort(np.arange(count) * ((5**0.5 - 1) / 2) % 1)


def picks(count: int, most: int) -> Integers:
    """Up to `most` of `count` rows, in order: spread evenly, and in step with no period of the stream."""
    return np.arange(count) if count <= most else (_fractions(most) * count).astype(np.int64)


def longest_silence(gap: Any) -> Any:
    """In rows, that is no fault in a sensor whose longest gap has been this."""
    return 3 * gap + 50


class Survey:
    """Each attribute has a value for each column."""

    def __init__(self, rows: Floats, numbers: Integers) -> None:
        self._rows, width = rows, rows.shape[1]
        self._sorted = np.sort(rows.take(picks(len(rows), _SORTED_ROWS), axis=0).T)
        self._last_sorted = (self._sorted == self._sorted).sum(1) - 1
        run(found.find_extremes, rows, extremes := np.empty((2, STRETCHES, width)))
        extremes.sort(1)
        self.largest = np.maximum(-extremes[0, 0], extremes[1, -1])
        """The size of the largest reading, even if that was a glitch."""
        self.bounds = self._bounds(extremes)
        """[2, column]: outside these lie only glitches, which are clipped."""
        habits = np.zeros((width, found.HABITS))
        run(found.survey, rows, numbers, self.bounds, habits)
        self._habits = habits = habits.T
        self.is_known = habits[found.COUNT] >= _MIN_READINGS
        self.varies = self.is_known & (habits[found.DEVIATION] > 1e-100)
        self.center, self.move, self.step = habits[found.MEAN], habits[found.MOVE], habits[found.STEP]
        self.gain = self.varies / np.where(self.varies, habits[found.DEVIATION], 1)
        low, high = self._range_without(0.02)
        self.inner_range = np.nan_to_num(high - low)
        """Without the rarest readings at either end."""
        inner = self._sorted.clip(low[:, None], high[:, None])
        self.widest_gap = np.fmax.reduce(np.diff(inner), 1, initial=0)
        """Within that range, between readings that are neighbors in size."""

    def _range_without(self, share: float) -> Floats:
        """[2, column]: the least and the greatest reading, but for this share at each end."""
        left_out = (share * (self._last_sorted + 1)).astype(np.int64)
        return self._sorted[np.arange(len(left_out)), [left_out, self._last_sorted - left_out]]

    def _bounds(self, extremes: Floats) -> Floats:
        """The usual range has the readings that lasted, and those that came again."""
        low, high = self._range_without(0.01)
        low, high = np.fmin(low, extremes[0, RECURRING - 1]), np.fmax(high, extremes[1, -RECURRING])
        reach = _GLITCH_RANGES * (high - low)
        return np.where(reach >= 0, [low - reach, high + reach], [[-1e100], [1e100]])

    def fill_habits(self, own: Floats, words: Sequence[int]) -> None:
        """Those of a `Normal`. `words` are the columns of categories."""
        own[signs.MOVE], own[signs.GAIN] = np.maximum(self.move, 1e-100), self.gain
        self._fill_runs(own)
        own[signs.LONGEST_RUN, list(words)] = np.inf
        # One long outage must not hide the next.
        first, second = self._habits[found.GAPS : found.GAPS + 2]
        gap = np.where(first > 4 * second + 300, second, first)
        own[signs.LONGEST_GAP] = np.where(self.is_known, longest_silence(gap), np.inf)
        self._fill_grids(own)

    def _fill_runs(self, own: Floats) -> None:
        habits = self._habits
        runs, values = habits[found.RUNS : found.RUNS + 3], habits[found.RUN_VALUES : found.RUN_VALUES + 2]
        # A sensor rests at a value, as a light does when it is off, if that is an extreme or lasts longest.
        is_extreme = (values == habits[found.LOW]) | (values == habits[found.HIGH])
        rests = (runs[:2] >= 16) & (is_extreme | (runs[:2] > 3 * runs[2] + 30))
        own[signs.REST : signs.REST + 2] = np.where(rests, values, np.nan)
        longest = np.maximum(np.where(rests, 0, runs[:2]).max(0), runs[2])
        # A flag or a set point may stay for any time. It has few values, or long runs of uneven length.
        changes = habits[found.CHANGES]
        mean_run = habits[found.COUNT] / np.maximum(changes, 1)
        has_few_values = (self._sorted[:, 1:] > self._sorted[:, :-1]).sum(1) < _FEW_VALUES
        is_setting = (has_few_values & (mean_run > 10)) | (longest > np.maximum(4 * mean_run, _LONG_RUN))
        can_stick = self.varies & (changes > 20) & ~is_setting
        own[signs.LONGEST_RUN] = np.where(can_stick, _RUN_ALLOWANCE * longest + 20, np.inf)

    def _fill_grids(self, own: Floats) -> None:
        """Only a rounding that is clearly coarser than that of the past excuses anything."""
        finest, coarsest = _power_of_ten_over(own[signs.MOVE] / 30), 4 * self._habits[found.DEVIATION]
        grids = np.empty((len(finest), _GRID_ROWS))
        run(find_grids, self._rows, 1 + picks(len(self._rows) - 1, _GRID_ROWS), finest, coarsest, grids)
        usual = np.maximum(np.sort(grids)[:, 3 * _GRID_ROWS // 4], self.step)
        own[signs.FINEST_GRID] = _power_of_ten_over(np.maximum(2 * usual, finest / 2))
        own[signs.COARSEST_GRID] = coarsest


def _power_of_ten_over(values: Floats) -> Floats:
    return 10 ** np.ceil(np.log10(values))
